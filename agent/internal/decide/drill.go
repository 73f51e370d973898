package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// TidyDrill deletes what a killed drill has left, and reads the record of the last one.
const TidyDrill TaskKind = "tidy-drill"

const (
	// DrillTimeout ends a scheduled drill.
	DrillTimeout = 2 * time.Hour
	// drillWarmUp is how long a member votes before it drills, and drillRetry how soon a failure is tried again.
	drillWarmUp, drillRetry = 10 * time.Minute, time.Hour
	// drillStep lies between the members' turns. In that time the others hear of a drill that has begun.
	drillStep = 30 * time.Second
)

// Drill is what the agent knows of the cluster's drills. It is zero if the agent runs none.
type Drill struct {
	// Last is the latest that any member has told of.
	Last         record.Drill `json:"last,omitzero"`
	EverySeconds int64        `json:"everySeconds,omitempty"`
	// Running is true while this member drills.
	Running bool `json:"running,omitempty"`
}

// String is one line about the last drill, or "".
func (d Drill) String() string {
	last := d.Last
	if last.Outcome == "" {
		return ""
	}
	verb := string(last.Outcome)
	if last.Outcome == record.DrillNotTried {
		verb = "could not be tried"
	}
	line := fmt.Sprintf("the last drill %s on %s at %s: %s", verb, last.Member, stamp(last.At), last.Summary)
	return text.Plain(line)
}

// laterDrill picks by number, and by time only between two that ran at once.
func laterDrill(a, b record.Drill) record.Drill {
	if cmp.Or(cmp.Compare(b.Number, a.Number), b.At.Compare(a.At), cmp.Compare(b.Member, a.Member)) > 0 {
		return b
	}
	return a
}

// LastDrill is the latest of this cluster's drills, among those given and those that the peers tell of.
func (v *View) LastDrill(known ...record.Drill) (last record.Drill) {
	for _, m := range v.Messages {
		known = append(known, m.Status.Drill.Last)
	}
	for _, d := range known {
		if d.ClusterID == v.ClusterID() {
			last = laterDrill(last, d)
		}
	}
	return last
}

// RecordDrill is the record of a drill that has just ended here. Stored is the one that it replaces.
func (v *View) RecordDrill(r DrillReport, stored record.Drill, now time.Time) record.Drill {
	return following(v.LastDrill(stored), record.Drill{
		Format: record.Format, ClusterID: v.ClusterID(), Member: v.Self.Name, At: now, Outcome: r.Outcome, Summary: r.Summary(), RestoreMillis: int64(r.RestoreSeconds * 1000),
	})
}

// following numbers a drill, and has it carry on when one last passed.
func following(last, d record.Drill) record.Drill {
	if d.Number = max(d.Number, last.Number+1); d.Outcome == record.DrillPassed {
		d.Passed = d.At
	} else if !d.Passed.After(last.Passed) {
		d.Passed, d.RestoreMillis = last.Passed, last.RestoreMillis
	}
	return d
}

type drillMemory struct {
	status Drill
	last   record.Drill
	// began is when this member's drill did, and due since when one has been, with nothing in its way.
	began, due time.Time
}

func (in *interpreter) drilled(r Result) {
	m, d := &in.m.drill, r.Drill.Last
	if in.m.warnErr("drill record", r.Warning); d.ClusterID == m.last.ClusterID {
		d = following(m.last, d)
	}
	m.last = d
}

