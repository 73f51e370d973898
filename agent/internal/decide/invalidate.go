package decide

import (
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Finding is what a close look at some of etcd's files showed. Its zero value is no look, or nothing wrong.
type Finding struct {
	// Damage is what is wrong with them, and Unread why they could not be read.
	Damage, Unread string
}

// Suspicion is the evidence against an intact disk. How often etcd has exited, and what
// it said, is none: a full disk, a port or a peer can be behind that as well.
type Suspicion struct {
	// Acknowledged is the highest index that the member is known to have stored.
	Acknowledged uint64
	// Behind is true if the WAL seemed to end before that. All of it was then read, up to End.
	Behind bool
	End    uint64
	WAL    Finding
	// Database is looked at only while etcd keeps failing.
	Database Finding
	// Hashes are the last two comparisons, the later one first.
	Hashes [2]Comparison
	// PeerHashes are the last ones of the other members' agents, where they make any.
	PeerHashes map[record.ID]Comparison
	// ReadOnly is the data directory, if its filesystem takes no writes.
	ReadOnly string
}

// Invalidate says why an intact disk must never run its member again, or else why it may not start now.
func Invalidate(f Facts, s Suspicion) (record.Damage, Obstacle) {
	if s.ReadOnly != "" {
		// No verdict could be recorded, and no replacement made.
		return record.Damage{}, Obstacle{
			Reason: "the filesystem of " + s.ReadOnly + " is read-only, and etcd must write there",
			Next:   "see 'dmesg' for the cause, and reboot to have it checked and mounted again; or attach a blank volume in its place",
		}
	}
	id := f.Self.Record.Launch.MemberID
	q, _ := f.QuorumOf(f.Self.Record.Launch.ClusterID)
	me, listed := q.Member(id)
	replaceable := listed && !me.Learner && q.CanRemove(id) == nil
	switch {
	case replaceable && s.outvoted(q, id):
		// The one fault that a member can have while it answers. Such data is no source for a recovery.
		return record.Damage{Reason: s.Hashes[0].Trouble().Reason}, Obstacle{}
	case me.Answers && !me.Learner:
		return record.Damage{}, Obstacle{}
	case s.Behind && s.WAL.Unread != "":
		return record.Damage{}, Obstacle{
			Reason: fmt.Sprintf("the WAL seems to end before index %d, which this member has acknowledged, and it cannot be read to make sure: %s", s.Acknowledged, s.WAL.Unread),
			Next:   "mend what that names, and the agent goes on by itself; or attach a blank volume in its place",
		}
	case s.Behind && s.WAL.Damage != "":
		return record.Damage{Reason: s.WAL.Damage}, Obstacle{}
	case s.Behind && s.End < s.Acknowledged:
		return record.Damage{Readable: true, Reason: fmt.Sprintf("the data is out of date: its WAL ends at index %d, and this member has acknowledged %d", s.End, s.Acknowledged)}, Obstacle{}
	case replaceable && !f.Self.Serving && s.Database.Damage != "":
		return record.Damage{Reason: "etcd cannot run on its database: " + s.Database.Damage}, Obstacle{}
	}
	return record.Damage{}, Obstacle{}
}

// outvoted needs the word of the majority's agents too: only they know whether their data is a fresh copy.
// This agent's own two comparisons stand in for a voter whose agent makes none.
func (s Suspicion) outvoted(q Quorum, id record.ID) bool {
	witnesses := 0
	for _, m := range s.Hashes[0].Sound {
		theirs := s.PeerHashes[m.ID]
		witnesses += rank(q.lists(m.ID) && (theirs.Outcome == "" || theirs.Outvotes(id)))
	}
	return s.Hashes[0].Outvotes(id) && s.Hashes[1].Outvotes(id) && witnesses >= majority(len(q.Voters()))
}

// stopInvalidated keeps an etcd from serving damaged data while its replacement is held up, if quorum can do without it.
func stopInvalidated(f Facts, plan Plan) []Step {
	launch := f.Self.Record.Launch
	q, hasQuorum := f.QuorumOf(launch.ClusterID)
	if plan.Rule == RuleObstacle && f.Self.Running && f.Self.Serving && !f.Self.Damage.Readable && f.invalidated(launch.MemberID) && hasQuorum && q.CanStop(launch.MemberID) == nil {
		stop := stopEtcd
		stop.Lock.Pause, stop.ClusterID = Pause{Stopping, launch.MemberID}, launch.ClusterID
		return []Step{stop}
	}
	return nil
}
