package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// found agrees on a bootstrap proposal when every member is blank. The first member by name proposes
// one and the others copy it. Storing a later bootstrap proposal is a disk's promise not to launch an earlier one.
func found(f Facts, state string) Plan {
	if plan, vetoed := veto(f, state); vetoed {
		return plan
	}
	if o := cmp.Or(f.installObstacle(), f.sizeDiffers(), f.foundersMissing()); o.Exists() {
		return blocked(o)
	}
	slots, missing := f.blankSlots()
	if len(missing) > 0 {
		plan := wait(RuleNoQuorum,
			fmt.Sprintf("%s and no cluster has quorum; a new one is started only once every member confirms that it never had one: %s", state, strings.Join(missing, "; ")),
			"start etcdboot on those members; where it runs, read 'etcdboot plan' there, and check that its port is open between them")
		plan.Prepared = f.Store.Trace == No
		return plan
	}
	if o := f.foundersDiffer(slots); o.Exists() {
		return blocked(o)
	}
	if f.Store.Trace != No {
		return wait(RuleNoQuorum, "every member is blank, but the backup store cannot say whether there was a cluster: "+f.Store.Detail,
			"make the store reachable; 'etcdboot snapshot list' tries it")
	}

	plan := act(Found, RuleAllBlank, "every member confirms that it never had a cluster, and there is no other sign of one")
	plan.Prepared = true
	rec := f.Self.Record
	proposer, _ := f.report(slots[0].Name)
	proposal, proposed := proposer.Record.Bootstrap()
	proposed = proposed && slices.Equal(proposal.Slots, slots) && !f.abandoned(proposal)
	switch {
	case !proposed && proposer.Name == f.Self.Name:
		proposal = record.BootstrapProposal{Token: f.Fresh, Slots: slots}
	case !proposed || holds(rec, proposal.Token):
		// The others have yet to store it; launchFounder goes on from there.
		return plan
	}
	rec.Bootstraps = append(slices.Clone(rec.Bootstraps), proposal)
	plan.Steps = []Step{save(rec, "agree to start a new cluster with the configured members")}
	return plan
}

// veto finds any trace of an earlier cluster.
func veto(f Facts, state string) (Plan, bool) {
	const next = "bring the other members back; if they are gone for good, 'etcdboot recover' shows what can be saved"
	trace := func(format string, what string) (Plan, bool) {
		return wait(RuleNoQuorum, state+" and no cluster has quorum, but there was one: "+fmt.Sprintf(format, what), next), true
	}
	if f.Self.Disk != Blank {
		return trace("this machine was a member of cluster %s", f.Self.Record.Launch.ClusterID.String())
	}
	for _, r := range f.reports() {
		if r.Record.Launched() || r.Record.Proposal.Exists() || r.Disk == Foreign {
			return trace("%s has had one", r.Name)
		}
		if r.Record.Joining != (record.Joining{}) {
			return trace("%s had begun to join one", r.Name)
		}
	}
	if len(f.EtcdSeen) > 0 {
		return trace("an etcd answers at %s", f.EtcdSeen[0])
	}
	if f.Store.Trace == Yes {
		return trace("the backup store holds %s", f.Store.Detail)
	}
	if slots, missing := f.blankSlots(); len(missing) == 0 {
		for _, r := range f.reports() {
			if c, ok := r.Record.Bootstrap(); ok && !voidable(c, slots) {
				return trace("%s had agreed to start one with members whose disks have gone since, and they may have started it", r.Name)
			}
		}
	}
	return Plan{}, false
}

// voidable reports whether the bootstrap proposal's disks that are still here, none of which has
// launched it, meet every quorum: then it can never have held a write.
func voidable(c record.BootstrapProposal, present []record.Slot) bool {
	kept := 0
	for _, slot := range present {
		if c.Names(slot.Disk) {
			kept++
		}
	}
	return kept > len(c.Slots)-majority(len(c.Slots))
}

// blankSlots returns the configured members with their disks, or what is missing for that.
func (f Facts) blankSlots() (slots []record.Slot, missing []string) {
	for _, slot := range f.Self.Slots {
		r, ok := f.report(slot.Name)
		switch {
		case !ok:
			missing = append(missing, f.silence(slot.Name))
		case r.Disk != Blank:
			missing = append(missing, fmt.Sprintf("the disk of %s is %s", slot.Name, r.Disk))
		case !slices.Equal(r.Slots, f.Self.Slots):
			missing = append(missing, slot.Name+" is configured with other members")
		default:
			slot.Disk = r.Record.Disk
			slots = append(slots, slot)
		}
	}
	return slots, missing
}

