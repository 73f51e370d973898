package decide

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// unknownTTL is for a key whose lease the snapshot lacks, in seconds.
	unknownTTL = 60
	// keysAtOnce and bytesAtOnce bound the writes in flight, so that etcd goes on serving others.
	keysAtOnce, bytesAtOnce = 32, 1 << 20
)

// KeyState is a key without its value. It is zero for one that does not exist.
type KeyState struct {
	Digest [sha256.Size]byte
	// Size is the value's.
	Size, Created, Modified, Lease int64
	Ownership
}

// KeyPair is one key at the chosen point, and in the cluster now.
type KeyPair struct {
	Key       string
	Then, Now KeyState
	// TTL is the seconds that its lease was then granted for, or 0 if that is unknown.
	TTL int64
}

// KeyWrite puts a key's old value, if the key's last change is still Unchanged. That is 0 for a missing key.
type KeyWrite struct {
	Key             string
	Size, Unchanged int64
	// Lease is one that the key has now, and keeps. TTL asks for a new one, of so many seconds.
	Lease, TTL int64
	// Wait comes before the write. Only a key that is alone in its round has one.
	Wait time.Duration
}

// KeyPlan is what `snapshot restore-keys` shows, and then does.
type KeyPlan struct {
	// Rounds are written one after the other, and the keys of one round at once. Each key has a transaction of its own:
	// a Kubernetes client that resumes a watch at a revision would miss that revision's other keys.
	Rounds [][]KeyWrite
	// Differing keys are left as they are. Same is how many have their old value already.
	Differing []string
	Same      int
}

// Writes are those of all rounds.
func (p KeyPlan) Writes() []KeyWrite { return slices.Concat(p.Rounds...) }

// PlanKeys chooses what to write. It deletes nothing.
func PlanKeys(s KeySelection, keys []KeyPair, overwrite bool) (p KeyPlan) {
	var due []KeyPair
	for _, k := range keys {
		switch exists := k.Now.Modified != 0; {
		case !s.Has(k.Key):
		case exists && k.Now.Digest == k.Then.Digest:
			p.Same++
		case exists && !overwrite:
			p.Differing = append(p.Differing, k.Key)
		default:
			due = append(due, k)
		}
	}
	order := newKeyOrder(s, keys)
	slices.SortStableFunc(due, order.compare)
	var room int64
	for _, k := range due {
		last, alone := len(p.Rounds)-1, s.IsObject(k.Key)
		if last < 0 || alone || len(p.Rounds[last]) == keysAtOnce || k.Then.Size >= room {
			p.Rounds, last, room = append(p.Rounds, nil), last+1, bytesAtOnce
		}
		w := k.write()
		w.Wait = order.waitBefore(k)
		p.Rounds[last] = append(p.Rounds[last], w)
		if room -= k.Then.Size; alone {
			room = 0
		}
	}
	return p
}

// write leaves no key without a lease that had one, then or now. The old lease is not used even if it lives:
// its holder may have given the key up, as with a lock, and would keep it alive for ever.
func (k KeyPair) write() KeyWrite {
	w := KeyWrite{Key: k.Key, Size: k.Then.Size, Unchanged: k.Now.Modified, Lease: k.Now.Lease}
	if w.Lease == 0 && k.Then.Lease != 0 {
		w.TTL = cmp.Or(max(k.TTL, 0), unknownTTL)
	}
	return w
}

// Growth is the most that writes add to etcd's database. A page holds at least two rows, and may be half empty.
func Growth(writes []KeyWrite) (total int64) {
	const rowOverhead, halfPage = 128, 2048
	for _, w := range writes {
		row := int64(len(w.Key)) + w.Size + rowOverhead
		total += row + min(row, halfPage)
	}
	return total
}

// RoomForKeys says why the members cannot take the rounds that are left, or nil. The flags are for an etcd that does not say its quota.
func RoomForKeys(members []Probe, flags map[string]string, rounds [][]KeyWrite) error {
	// Each commit copies the last page, which holds up to four values however large, and old copies are freed only later.
	const copies = 8
	var growth, largest int64
	for _, round := range rounds {
		growth += Growth(round)
		for _, w := range round {
			largest = max(largest, w.Size)
		}
	}
	for _, p := range members {
		for _, alarm := range []AlarmKind{NoSpace, Corrupt} {
			if slices.ContainsFunc(p.Errors, func(e string) bool { return strings.Contains(e, string(alarm)) }) {
				return fmt.Errorf("etcd takes no writes under its %s alarm; run 'etcdboot status'", alarm)
			}
		}
		// Free pages are used first.
		after := Database{Size: max(p.Size, p.SizeInUse+growth) + copies*largest, Quota: cmp.Or(p.Quota, Quota(flags))}
		if !after.hasRoom() {
			return fmt.Errorf("with these keys the database at %s could grow from %s to %s, over 90%% of its quota of %s; "+
				"restore fewer keys, compact and defragment, or raise quota-backend-bytes in etcd.flags",
				p.Address, text.Bytes(p.Size), text.Bytes(after.Size), text.Bytes(after.Quota))
		}
	}
	return nil
}

// ClusterForKeys chooses the cluster that keys are written to.
func ClusterForKeys(f Facts) (Quorum, error) {
	q, found := f.QuorumOf(f.ClusterID())
	if len(f.Quorums) > 1 {
		return q, errors.New("several clusters have quorum; run 'etcdboot status'")
	} else if !found {
		return q, errors.New("this member's cluster does not answer with quorum; run 'etcdboot status'")
	}
	return q, nil
}
