package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

const (
	// listenTime is the longest that a voting peer's agent goes without calling.
	listenTime = steadyPause + AskTimeout
	// storeFreshness is how long one answer of the store serves a loop that turns many times a second.
	storeFreshness = 2 * time.Second
)

// lookoutMemory is what the last look at the surroundings found.
type lookoutMemory struct {
	looked bool
	trace  Obstacle
	etcd   etcd.Version
	// since is when the agent's port was first seen open, and quiet whether nobody has called at the peer port.
	since time.Time
	quiet bool
	// heard and hearErr are what the step before this look has found there.
	heard   []Caller
	hearErr error
	// unanswered is the last caller that could not be asked about its cluster.
	unanswered   Caller
	unansweredAt time.Time
}

var unsearched = Obstacle{Reason: "the agent has yet to search this machine for another etcd", Next: "none needed"}

// tell fills in a report that goes out before this look's search.
func (l lookoutMemory) tell(r *Report) {
	if r.Trace, r.Etcd = l.trace, l.etcd; !l.looked && r.Disk == Blank {
		r.Trace = unsearched
	}
}

// lookAround has a blank member search for a cluster that its own data directory does not show.
func (in *interpreter) lookAround() {
	l := &in.m.lookout
	switch own, hasAgent := in.agent(); {
	case in.Self.Disk != Blank || in.External:
		*l = lookoutMemory{}
	case hasAgent && own.Report != nil:
		// Only the agent hears calls.
		l.trace = own.Report.Trace
	case hasAgent:
		// What listens on the peer port may be that agent.
		l.trace = unsearched
	default:
		l.trace = in.findTrace()
	}
	l.looked, l.etcd = in.Self.Disk == Blank, in.Spec.Program.Version
	l.tell(&in.Self)
}

func (in *interpreter) findTrace() Obstacle {
	err := in.read(ReadSurroundings)
	s, l := in.seen.Surroundings, &in.m.lookout
	s.Slots, s.File, s.Neighbours, s.Listened = in.Self.Slots, in.Config.stateFile("trace.txt"), in.Config.Neighbours, true
	if err != nil {
		s.Unknown = "the disks cannot be searched for another etcd's data: " + err.Error()
	}
	if i := slices.IndexFunc(s.Callers, func(c Caller) bool { return c.Unknown }); i >= 0 {
		l.unanswered, l.unansweredAt = s.Callers[i], in.Now
	} else if in.since(l.unansweredAt) < 2*listenTime {
		s.Callers = append(slices.Clip(s.Callers), l.unanswered)
	}
	if s.Callers = slices.Concat(s.Callers, l.heard); l.hearErr != nil {
		s.Unknown = fmt.Sprintf("the peer port cannot be listened on: %v", l.hearErr)
	}
	l.heard, l.hearErr = nil, nil
	trace, remember := FindTrace(s)
	if !trace.Exists() && !in.DryRun && Lone(s.Slots) {
		s.Listened = in.listen()
		trace, remember = FindTrace(s)
	}
	if remember && trace.Reason != s.Remembered {
		in.begin(Task{Kind: SaveTrace, Key: trace.Reason, Routine: true, Wait: time.Second})
	}
	return trace
}

// listen waits out the peers' agents, from when this one can be called, and hears meanwhile whether their etcds call.
func (in *interpreter) listen() (done bool) {
	l := &in.m.lookout
	if l.since.IsZero() && !in.seen.PortOpen {
		return false
	} else if l.since.IsZero() {
		l.since = in.Now
	}
	if !l.quiet {
		in.prepareBy(Step{Effect: HearPeers, Text: "listen for other members on the peer port"})
	}
	in.wake(l.since.Add(listenTime))
	// The calls in this view were taken after it began.
	return l.quiet && in.Began.Sub(l.since) >= listenTime
}

type storeMemory struct {
	facts Store
	// config is the store that was asked, how and with which members' directories, and when.
	config, how string
	asked       time.Time
	// damaged are the snapshots and segments that were fetched, and are bad.
	damaged []string
}

// readStore asks the backup store, but only where a founding or a recovery is in question.
func (in *interpreter) readStore() {
	s, c := &in.m.store, in.Config
	if s.config != c.Backup {
		*s = storeMemory{config: c.Backup}
	}
	needed, reading := NeedsStore(in.Facts), ReadStore
	if needed {
		reading = ReadChanges
	}
	how := string(reading)
	for _, p := range in.Sharing() {
		how += " " + p.Name
	}
	switch {
	case c.BackupEvery == 0 && (!needed || !c.InDirectory || !slices.ContainsFunc(in.reports(), func(r Report) bool { return r.Record.Launched() })):
		*s = storeMemory{facts: Store{Trace: No}}
	case c.StoreErr != nil:
		s.facts = Store{Detail: c.StoreErr.Error()}
	case !in.DryRun && !needed:
		*s = storeMemory{facts: Store{Detail: "it was not asked"}}
	case in.since(s.asked) >= storeFreshness || s.how != how:
		if s.facts, s.asked, s.how = in.seen.Store, in.Now, how; in.read(reading) != nil {
			s.facts = Store{Detail: in.read(reading).Error()}
		} else if c.BackupEvery == 0 {
			s.facts = s.facts.OnVolumes()
		}
	}
	in.Store = s.facts.Without(s.damaged)
}
