package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// passingError leaves a request open for a while: a member may only just have started, or be in an election.
type passingError struct{ error }

var errNoQuorum = passingError{errors.New("no cluster shows quorum; run 'etcdboot status'")}

// requested carries out or turns down the operator's command.
func requested(f Facts) (Plan, bool) {
	var plan Plan
	var err error
	switch f.Request.Command {
	case record.Leave:
		plan, err = leave(f)
	case record.Reclone:
		plan, err = reclone(f)
	case record.Recover:
		plan, err = recoverOnRequest(f)
	default:
		err = fmt.Errorf("this etcdboot does not know the command %q", f.Request.Command)
	}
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
	m, listed := find(q.Members, func(m Member) bool {
		return f.nameOf(m.Member) == name || slices.Contains(f.Self.Seats, record.Seat{Name: name, PeerURL: m.PeerURL})
	})
	var steps []Step
	switch {
	case listed && self && f.aliveElsewhere(m):
		return Plan{}, fmt.Errorf("%s is alive on another machine, at %s; run it there", name, m.PeerURL)
	case listed:
		if err := f.canSpare(q, m.ID); err != nil {
			return Plan{}, err
		}
		steps = removal(q, m)
	case !self && !slices.Contains(q.Left, name) && !slices.ContainsFunc(f.Self.Seats, func(s record.Seat) bool { return s.Name == name }):
		return Plan{}, fmt.Errorf("cluster %s has no member named %q", q.ClusterID, name)
	}
	tombstone := change(PutTombstone, q, record.Member{Name: name}, "leave a tombstone in etcd for")
	if !self {
		// The tombstone comes first, or a live member would rejoin at once.
		return act(Restart, RuleRequest, "the operator asked for "+name+" to leave", append([]Step{tombstone}, steps...)...), nil
	}
	return leftOnPurpose(f).after(append(steps, tombstone)...), nil
}

func removal(q Quorum, m Member) []Step {
	return []Step{change(HandOver, q, m.Member, "move leadership away from"), change(RemoveMember, q, m.Member, "remove the member")}
}

// reclone condemns the data; the ordinary rules then copy the cluster's afresh.
func reclone(f Facts) (Plan, error) {
	const why = "the operator asked for this member to be copied afresh"
	rec := f.Self.Record
	q, ok := f.quorumToEnter()
	// Only state from an image is cleared with no cluster to copy: any other may be the last trace of one.
	if !ok && !f.Self.Damage.Baked {
		return Plan{}, errNoQuorum
	}
	if f.Self.Disk == Foreign {
		blank := record.Volume{Format: record.Format, Cluster: rec.Cluster, Member: f.Self.Name, Disk: record.DiskID(f.Fresh)}
		// With no URL this vouches for no learner, and still keeps the disk from founding.
		blank.Joining.ClusterID = q.ClusterID
		return act(Join, RuleRequest, why, append(stopIfRunning(f), setAside, save(blank, "write a blank record"))...), nil
	}
	if o := f.installObstacle(); o.Exists() {
		return Plan{}, errors.New(o.Reason)
	}
	var steps []Step
	if slices.Contains(q.Left, f.Self.Name) {
		steps = append(steps, change(ClearTombstone, q, record.Member{Name: f.Self.Name}, "clear the tombstone of"))
	}
	_, isCopy := f.twin()
	if m, listed := q.Member(rec.Launch.MemberID); listed && f.Self.Disk == Intact && !isCopy {
		if err := f.canSpare(q, m.ID); err != nil {
			return Plan{}, err
		}
		steps = append(steps, removal(q, m)...)
	}
	rec.Left, rec.SplitBrain, rec.Rejoins = false, false, 0
	if f.Self.Disk == Lost {
		// A copy stays the source of last resort until it has been replaced.
		rec.Condemned = f.Self.Damage
	} else if rec.Launched() {
		rec.Condemned = record.Damage{Reason: "it was given up by 'etcdboot reclone'"}
	}
	steps = append(steps, stopIfRunning(f)...)
	return act(Replace, RuleRequest, why, append(steps, save(rec, "give up this disk's data"))...), nil
}

// CanRecover says why the operator's recovery cannot begin, or nil.
func CanRecover(f Facts, source record.Source, lost []string) error {
	if f.Self.Disk == Unavailable || f.Self.Disk == Foreign || f.Self.Record.Left {
		return errors.New("this member has left, or its disk is not usable; run it on another member")
	}
	for _, name := range lost {
		r, answers := f.report(name)
		switch {
		case answers && r.Disk == Intact:
			return fmt.Errorf("%s is not lost: its agent answers, and its disk is intact", name)
		case !answers && !slices.Contains(Assess(f, nil).Missing, name):
			return fmt.Errorf("--lost names %q, which is not a member", name)
		}
	}
	a := Assess(f, lost)
	best := source == record.Source{}
	switch live := f.liveQuorums(); {
	case best && len(live) > 0:
		return fmt.Errorf("cluster %s has quorum, so there is nothing to recover; to take it back on purpose, name a --snapshot", live[0].ClusterID)
	case len(a.Missing) > 0:
		var silent []string
		for _, name := range a.Missing {
			silent = append(silent, f.silence(name))
		}
		return fmt.Errorf("%s, and may hold later data; bring them back, or add --lost %s if they are gone for good",
			strings.Join(silent, "; "), strings.Join(a.Missing, ","))
	case best && len(a.Survivors) == 0 && f.Store.Trace == Unknown:
		return fmt.Errorf("no member holds data, and the backup store cannot be read: %s", f.Store.Detail)
	case best && len(a.Survivors) == 0 && f.Store.Snapshots == 0:
		return errors.New("neither data nor a snapshot survives; name a --snapshot file, or start over with --empty")
	case f.Store.Trace == Unknown && !a.latest.Record.Launched():
		return fmt.Errorf("only the backup store knows which revisions were handed out, and it cannot be read: %s; "+
			"make it reachable, or take 'backup' out of the configuration if it is gone for good", f.Store.Detail)
	}
	if o := f.installObstacle(); o.Exists() {
		return errors.New(o.Reason)
	}
	return nil
}

func recoverOnRequest(f Facts) (Plan, error) {
	req := f.Request
	plan := act(Recover, RuleRequest, "the operator ordered a recovery from "+sourceText(req.Source, false))
	if req.Source == (record.Source{}) {
		plan.Reason = "the operator ordered a recovery from the best that survives"
	}
	// The order carries the request's token, so a request that outlives a kill is not ordered twice.
	if slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.Order.Token == req.Token || r.Record.Launch.Token == req.Token }) {
		return plan, nil
	}
	if err := CanRecover(f, req.Source, req.Lost); err != nil {
		return Plan{}, err
	}
	plan.Steps = promise(f, Assess(f, req.Lost).order(f, req.Token, req.Source, true))
	return plan, nil
}
