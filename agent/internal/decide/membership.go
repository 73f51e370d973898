package decide

import (
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// MaxRejoins is how often in a row a member comes back after being removed.
const MaxRejoins = 3

// Membership returns the plan of the first rule that matches. docs/reference/decisions.md explains each.
func Membership(f Facts) Plan {
	switch {
	case f.Self.Disk == Unavailable:
		return NoDisk(f.Self.Damage)
	case f.External:
		return external(f)
	case f.Staged:
		// The record already names the staged member, so whatever comes next must find it in place.
		steps := append(stopIfRunning(f), setAside, activate)
		f.Staged, f.Self.Running, f.Self.Serving = false, false, false
		return Membership(f).after(steps...)
	case f.KeptDown:
		return maintained(f)
	}
	if f.Request.Command != "" {
		if plan, ok := requested(f); ok {
			return plan
		}
	}
	plan := unrequested(f)
	if f.Unrecorded && f.Self.Disk != Foreign {
		// Peers learn of a disk only once its ID is durable.
		return plan.after(save(f.Self.Record, "write the agent's state to this disk"))
	}
	return plan
}

// NoDisk is the plan of a machine that cannot read its disk, whichever member it is.
func NoDisk(why record.Damage) Plan {
	return wait(RuleNoDisk, why.Reason, "attach the data volume ('lsblk -f' shows what is attached), or mend what the reason names; the agent then goes on by itself")
}

func unrequested(f Facts) Plan {
	self := f.Self
	switch {
	case self.Disk == Foreign && self.Damage.FromImage:
		return refuse(RuleForeignState, self.Damage.Reason,
			"on a clone, run 'etcdboot reclone' to set this data aside and start blank; if this is the same machine under a new ID, keep the data by moving /var/lib/etcdboot/"+self.Record.Cluster+"/machine.json away",
			stopIfRunning(f)...)
	case self.Disk == Foreign:
		return refuse(RuleForeignState, self.Damage.Reason,
			"attach the right disk, or run 'etcdboot reclone' to set this data aside and start as a blank member", stopIfRunning(f)...)
	case self.Record.Left:
		return leftOnPurpose(f)
	}
	plan, ordered := followProposal(f)
	switch {
	case ordered:
		return plan
	case self.Disk == Intact:
		return intact(f)
	}
	plan = withoutData(f)
	return plan.after(slices.Concat(retire(f), stopInvalidated(f, plan))...)
}

func leftOnPurpose(f Facts) Plan {
	steps := stopIfRunning(f)
	if !f.Self.Record.Left {
		rec := f.Self.Record
		rec.Left = true
		steps = append(steps, save(rec, "note on this disk that the member has left"))
	}
	return refuse(RuleLeft, fmt.Sprintf("%s left the cluster on purpose", f.Self.Name),
		"take it out of the configuration, or run 'etcdboot reclone' to make it a member again", steps...)
}

// external leaves members and manifest to their owner, and only keeps the record.
func external(f Facts) Plan {
	if o := f.CannotStart; o.Exists() {
		return wait(RuleExternal, o.Reason, o.Next)
	}
	if f.Self.Disk != Intact {
		reason := "membership is external, and its owner has not started etcd on this disk yet"
		if f.Self.Disk != Blank {
			reason = "membership is external, and " + f.Self.Damage.Reason
		}
		plan := wait(RuleExternal, reason, "have kubeadm or Cluster API join this node")
		plan.Prepared = f.Self.Disk == Blank
		return plan
	}
	launch := f.Self.Record.Launch
	if q, ok := f.QuorumOf(launch.ClusterID); ok && !q.lists(launch.MemberID) {
		return refuse(RuleExternal, fmt.Sprintf("member %s was removed from the cluster, and membership is external", launch.MemberID),
			"have kubeadm or Cluster API join this node again, or set 'membership: managed'")
	}
	return act(Restart, RuleExternal, "the disk is intact; kubeadm or Cluster API runs etcd on it", learn(f)...)
}

// intact decides for a disk that can still run its member.
func intact(f Facts) Plan {
	rec := f.Self.Record
	if rec.Superseded || f.superseded(rec.Launch.ClusterID) {
		return superseded(f)
	}
	q, hasQuorum := f.QuorumOf(rec.Launch.ClusterID)
	if where, ok := f.twin(); ok {
		return refuse(RuleDuplicate, fmt.Sprintf("this disk holds a copy of member %s, which is alive at %s", rec.Launch.MemberID, where),
			"shut the other one down if the member has moved here, or run 'etcdboot reclone' to set this copy aside", stopIfRunning(f)...)
	}
	if plan, ok := amongStrangers(f); ok {
		return plan
	}
	switch {
	case hasQuorum && !q.lists(rec.Launch.MemberID):
		return removed(f, q)
	case hasQuorum && f.stalledAsLearner(q):
		return act(Restart, RuleIntact, "the new member has its data, but its etcd would sit out a time-out before it serves, so it is restarted", stopEtcd, startEtcd)
	case hasQuorum:
		changes := slices.Concat(tendSelf(f, q), tendLearners(f, q))
		if len(changes) == 0 {
			changes = shrink(f, q)
		}
		return restart(f, append(learn(f), changes...))
	}
	if news := learn(f); len(news) > 0 {
		// No recovery rests on a record that is known to be out of date.
		return restart(f, news)
	}
	plan, gone := recoverIfGone(f)
	if gone && plan.Action == Recover {
		return plan
	}
	running := restart(f, nil)
	if gone {
		// A wait never keeps an intact member from running.
		return plan.after(running.Steps...)
	}
	return running
}

// stalledAsLearner never holds for a voter, whose restart could cost the quorum.
func (f Facts) stalledAsLearner(q Quorum) bool {
	me, _ := q.Member(f.Self.Record.Launch.MemberID)
	return f.Stalled && me.Learner && !me.Answers && !f.CannotStart.Exists()
}

// twin finds the original, if this disk's member ID runs at another address too.
func (f Facts) twin() (peerURL string, found bool) {
	launch := f.Self.Record.Launch
	q, hasQuorum := f.QuorumOf(launch.ClusterID)
	me, listed := q.Member(launch.MemberID)
	elsewhere := listed && me.PeerURL != f.Self.PeerURL
	for _, p := range f.Peers {
		if r := p.Agent; r != nil && r.Disk == Intact && r.Record.Launch.MemberID == launch.MemberID {
			if elsewhere && me.PeerURL == r.PeerURL || !hasQuorum && !f.Self.Running && (r.Running || f.Unrecorded) {
				return r.PeerURL, true
			}
		}
	}
	return me.PeerURL, elsewhere && me.Answers && !f.Self.Running
}

func restart(f Facts, upkeep []Step) Plan {
	launch := f.Self.Record.Launch
	reason := fmt.Sprintf("the disk is intact: it holds member %s of cluster %s", launch.MemberID, launch.ClusterID)
	return act(Restart, RuleIntact, reason, upkeep...).afterStarting(f)
}

// afterStarting runs etcd before the plan's other steps, which may fail or be slow.
func (p Plan) afterStarting(f Facts) Plan {
	switch {
	case f.Self.Running:
		return p
	case f.CannotStart.Exists():
		return blocked(f.CannotStart)
	}
	return p.after(startEtcd)
}

func removed(f Facts, q Quorum) Plan {
	rec := f.Self.Record
	reason := fmt.Sprintf("cluster %s no longer lists this disk's member %s", q.ClusterID, rec.Launch.MemberID)
	if rec.Rejoins >= MaxRejoins && !slices.Contains(q.Left, f.Self.Name) {
		return refuse(RuleRemovedOften, fmt.Sprintf("%s, and it has rejoined %d times in a row: something else keeps removing it", reason, rec.Rejoins),
			"find and stop the other controller (kubeadm, Cluster API, etcd-manager), then run 'etcdboot reclone'", stopIfRunning(f)...)
	}
	steps := stopIfRunning(f)
	f.Self.Running = false
	return enter(f, q, Rejoin, RuleRemoved, reason).after(steps...)
}

// superseded handles data from before a recovery. It must never be served again.
func superseded(f Facts) Plan {
	rec := f.Self.Record
	old := rec.Launch.ClusterID
	_, oldHasQuorum := f.QuorumOf(old)
	// Those that stop first take the quorum with them, so they tell the rest.
	toldSo := slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.SplitBrain && r.Record.Launch.ClusterID == old })
	split := rec.SplitBrain || (!rec.Superseded && !rec.Proposal.Exists() && (oldHasQuorum || toldSo))

	var steps []Step
	if !rec.Superseded {
		rec.Superseded, rec.SplitBrain = true, split
		f.Self.Record = rec
		steps = append(steps, save(rec, "note that a recovery has replaced this disk's cluster"))
	}
	steps = append(steps, stopIfRunning(f)...)
	f.Self.Running = false

	reason := fmt.Sprintf("this disk's cluster %s has been replaced by one recovered from it", old)
	if split {
		return refuse(RuleSplitBrain, "split brain: "+reason+", yet it still had quorum and may hold writes that the new one lacks",
			"copy what you need from this data directory, as docs/operate/runbooks.md shows, then run 'etcdboot reclone' to join the new cluster", steps...)
	}
	if q, ok := f.onlyLiveQuorum(); ok {
		return enter(f, q, Rejoin, RuleSuperseded, reason).after(steps...)
	}
	if plan, gone := recoverIfGone(f); gone {
		return plan.after(steps...)
	}
	return wait(RuleSuperseded, reason+", which shows no quorum yet", "run 'etcdboot status' to see the new cluster's members; if they are gone for good, run 'etcdboot recover'", steps...)
}