func (f Facts) silence(name string) string {
	if p, ok := find(f.Peers, func(p Peer) bool { return p.Name == name }); ok && p.Silence != "" {
		return fmt.Sprintf("%s is silent (%s)", name, p.Silence)
	}
	return name + " is silent"
}

// abandoned reports whether some disk has stored the bootstrap proposal and then moved on.
func (f Facts) abandoned(c record.BootstrapProposal) bool {
	return slices.ContainsFunc(f.reports(), func(r Report) bool { return stored(r.Record, c.Token) && !holds(r.Record, c.Token) })
}

func holds(rec record.Volume, token record.Token) bool {
	c, ok := rec.Bootstrap()
	return ok && c.Token == token
}

func stored(rec record.Volume, token record.Token) bool {
	return slices.ContainsFunc(rec.Bootstraps, func(c record.BootstrapProposal) bool { return c.Token == token })
}

// launchFounder starts a founder once all are known to have stored its bootstrap proposal.
func launchFounder(f Facts) (Plan, bool) {
	rec := f.Self.Record
	if f.Self.Disk != Blank || rec.Proposal.Exists() {
		return Plan{}, false
	}
	for i, c := range slices.Backward(rec.Bootstraps) {
		proof, proved := f.agreed(c, rec.Bootstraps[i+1:])
		if !proved || !f.slotIsOpen(c) {
			continue
		}
		o := f.installObstacle()
		if _, live := f.QuorumOf(c.ClusterID()); !live {
			// A cluster that has quorum is held against its own version instead.
			o = cmp.Or(o, f.foundersDiffer(c.Slots))
		}
		if o.Exists() {
			return blocked(o), true
		}
		next := withoutMember(rec)
		next.Bootstraps = rec.Bootstraps
		next.Launch = record.Launch{ClusterID: c.ClusterID(), MemberID: c.MemberID(f.Self.Name), Token: c.Token}
		next.Members = c.Members()
		stage := Step{Effect: StageFounder, Record: next, Text: "write the first WAL of member " + next.Launch.MemberID.String()}
		return act(Found, RuleAllBlank, "no member ever had a cluster, and "+proof, launch(f, stage)...), true
	}
	return Plan{}, false
}

// agreed reports whether every founder is known to have stored the bootstrap proposal, and no later one can complete.
func (f Facts) agreed(c record.BootstrapProposal, later []record.BootstrapProposal) (proof string, ok bool) {
	for _, r := range f.reports() {
		// A disk that launched c and never stored a later bootstrap proposal keeps that one from ever being unanimous.
		blocks := func(l record.BootstrapProposal) bool {
			return r.Disk == Intact && l.Names(r.Record.Disk) && !stored(r.Record, l.Token)
		}
		if r.Record.Launch.Token == c.Token && !slices.ContainsFunc(later, func(l record.BootstrapProposal) bool { return !blocks(l) }) {
			return r.Name + " has already started the new one that all agreed on", true
		}
	}
	if len(later) > 0 {
		return "", false
	}
	for _, slot := range c.Slots {
		r, ok := f.report(slot.Name)
		if !ok || r.Disk != Blank || r.Record.Disk != slot.Disk || !holds(r.Record, c.Token) {
			return "", false
		}
	}
	return "every member has agreed to start a new one", true
}

// slotIsOpen is false once the cluster has moved on without this founder.
func (f Facts) slotIsOpen(c record.BootstrapProposal) bool {
	if f.superseded(c.ClusterID()) {
		return false
	}
	if q, ok := f.QuorumOf(c.ClusterID()); ok {
		m, listed := q.Member(c.MemberID(f.Self.Name))
		return listed && m.Name == ""
	}
	return len(f.liveQuorums()) == 0
}

// foundersMissing keeps the first volumes that a listing shows from founding a cluster without the others.
func (f Facts) foundersMissing() Obstacle {
	if f.Founders == 0 || f.Founders == len(f.Self.Slots) {
		return Obstacle{}
	}
	return Obstacle{
		Reason: fmt.Sprintf("discovery.size is %d, and the volumes' tags name %d", f.Founders, len(f.Self.Slots)),
		Next:   "give each member one volume that volume.tags selects, or correct discovery.size",
	}
}