// planDrill keeps the schedule, which lives in the agents' messages and in the record of whoever drilled last.
func (in *interpreter) planDrill() {
	if in.DryRun {
		return
	}
	m, every := &in.m.drill, in.Config.DrillEvery
	tidy, hasRead := in.m.jobs[TidyDrill]
	// A command may be killed too, so this is repeated, ever less often, wherever there are backups.
	hasBackups := in.Config.BackupEvery > 0 || in.Config.InDirectory
	if in.Self.Disk == Intact && (every > 0 || hasBackups && in.votedFor(drillWarmUp)) && in.Now.After(tidy.due) {
		in.begin(Task{Kind: TidyDrill, Routine: true})
	}
	in.m.warnErr(string(TidyDrill), tidy.Err)
	m.last = in.LastDrill(m.last, tidy.Drill.Last)

	unwanted := every == 0 || in.Self.Disk != Intact || in.rollsOrRecovers()
	running := in.busy(RunDrill) && in.since(m.began) <= DrillTimeout
	if running {
		// It has a time limit of its own, and does not count as hanging before that.
		delete(in.m.busySince, RunDrill)
	}
	if in.busy(RunDrill) && unwanted {
		in.begin(Task{Kind: RunDrill, Stop: true})
	}
	if unwanted || in.busy(RunDrill) || !hasRead || !in.drillIsDue() {
		m.due = time.Time{}
	} else if m.due = cmp.Or(m.due, in.Now); in.since(m.due) >= time.Duration(in.drillTurn())*drillStep {
		m.began, m.due, running = in.Now, time.Time{}, true
		in.begin(Task{Kind: RunDrill, Key: in.ClusterID().String()})
	}

	m.status = Drill{}
	if in.m.warn("drill", ""); every == 0 {
		return
	}
	m.status = Drill{Last: m.last, EverySeconds: int64(every / time.Second), Running: running}
	if m.last.Outcome == record.DrillFailed && m.last.Member == in.Self.Name {
		in.m.warn("drill", fmt.Sprintf("the restore drill of %s failed: %s", stamp(m.last.At), m.last.Summary))
	}
}

// rollsOrRecovers reports whether any member is being restarted, or has been asked to recover.
func (in *interpreter) rollsOrRecovers() bool {
	return in.changing() || in.Request.Command == record.Recover ||
		slices.ContainsFunc(in.reports(), func(r Report) bool { return r.Record.Proposal.Exists() }) ||
		slices.ContainsFunc(in.turns(), func(t PeerTurn) bool { return t.Queued || t.Busy != "" })
}

func (in *interpreter) drillIsDue() bool {
	every, last, hasSnapshot := in.Config.DrillEvery, in.m.drill.last, !in.m.backup.last.IsZero()
	for _, m := range in.Messages {
		if hasSnapshot = hasSnapshot || !m.Status.LastSnapshot.IsZero(); m.Status.Drill.Running {
			return false
		}
	}
	pause := every
	switch last.Outcome {
	case record.DrillFailed:
		pause = min(every, drillRetry)
	case record.DrillNotTried:
		// The cause may be here to stay, and each try reads the whole snapshot.
		pause = max(every/4, min(every, drillRetry))
	}
	// A drill by a clock that was fast must not put off the next.
	waited := in.since(last.At) >= pause || -in.since(last.At) > max(pause, drillRetry)
	return waited && hasSnapshot && in.Config.StoreErr == nil && in.Voting() && in.votedFor(min(every, drillWarmUp)) && !in.busy(Defragment)
}

// drillTurn is how many members go before this one, each of whom may be unable to. The followers take turns, so
// that each one's key and access to the store are tried, and the leader, which ships the changes, comes last.
func (in *interpreter) drillTurn() int {
	q, _ := in.Quorum()
	me, _ := in.Probe(in.MemberID())
	last := in.m.drill.last
	var names []string
	var leader string
	for _, voter := range q.Voters() {
		if voter.ID == in.MemberID() {
			voter.Name = in.Self.Name
		} else if !voter.Answers || in.Messages[voter.Name].Status.Drill.EverySeconds == 0 {
			continue
		}
		if names = append(names, voter.Name); voter.ID == me.Leader {
			leader = voter.Name
		}
	}
	slices.Sort(names)
	// A failure may be that member's alone, and another's success would hide it.
	first, found := slices.BinarySearch(names, last.Member)
	retries := found && last.Outcome == record.DrillFailed
	if found && !retries {
		first++
	}
	names = slices.Concat(names[first:], names[:first])
	// Where a follower could not try, the leader may have the key or the room.
	if i := slices.Index(names, leader); i >= 0 && last.Outcome != record.DrillNotTried && (i > 0 || !retries) {
		names = append(slices.Delete(names, i, i+1), leader)
	}
	return slices.Index(names, in.Self.Name)
}
