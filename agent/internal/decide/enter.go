package decide

import (
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// enter takes this node one step towards being a new member of a cluster that has quorum:
// remove its former self, ask for a learner, then write that learner's first WAL.
func enter(f Facts, q Quorum, action Action, rule Rule, why string) Plan {
	self := f.Self
	former, listed := find(q.Members, func(m Member) bool { return f.nameOf(m.Member) == self.Name || m.PeerURL == self.PeerURL })
	if !listed && slices.Contains(q.Left, self.Name) {
		return leftOnPurpose(f)
	}
	if listed && f.aliveElsewhere(former) {
		return refuse(RuleDuplicate,
			fmt.Sprintf("%s, but member %s (%s) is alive at %s, and this agent does not run it", why, former.Label(), former.ID, former.PeerURL),
			"give this machine another member name (in 'members', and its tag or --member), or shut the other one down and this one replaces it")
	}
	if !listed && f.outnumbered(q) {
		return wait(RuleOtherCluster, fmt.Sprintf("%s, and only cluster %s has quorum, while as many peers hold the data of another", why, q.ClusterID),
			"run 'etcdboot status', and stop the members of the wrong cluster")
	}
	if f.SpecUnread {
		return blocked(Obstacle{
			Reason: why + ", and the cluster spec, which says how many members there are to be, has not been read from the backup store",
			Next:   "see the agent's warnings, and make the store readable",
		})
	}
	if o := f.unwanted(q); !listed && o.Exists() {
		return blocked(o)
	}
	if o := f.installObstacle(); o.Exists() {
		return blocked(o)
	}

	intent := record.Joining{ClusterID: q.ClusterID, PeerURL: self.PeerURL}
	unstarted := listed && former.Learner && former.Name == ""
	switch {
	case unstarted && self.Record.Joining == intent && former.ID != self.Record.Launch.MemberID:
		return act(action, rule, fmt.Sprintf("%s; cluster %s has added it as learner %s", why, q.ClusterID, former.ID), installLearner(f, q, former)...)
	case listed:
		if action == Join && !unstarted {
			action, rule = Replace, RuleListed
		}
		return removeFormer(f, q, former, action, rule, why)
	}

	if gone, ok := f.displaced(q); ok {
		return removeFormer(f, q, gone, Replace, RuleListed, why)
	}
	if other, ok := find(q.Members, func(m Member) bool { return m.Learner }); ok {
		return wait(rule, fmt.Sprintf("%s, and members join one at a time: the learner %s is ahead", why, other.Label()),
			"none needed: it is promoted once it has caught up, or removed if it stays silent", tendLearners(f, q)...)
	}
	var steps []Step
	if self.Record.Joining != intent {
		rec := self.Record
		rec.Joining = intent
		steps = append(steps, save(rec, "note that this member is about to join"))
	}
	learner := record.Member{Name: self.Name, PeerURL: self.PeerURL, Learner: true}
	steps = append(steps, change(AddLearner, q, learner, "add the learner"))
	plan := act(action, rule, fmt.Sprintf("%s; cluster %s has quorum, and no member named %s", why, q.ClusterID, self.Name), steps...)
	if down, ok := find(q.Voters(), func(m Member) bool { return !m.Answers && f.nameOf(m.Member) != "" }); ok {
		// Whether it does depends on its version and the cluster's size, so the learner is asked for all the same.
		plan.Next = fmt.Sprintf("etcd may add no member while %s is down: bring it back, or if it is gone for good run 'etcdboot leave %[1]s'", f.nameOf(down.Member))
	}
	return plan
}

// nameOf also knows a founder that never started, and so has no name in etcd.
func (f Facts) nameOf(m record.Member) string {
	for _, r := range f.reports() {
		m = named([]record.Member{m}, r.Record.Members)[0]
	}
	return m.Name
}

func removeFormer(f Facts, q Quorum, former Member, action Action, rule Rule, why string) Plan {
	why = fmt.Sprintf("%s; cluster %s has quorum and still lists %s as member %s", why, q.ClusterID, former.Label(), former.ID)
	if q.Resting == former.ID {
		return wait(rule, why+", which is stopped for maintenance",
			fmt.Sprintf("if that machine and its data will not return, run 'etcdboot maintenance end %s' to have it replaced", former.Label()))
	}
	if former.PeerURL != f.Self.PeerURL && !f.seenDead(q, former.ID) {
		return wait(rule, fmt.Sprintf("%s at %s, which most voters have not yet seen down for long enough", why, former.PeerURL),
			"none needed: it is replaced once 'replaceAfter' has passed")
	}
	if err := q.CanRemove(former.ID); err != nil {
		return wait(rule, fmt.Sprintf("%s, which cannot be removed: %v", why, err),
			"bring the other members back; if this etcd holds the only copy, run 'etcdboot snapshot save' now")
	}
	var steps []Step
	if rec := f.Self.Record; rec.Joining != (record.Joining{}) {
		// An intent vouches only for a learner that appears after the list was seen without one.
		rec.Joining = record.Joining{}
		steps = append(steps, save(rec, "forget an earlier attempt to join"))
	}
	if former.Answers {
		steps = append(steps, change(HandOver, q, former.Member, "move leadership away from"))
	}
	steps = append(steps, change(RemoveMember, q, former.Member, "remove the former member"))
	return act(action, rule, why, append(steps, stopIfRunning(f)...)...)
}

func installLearner(f Facts, q Quorum, learner Member) []Step {
	rec := withoutMember(f.Self.Record)
	rec.Launch = record.Launch{ClusterID: q.ClusterID, MemberID: learner.ID}
	rec.Lineage = f.lineageOf(q.ClusterID)
	// The agents that know the lineage may be silent just now; what this disk knows of it is kept.
	if old := f.Self.Record; old.Proposal.Exists() {
		rec.Lineage = rec.Lineage.Merge(old.Proposal.Lineage)
	} else if old.Superseded {
		rec.Lineage = rec.Lineage.Merge(old.Lineage.Next(old.Launch.ClusterID))
	}
	rec.Members = q.List()
	if old := f.Self; old.Disk == Intact && old.Record.Launch.ClusterID == q.ClusterID {
		rec.Rejoins = old.Record.Rejoins + 1
	}
	return launch(f, Step{Effect: StageLearner, Record: rec, Text: "write the first WAL of learner " + learner.ID.String()})
}

// withoutMember is a disk's record with all that concerned its former member dropped.
func withoutMember(old record.Volume) record.Volume {
	return record.Volume{Format: old.Format, Cluster: old.Cluster, Member: old.Member, Disk: old.Disk, Address: old.Address, Fingerprint: old.Fingerprint}
}

// aliveElsewhere reports whether a listed member runs, or could run, somewhere other than under this agent.
func (f Facts) aliveElsewhere(m Member) bool {
	if holder, ok := f.holder(m.ID); ok && holder.Record.Disk != f.Self.Record.Disk {
		return true
	}
	ours := f.Self.Running && f.AddressIsLocal == Yes && m.PeerURL == f.Self.PeerURL
	return m.Answers && !ours
}

// outnumbered reports whether a quorum may be that of a stray disk, while the real cluster is down.
func (f Facts) outnumbered(q Quorum) bool {
	others := 0
	for _, r := range f.reports() {
		if id := r.Record.Launch.ClusterID; r.Disk == Intact && !r.Record.Left && id != q.ClusterID && !f.superseded(id) {
			others++
		}
	}
	return others >= len(q.Voters()) && !f.claimsThisSlot(q)
}

// installObstacle is why no new member may be made on this machine now.
func (f Facts) installObstacle() Obstacle {
	switch {
	case !f.Self.lists(f.Self.Name):
		return Obstacle{Reason: f.Self.Name + " is not among the configured members", Next: "add it to 'members' in the configuration of every node", Permanent: true}
	case f.AddressIsLocal != Yes:
		return Obstacle{
			Reason: fmt.Sprintf("the address in %s does not lead to this machine", f.Self.PeerURL),
			Next:   "check the member's address against 'ip address' and DNS; the agent goes on when it appears",
		}
	case f.CannotStart.Exists():
		return f.CannotStart
	}
	return f.CannotInstall
}