// superseded reports whether anyone in sight knows of a cluster recovered from this one.
func (f Facts) superseded(clusterID record.ID) bool {
	return slices.ContainsFunc(f.reports(), func(r Report) bool {
		return slices.Contains(r.Record.Lineage.Ancestors, clusterID) || (r.Record.Superseded && r.Record.Launch.ClusterID == clusterID)
	})
}

// liveQuorums leaves out clusters that have been recovered from, or that this member promised to abandon.
func (f Facts) liveQuorums() []Quorum {
	return slices.DeleteFunc(slices.Clone(f.Quorums), func(q Quorum) bool {
		return f.superseded(q.ClusterID) || slices.Contains(f.Self.Record.Proposal.Lineage.Ancestors, q.ClusterID)
	})
}

// onlyLiveQuorum is the cluster to enter, if there is no doubt which.
func (f Facts) onlyLiveQuorum() (Quorum, bool) {
	live := f.liveQuorums()
	if len(live) > 1 {
		live = slices.DeleteFunc(live, func(q Quorum) bool { return !f.claimsThisSlot(q) })
	}
	if len(live) != 1 {
		return Quorum{}, false
	}
	return live[0], true
}

// withoutData decides for a blank or lost disk.
func withoutData(f Facts) Plan {
	if plan, ok := launchFounder(f); ok {
		return plan
	}
	state := "the disk is blank"
	if f.Self.Disk == Lost {
		state = "the disk is lost (" + f.Self.Damage.Reason + ")"
	}
	if q, ok := f.quorumToEnter(); ok {
		return enter(f, q, Join, RuleNotListed, state)
	}
	if live := f.liveQuorums(); len(live) > 1 {
		return refuse(RuleOtherCluster,
			fmt.Sprintf("%s, and the configured members have quorum in unrelated clusters, %s and %s", state, live[0].ClusterID, live[1].ClusterID),
			"run 'etcdboot status', and stop the members of the wrong cluster")
	}
	if plan, ok := traced(f); ok {
		return plan
	}
	if plan, gone := recoverIfGone(f); gone {
		return plan
	}
	return found(f, state)
}

// retire keeps data that must not vote from running, now and after a reboot. An etcd that
// still serves from deleted files may hold the only copy, and runs until it is replaced.
func retire(f Facts) []Step {
	self := f.Self
	if self.Serving && !self.Damage.Readable {
		return nil
	}
	return stopIfRunning(f)
}

func stopIfRunning(f Facts) []Step {
	if f.Self.Running {
		return []Step{stopEtcd}
	}
	return nil
}
