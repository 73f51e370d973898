package model

import (
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// rollWorld is one state of a single cluster whose agents run their whole loop. Nothing that it points to is ever changed.
type rollWorld struct {
	members [maxNodes]member
	raft
	now time.Duration
	// made counts the operator's changes so far, and wanted is the last.
	made   uint8
	wanted Setting
	// still counts the times in a row that time has passed and left the outlook as it was.
	still   uint8
	outlook outlook
	// stalled is set while a fault may have made a sound etcd miss the deadline of its trial.
	stalled bool
}

// raft is what etcd's members agree on.
type raft struct {
	list   *[]record.Member
	leader uint8
	left   nodeSet
	// version is the cluster's minor, and downgradeTo that of an enabled downgrade.
	version, downgradeTo int
	lock, guard          key
}

// key is a lock in etcd. It lasts unless it ends with a lease, which the agent of lessee was granted.
type key struct {
	exists bool
	holder record.ID
	// maintenance is set if that is what it is held for.
	maintenance decide.PauseReason
	ends        time.Duration
	lessee      uint8
}

// outlook is what an operator who waits would see change.
type outlook struct {
	raft
	serving [maxNodes]program
	bloated nodeSet
}

type member struct {
	machine
	agent
	// off is true while it has no power, and mute while its agent and the others do not hear each other.
	off, mute bool
	// joins counts its member IDs, and asked is the highest minor that its etcd.version has named.
	joins, asked int

	// paused is why its agent has taken it out of service, until it serves again.
	paused decide.PauseReason
	// blind is true if that pause rests neither on the lock nor on the word of every agent.
	blind bool
	// asks counts its maintenances. errand is that of the last, and passed true once that has taken the lock.
	passed bool
	asks   uint8
	errand errand
	// tasted is true if it has been restarted on a broken setting, and still has that.
	tasted bool
}

// machine is all that an agent reads without the network.
type machine struct {
	setting     Setting
	record      *record.Volume
	state       *record.EtcdState
	root        *decide.RootDisk
	request     *record.Request
	maintenance decide.MaintenanceRequest
	// copies are the etcds that the volume keeps.
	copies      *[]record.Etcd
	wal, staged record.ID
	// data is the minor version of etcd's files.
	data    int
	bloated bool

	phase   phase
	program program
	exits   int
}

// phase is how far etcd's process is.
type phase uint8

const (
	down phase = iota
	starting
	up
	defragmenting
)

// agent is what a kill loses.
type agent struct {
	memory  *decide.Memory
	message *decide.Message
	// It is either in a look, or has a turn with steps left, or neither.
	look sight
	turn *turn
	// tasks are at work, and results have yet to be collected.
	tasks   *[]decide.Task
	results *[]decide.Result
	defrag  defrag
	// leased is true if the last step that took the lock was granted a lease.
	leased bool
	// rested is true if another look would show nothing new.
	rested bool
	// overtaken is true if a member has gone down since the agent's last move. No check can see that coming.
	overtaken bool
}

// defrag is the one task that changes the cluster, and so takes several moves.
type defrag struct {
	of    *turn
	stage uint8
	// overtaken is as in agent.
	overtaken bool
}

const (
	rolledCluster record.ID = 0xc1
	guardLease              = 15 * time.Second
	replaceAfter            = 10 * time.Minute
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func memberID(i, joins int) record.ID { return record.ID(0xa00 + 0x100*i + joins) }

func nodeOf(id record.ID) int { return int(id-0xa00) / 0x100 }

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func (w *rollWorld) listed(id record.ID) (record.Member, bool) {
	if at := position(*w.list, id); at >= 0 {
		return (*w.list)[at], true
	}
	return record.Member{}, false
}

func (w *rollWorld) votes(i int) bool {
	m, listed := w.listed(w.members[i].wal)
	return listed && !m.Learner
}

// count returns the number of voters, and of those whose etcd is in one of the phases and does not keep exiting.
func (w *rollWorld) count(phases ...phase) (voters, found int) {
	for _, listed := range *w.list {
		if m := &w.members[nodeOf(listed.ID)]; !listed.Learner {
			if voters++; m.wal == listed.ID && slices.Contains(phases, m.phase) && m.program.fate() == works {
				found++
			}
		}
	}
	return voters, found
}

// hasQuorum counts a member that is being defragmented: it answers no client, but raft goes on.
func (w *rollWorld) hasQuorum() bool {
	voters, running := w.count(starting, up, defragmenting)
	return running > voters/2
}

// serves reports whether a voter answers a linearizable read.
func (w *rollWorld) serves(i int) bool {
	return w.members[i].phase == up && w.votes(i) && w.hasQuorum()
}

// stir gives every agent a reason to look again.
func (w *rollWorld) stir() {
	for i := range w.members {
		w.members[i].rested = false
	}
}

func (w *rollWorld) overtake() {
	for i := range w.members {
		m := &w.members[i]
		m.overtaken, m.defrag.overtaken = m.turn != nil, m.defrag.of != nil
	}
}
