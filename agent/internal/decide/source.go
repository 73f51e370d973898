package decide

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Recovery is the plan of a recovery. The prompt shows it, and the proposal is made from it.
type Recovery struct {
	record.Shown
	// Source is zero if the latest of the Holders is used, or else the Fallback.
	Source record.Source
	// Survivors are the Holders that are known to have been voters.
	Survivors []string
	// Branches are other clusters that the operator could have meant, and Doubts what else speaks against the source.
	Branches []StoredCluster
	Doubts   []string
}

// plan is the best that survives of the cluster's own history.
func (a Assessment) plan(f Facts) Recovery {
	h := a.history
	r := Recovery{Survivors: a.Survivors, Branches: h.branches}
	r.ClusterID, r.Quorum, r.Lossless = a.latest.Record.Launch.ClusterID, len(f.liveQuorums()) > 0, a.Lossless
	var pending record.RecoveryProposal
	for _, report := range a.present {
		if o := report.Record.Proposal; f.pending(o) && o.Outranks(pending) {
			pending, r.Pending = o, o.Token
		}
		// Even a learner may be the source, if its WAL turns out to hold its promotion.
		if report.readable() {
			r.Holders = append(r.Holders, report.Name)
		}
		if report.readable() && report.Record.Disputed {
			r.Disputed = append(r.Disputed, report.Name)
		}
	}
	if len(h.snapshots) > 0 {
		r.Fallback = record.Fallback{Name: h.snapshots[0].Name, Revision: h.snapshots[0].Revision}
	}
	if f.Store.Trace == Unknown {
		r.Doubts = append(r.Doubts, "the backup store may hold later data, and cannot be read: "+f.Store.Detail)
	}
	if h.gap != "" && !a.Lossless {
		r.Doubts = append(r.Doubts, "in the backup store, "+h.gap)
	}
	if h.elsewhere {
		r.Doubts = append(r.Doubts, fmt.Sprintf("the backup store holds only a cluster that ran on other machines, and may still run (%s)", h.own))
	}
	for _, s := range a.strangers() {
		r.Doubts = append(r.Doubts, fmt.Sprintf("the disk of %s belongs to cluster %s, not %s", s.Name, s.Record.Launch.ClusterID, h.own.ClusterID))
	}
	return r
}

// String names the source.
func (r Recovery) String() string {
	snapshot := record.ParsePoint(r.Fallback.Name).String()
	switch {
	case r.Source != record.Source{}:
		return sourceText(r.Source)
	case len(r.Survivors) == 0 && len(r.Holders) == 0:
		return snapshot
	case len(r.Survivors) == 0:
		return fmt.Sprintf("%s, or the data on %s if that proves later", snapshot, strings.Join(r.Holders, ", "))
	case r.Fallback.Name == "":
		return "the latest data on " + strings.Join(r.Holders, ", ")
	}
	return fmt.Sprintf("the latest data on %s, or %s if that proves later", strings.Join(r.Holders, ", "), snapshot)
}

// Dispute says why the survivors' data must not be copied to every member without the operator's word.
func (r Recovery) Dispute() Obstacle {
	if len(r.Disputed) == 0 {
		return Obstacle{}
	}
	return Obstacle{
		Reason: "the data on " + strings.Join(r.Disputed, ", ") + " was found to differ from another member's, and may be damaged",
		Next:   "bring the other members back, restore a snapshot with 'etcdboot recover --snapshot NAME', or use that data all the same with 'etcdboot recover --disputed'",
	}
}

func sourceText(s record.Source) string {
	switch {
	case s.Empty:
		return "nothing: the cluster starts empty"
	case s.File != "":
		return cmp.Or(s.Origin, "the file "+s.File)
	}
	return record.ParsePoint(s.Snapshot).String()
}

func listClusters(clusters []StoredCluster) string {
	var all []string
	for _, c := range clusters {
		all = append(all, c.String())
	}
	return strings.Join(all, "; and ")
}

