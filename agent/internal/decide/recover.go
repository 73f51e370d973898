package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// PlanRecovery is the recovery that the operator's command would bring about, or why there is none.
func PlanRecovery(f Facts, source record.Source, lost []string) (Recovery, error) {
	a := Assess(f, lost)
	if err := a.canBegin(f, source, lost); err != nil {
		return Recovery{}, err
	}
	r := a.plan(f)
	if source == (record.Source{}) {
		if o := a.lacksSource(f); o.Exists() {
			return Recovery{}, errors.New(o.Reason + "; " + o.Next)
		}
		if len(r.Holders) > 0 {
			return r, nil
		}
		source.Snapshot = r.Fallback.Name
	}
	r.Source, r.Shown, r.Survivors = source, record.Shown{ClusterID: r.ClusterID, Quorum: r.Quorum, Pending: r.Pending}, nil
	return r, nil
}

// KinshipOf places the cluster that took a snapshot. While no member remembers its own, or the snapshot
// does not say whose it is, the operator's choice is as good as any.
func KinshipOf(f Facts, taker StoredCluster) Kinship {
	if h := Assess(f, nil).history; h.remembered && taker.ClusterID != 0 {
		return h.own.KinshipOf(taker)
	}
	return Own
}

func (a Assessment) canBegin(f Facts, source record.Source, lost []string) error {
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
	switch live := f.liveQuorums(); {
	case source == record.Source{} && len(live) > 0:
		return fmt.Errorf("cluster %s has quorum, so there is nothing to recover; to go back to an earlier state all the same, name a --snapshot or a moment with --at", live[0].ClusterID)
	case len(a.Missing) > 0:
		var silent []string
		for _, name := range a.Missing {
			silent = append(silent, f.silence(name))
		}
		return fmt.Errorf("%s, and may hold later data; bring them back, or add --lost %s if they are gone for good",
			strings.Join(silent, "; "), strings.Join(a.Missing, ","))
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
	// The proposal carries the request's token, so a request that outlives a kill is not ordered twice.
	if slices.ContainsFunc(f.reports(), func(r Report) bool {
		return r.Record.Proposal.Token == req.Token || r.Record.Launch.Token == req.Token || r.Record.Withdrawn.Token == req.Token
	}) {
		return act(Recover, RuleRequest, "the recovery that the operator asked for has begun"), nil
	}
	r, err := PlanRecovery(f, req.Source, req.Lost)
	if err != nil {
		return Plan{}, err
	}
	if shown := req.Shown; shown != nil {
		if change := r.changeSince(*shown); change != "" {
			return Plan{}, errors.New("since the plan was shown, " + change)
		}
		r.Fallback = shown.Fallback
	}
	a := Assess(f, req.Lost)
	o := a.proposal(f, req.Token)
	o.Source, o.Fallback, o.AcceptLoss = r.Source, r.Fallback, true
	// Overriding a proposal that is doing the same would only stop the cluster that it builds.
	if same, ok := find(a.present, func(r Report) bool { return f.pending(r.Record.Proposal) && a.repeats(o, r.Record.Proposal) }); ok {
		return Plan{}, fmt.Errorf("%s has begun the same recovery, which is under way; 'etcdboot status' shows how far it is", same.Record.Proposal.Proposer)
	}
	// The seed of an earlier proposal may have served, and then the old data must never run again.
	o.Revocable = r.Source != record.Source{} && !a.begun(f)
	return act(Recover, RuleRequest, "the operator asked for a recovery from "+r.String(), accept(f, o)...), nil
}

// repeats reports whether a proposal has the members and the survivors of an earlier one, and permits no more.
func (a Assessment) repeats(o, earlier record.RecoveryProposal) bool {
	overtaken := slices.ContainsFunc(a.present, func(r Report) bool { return r.Record.Proposal.Outranks(earlier) })
	permitted := a.Lossless || earlier.AcceptLoss && earlier.Fallback == o.Fallback
	return !overtaken && permitted && len(a.Survivors) > 0 && o.Source == record.Source{} && earlier.Source == o.Source &&
		slices.Equal(o.Slots, earlier.Slots) && slices.Equal(o.Holders, earlier.Holders)
}

// changeSince says how the recovery differs from the one that the operator agreed to, or "".
func (r Recovery) changeSince(shown record.Shown) string {
	switch {
	case r.ClusterID != shown.ClusterID:
		return fmt.Sprintf("the members have moved on to cluster %s", r.ClusterID)
	case r.Pending != shown.Pending && r.Pending != "":
		return "another recovery has begun"
	case r.Quorum && !shown.Quorum:
		return "the cluster has regained its quorum"
	case !slices.Equal(r.Holders, shown.Holders):
		return "other members have come to hold data"
	case len(r.Disputed) > len(shown.Disputed):
		return r.Dispute().Reason
	case shown.Lossless && !r.Lossless:
		return "it has become doubtful that the survivors hold every write"
	case r.Fallback.Revision > shown.Fallback.Revision && shown.Fallback.Name == "":
		return record.ParsePoint(r.Fallback.Name).String() + " has turned up in the backup store"
	}
	return ""
}

// RecoveryOutcome is the cluster that the recovery of this token has built, once a member in sight holds it.
// An error means that it never will, or not without the operator.
func RecoveryOutcome(f Facts, token record.Token, before record.ID) (built record.Volume, ok bool, err error) {
	for _, r := range f.reports() {
		if r.Record.Launch.Token == token {
			return r.Record, true, nil
		}
		if w := r.Record.Withdrawn; w.Token == token {
			return built, false, fmt.Errorf("the recovery has failed, and the members go back to their data: %s", w.Reason)
		}
	}
	switch own := f.Self.Record; {
	case own.Proposal.Exists() && own.Proposal.Token != token:
		return built, false, fmt.Errorf("recovery %s, which %s began, has taken this one's place; run 'etcdboot status'", own.Proposal.Token, own.Proposal.Proposer)
	case own.Proposal.Exists(), f.Self.Disk == Unavailable:
		return built, false, nil
	case own.Launch.ClusterID == before:
		return built, false, errors.New("another recovery took this one's place, and has failed; run 'etcdboot status'")
	}
	switch start := f.lineageOf(f.Self.Record.Launch.ClusterID).Start; start.Proposal {
	case "":
		return built, false, nil
	case token:
		return f.Self.Record, true, nil
	default:
		return built, false, fmt.Errorf("another recovery was carried out in this one's place, from %s; run 'etcdboot status'", start.Source)
	}
}
