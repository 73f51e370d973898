package decide

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// passingError leaves a request open for a while: a member may only just have started, or be in an election.
type passingError struct{ error }

var errNoQuorum = passingError{errors.New("no cluster shows quorum; run 'etcdboot status'")}

func planRequest(f Facts) (Plan, error) {
	switch command := f.Request.Command; {
	case f.InMaintenance && command != record.Recover:
		// Both take a member out, and the node may be gone before they are done.
		return Plan{}, errInMaintenance
	case command == record.Leave:
		return leave(f)
	case command == record.Reclone:
		return reclone(f)
	case command == record.Recover:
		return recoverOnRequest(f)
	}
	return Plan{}, fmt.Errorf("this etcdboot does not know the command %q", f.Request.Command)
}

// requested carries out or turns down the operator's command.
func requested(f Facts) (Plan, bool) {
	plan, err := planRequest(f)
	switch {
	case err == nil:
		plan.Steps = append(plan.Steps, granted)
		return plan, true
	case errors.As(err, &passingError{}) && !f.Overdue:
		return Plan{}, false
	}
	reason := fmt.Sprintf("cannot %s: %v", f.Request.Command, err)
	return refuse(RuleRequest, reason, "run the command again once that has changed",
		Step{Effect: CloseRequest, Refusal: reason, Text: "turn the request down"}), true
}

func leave(f Facts) (Plan, error) {
	name := f.Request.Target
	if name == "" {
		name = f.Self.Name
	}
	self := name == f.Self.Name
	if self && f.Self.Record.Left {
		return leftOnPurpose(f), nil
	}
	q, ok := f.onlyLiveQuorum()
	if !ok {
		return Plan{}, errNoQuorum
	}
	m, listed := f.memberNamed(q, name)
	var steps []Step
	switch {
	case listed && self && f.aliveElsewhere(m):
		return Plan{}, fmt.Errorf("%s is alive on another machine, at %s; run it there", name, m.PeerURL)
	case listed && !self && q.Alarmed && f.hasAgent(name):
		return Plan{}, fmt.Errorf("etcd takes no writes under its alarm, so nothing would keep %s from rejoining at once; run 'etcdboot leave' on %[1]s, or stop its agent first", name)
	case listed:
		if err := f.canSpare(q, m.ID); err != nil {
			return Plan{}, err
		}
		steps = removal(q, m)
	case !self && !slices.Contains(q.Left, name) && !slices.ContainsFunc(f.Self.Slots, func(s record.Slot) bool { return s.Name == name }):
		return Plan{}, fmt.Errorf("cluster %s has no member named %q", q.ClusterID, name)
	}
	tombstone := change(PutTombstone, q, record.Member{Name: name}, "note in etcd the departure of")
	if !self {
		// The tombstone comes first, or a live member would rejoin at once.
		return act(Restart, RuleRequest, "the operator asked for "+name+" to leave", append([]Step{tombstone}, steps...)...), nil
	}
	return leftOnPurpose(f).after(append(steps, tombstone)...), nil
}

func (f Facts) hasAgent(name string) bool {
	_, answers := f.report(name)
	return answers
}

func removal(q Quorum, m Member) []Step {
	return []Step{change(HandOver, q, m.Member, "move leadership away from"), change(RemoveMember, q, m.Member, "remove the member")}
}

// entering finds a member that has a disk to join with, and does not vote yet.
func (f Facts) entering(q Quorum) (Report, bool) {
	return find(f.reports(), func(r Report) bool {
		m, listed := q.Member(r.Record.Launch.MemberID)
		votes := listed && !m.Learner && r.Disk == Intact
		return !votes && !r.Record.Left && !r.Record.SplitBrain && r.Disk != Foreign && r.Disk != Unavailable && r.Name != f.Self.Name
	})
}

// reclone condemns the data; the ordinary rules then copy the cluster's afresh.
func reclone(f Facts) (Plan, error) {
	const why = "the operator asked for this member to be copied afresh"
	rec := f.Self.Record
	q, ok := f.quorumToEnter()
	// Only state from an image is cleared with no cluster to copy: any other may be the last trace of one.
	if !ok && !f.Self.Damage.FromImage {
		return Plan{}, errNoQuorum
	}
	if f.Self.Disk == Foreign {
		blank := record.Volume{Format: record.Format, Cluster: rec.Cluster, Member: f.Self.Name, Disk: record.DiskID(f.Fresh)}
		// With no URL this vouches for no learner, and still keeps the disk from founding.
		blank.Joining.ClusterID = q.ClusterID
		return act(Join, RuleRequest, why, append(stopIfRunning(f), setAside, save(blank, "mark this disk as blank"))...), nil
	}
	if o := f.installObstacle(); o.Exists() {
		return Plan{}, errors.New(o.Reason)
	}
	var steps []Step
	if slices.Contains(q.Left, f.Self.Name) {
		steps = append(steps, change(ClearTombstone, q, record.Member{Name: f.Self.Name}, "clear etcd's note of the departure of"))
	}
	_, isCopy := f.twin()
	if m, listed := q.Member(rec.Launch.MemberID); listed && f.Self.Disk == Intact && !isCopy {
		if err := f.canSpare(q, m.ID); err != nil {
			return Plan{}, err
		}
		// A joiner may be waiting for this very member's doubtful data to go.
		if r, ok := f.entering(q); ok && !m.Learner && !rec.Disputed {
			return Plan{}, passingError{fmt.Errorf("%s is on its way into the cluster, and members are copied one at a time", r.Name)}
		}
		steps = append(steps, removal(q, m)...)
	}
	rec.Left, rec.SplitBrain, rec.Rejoins = false, false, 0
	if f.Self.Disk == Lost {
		// A copy stays the source of last resort until it has been replaced.
		rec.Invalidated = f.Self.Damage
	} else if rec.Launched() {
		rec.Invalidated = record.Damage{Reason: "it was given up by 'etcdboot reclone'"}
	}
	steps = append(steps, stopIfRunning(f)...)
	return act(Replace, RuleRequest, why, append(steps, save(rec, "mark this disk's data as no longer to be used"))...), nil
}