// lacksSource says why nothing can be recovered unless the operator names it.
func (a Assessment) lacksSource(f Facts) Obstacle {
	const name = "'etcdboot snapshot list' shows them; choose one with 'etcdboot recover --snapshot NAME'"
	h := a.history
	if s, ok := find(a.strangers(), Report.readable); ok {
		return Obstacle{
			Reason: fmt.Sprintf("%s holds the data of cluster %s, and %s was a member of cluster %s", s.Name, s.Record.Launch.ClusterID, a.latest.Name, a.latest.Record.Launch.ClusterID),
			Next:   "shut down the machine whose data is not wanted, and name it in 'etcdboot recover --lost NAME'",
		}
	}
	switch {
	case len(a.Survivors) > 0:
		return Obstacle{}
	case f.Store.Trace == Unknown:
		return Obstacle{Reason: "no member holds data, and the backup store cannot be read: " + f.Store.Detail, Next: "make the store reachable; 'etcdboot snapshot list' tries it"}
	case len(h.branches) > 0:
		return Obstacle{Reason: "no member holds data, and the backup store holds more than one history: " + listClusters(append([]StoredCluster{h.own}, h.branches...)), Next: name}
	case len(h.snapshots) == 0 && f.Store.Snapshots > 0:
		return Obstacle{Reason: fmt.Sprintf("no member holds data, and no snapshot in the backup store is known to hold that of cluster %s", h.own.ClusterID), Next: name}
	case len(h.snapshots) == 0:
		return Obstacle{Reason: "neither data nor a snapshot survives", Next: "attach an old disk, run 'etcdboot recover --snapshot FILE', or start over with 'etcdboot recover --empty'"}
	}
	return Obstacle{}
}

// recoverIfGone proposes a recovery if quorum is gone for good and the policy allows one.
func recoverIfGone(f Facts) (Plan, bool) {
	a := Assess(f, nil)
	why, gone := a.goneForGood(f)
	if !gone {
		return Plan{}, false
	}
	proposer := a.present[0].Name
	for _, r := range a.present {
		// It may be building a seed this moment, which another member's proposal would stop again.
		if r.Record.Proposal.Proposer == r.Name && f.pending(r.Record.Proposal) {
			proposer = r.Name
		}
	}
	if len(a.Survivors) > 0 {
		proposer = a.Survivors[0]
	}
	return a.recoverUnasked(f, "quorum is gone for good: "+why, proposer), true
}

// recoverUnasked orders a recovery that needs no operator, or says what the operator must decide.
func (a Assessment) recoverUnasked(f Facts, why, proposer string) Plan {
	const ask = "run 'etcdboot recover', which shows its source and asks first"
	r := a.plan(f)
	acceptLoss := f.AutoRecover && len(r.Doubts) == 0
	if !acceptLoss {
		r.Fallback = record.Fallback{}
	}
	switch o := a.lacksSource(f); {
	case o.Exists():
		return wait(RuleQuorumGone, why+"; "+o.Reason, o.Next)
	case len(r.Branches) > 0:
		return wait(RuleQuorumGone, why+"; the backup store holds another branch of this cluster's history: "+listClusters(r.Branches), ask)
	case len(r.Disputed) > 0:
		return wait(RuleQuorumGone, why+"; "+r.Dispute().Reason, r.Dispute().Next)
	case a.Lossless:
		why += "; the survivors hold every acknowledged write"
	case !f.AutoRecover:
		return wait(RuleQuorumGone, why+"; a recovery may lose the latest writes", "attach the old disks again, or "+ask)
	case !acceptLoss && a.history.gap != "":
		// An agent remembers what it has found damaged.
		return wait(RuleQuorumGone, why+"; "+strings.Join(r.Doubts, "; "), "put back what the store has lost and restart the agents, or "+ask)
	case !acceptLoss:
		return wait(RuleQuorumGone, why+"; "+strings.Join(r.Doubts, "; "), "mend that and the agent goes on, or "+ask)
	default:
		why += "; 'recovery: auto' accepts that writes may be lost"
	}
	why += "; the source is " + r.String()
	if proposer != f.Self.Name {
		return act(Recover, RuleQuorumGone, why+"; "+proposer+" is to begin the recovery")
	}
	if o := f.installObstacle(); o.Exists() {
		return blocked(o)
	}
	o := a.proposal(f, f.Fresh)
	o.Fallback, o.AcceptLoss = r.Fallback, acceptLoss
	return act(Recover, RuleQuorumGone, why, accept(f, o)...)
}
