package model

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	maxNodes = 5
	// maxClusters and maxNames end a run that keeps making clusters, members or tokens.
	maxClusters = 8
	maxNames    = 24
)

// ref stands for a value in a table, so that a world is small and comparable. Zero is none.
type ref uint32

// world is one state of everything.
type world struct {
	nodes    [maxNodes]node
	clusters [maxClusters + 1]cluster
	// store is what the backup store holds.
	store ref
	// current is the cluster that most recently began to acknowledge writes.
	current clusterRef
	// size is that of a kops cluster's spec, or 0.
	size uint8
	licence
}

// licence is what has happened that excuses an outcome which would otherwise break a law.
type licence struct {
	// stoppedOnPurpose is set once a recovery may stop a cluster that has quorum.
	stoppedOnPurpose bool
	// lossAccepted is set once the operator has ordered a recovery.
	lossAccepted bool
	// misled is set once the operator has declared a member lost whose disks still existed.
	misled bool
	// ruined is set once a survivor's data has proved unreadable.
	ruined bool
}

// clusterRef is an index into world.clusters. Zero is none.
type clusterRef uint8

// node is a machine, with its disks, its agent and its etcd.
type node struct {
	volume volume
	// root is the root disk's copy of the volume record.
	root ref
	// plan is what the agent has yet to do; late, a request of its that timed out and is still on its way.
	plan, late ref
	// early holds facts that the agent has read ahead of the others; stale, the report it
	// still serves although its record has moved on.
	early, stale ref
	// shown is the last recovery that the operator agreed to here; failure, how the agent's last seed failed.
	shown, failure ref

	// slots is the number of members in its configuration; zero for a machine not yet bought.
	slots   uint8
	address uint8
	// The counts make names that are fresh, and the same on every path to a state.
	volumes, disks, tokens, learners uint8

	up, running bool
	// apart is the side of the partition that it is on.
	apart bool
	// overtaken is set when a fault struck after the agent looked. No check can see that coming.
	overtaken bool
}

type volume struct {
	record, request ref
	wal, staged     wal
}

// wal is a member's log. Clients write whenever there is a quorum, so all that matters
// of a log is its rank among the others, and the member list at its end.
type wal struct {
	member  ref
	list    ref
	cluster clusterRef
	// behind is zero for a log with every acknowledged write, and higher the more it lacks.
	behind uint8
	// snapshots counts those of its cluster that hold nothing which it lacks.
	snapshots uint8
	// volume is the one on which it was written.
	volume  uint8
	started bool
}

func (l wal) exists() bool { return l.member != 0 }

// unfilled is how far behind a learner's first log is.
const unfilled = 99

type cluster struct {
	id   ref
	list ref
	// ran lists the members that have ever been started.
	ran ref
	// left has a bit for each node with a tombstone.
	left       uint8
	generation uint8
	snapshots  uint8
	served     bool

	// A seed was made from source's data, and lacks acknowledged writes if lossy.
	seed, lossy, acceptLoss bool
	source                  clusterRef
}

// table gives equal values the same ref.
type table[K comparable, V any] struct {
	refs   map[K]ref
	values []V
}

func (t *table[K, V]) put(key K, value V) ref {
	if r, ok := t.refs[key]; ok {
		return r
	}
	if t.refs == nil {
		t.refs, t.values = map[K]ref{}, make([]V, 1)
	}
	t.values = append(t.values, value)
	t.refs[key] = ref(len(t.values) - 1)
	return t.refs[key]
}

func (t *table[K, V]) get(r ref) (value V) {
	if r == 0 {
		return value
	}
	return t.values[r]
}

// documents is a table of values that are equal when they are stored alike.
type documents[V record.Volume | record.Request | decide.Store | []record.Member] struct{ table[string, V] }

func (d *documents[V]) add(value V) ref {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return d.put(string(text), value)
}

// set is a table of comparable values.
type set[V comparable] struct{ table[V, V] }

func (s *set[V]) add(value V) ref { return s.put(value, value) }

func name(i int) string { return "abcde"[i : i+1] }

func index(name string) int { return int(name[0] - 'a') }

// peerURL is the node's name and how often it has moved, such as b0.
func peerURL(i int, address uint8) string { return name(i) + string(rune('0'+address)) }

func (w *world) peerURL(i int) string { return peerURL(i, w.nodes[i].address) }

func (w *world) moved() bool {
	return slices.ContainsFunc(w.nodes[:], func(n node) bool { return n.address > 0 })
}

// labels spells a name for each node and count once, because a search asks for them millions of times.
func labels(format string) (all [maxNodes][math.MaxUint8 + 1]string) {
	for i := range all {
		for count := range all[i] {
			all[i][count] = fmt.Sprintf(format, name(i), count)
		}
	}
	return all
}

var serials, tokens, diskIDs = labels("vol-%s%d"), labels("%s-%d"), labels("disk-%s%d")

func volumeFingerprint(i int, volume uint8) record.Fingerprint {
	return record.Fingerprint{Serial: serials[i][volume]}
}

func token(i int, count uint8) record.Token { return record.Token(tokens[i][count]) }

func diskID(i int, count uint8) record.DiskID { return record.DiskID(diskIDs[i][count]) }
