package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// proposal draws up a recovery among the members present. Like a bootstrap proposal it must be
// unanimous, so two seeds can be built only if someone was wrongly declared lost.
func (a Assessment) proposal(f Facts, token record.Token) record.RecoveryProposal {
	o := record.RecoveryProposal{Token: token, Proposer: f.Self.Name, Lineage: a.history.successor(f.Store), Left: f.leftNames()}
	for _, r := range a.present {
		o.Slots = append(o.Slots, record.Slot{Name: r.Name, PeerURL: r.PeerURL, Disk: r.Record.Disk})
		o.Sequence = max(o.Sequence, r.Record.Proposal.Sequence+1, r.Record.Withdrawn.Sequence+1)
		// Even a learner may be the seed, if its WAL turns out to hold its promotion.
		if r.readable() {
			o.Holders = append(o.Holders, r.Record.Disk)
		}
		if held := r.Record.Proposal; !f.spent(held) {
			// One of these may have become the seed of the proposal that this one replaces.
			o.Holders = append(o.Holders, held.Holders...)
		}
	}
	slices.Sort(o.Holders)
	o.Holders = slices.Compact(o.Holders)
	for _, r := range f.reports() {
		if r.Disk != Foreign {
			o.Lineage = o.Lineage.Merge(successor(r.Record))
		}
	}
	for _, q := range f.Quorums {
		o.Lineage = o.Lineage.Merge(record.Lineage{Ancestors: []record.ID{q.ClusterID}})
	}
	return o
}

// leftNames are those with a tombstone on their disk, or in a cluster that has quorum.
func (f Facts) leftNames() (names []string) {
	for _, q := range f.liveQuorums() {
		names = append(names, q.Left...)
	}
	for _, r := range f.reports() {
		if r.Record.Left {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// successor is a lineage later than every cluster that a record tells of, even those that only
// a member declared lost may have launched.
func successor(rec record.Volume) record.Lineage {
	next := rec.Lineage.Next(rec.Launch.ClusterID).Merge(rec.Proposal.Lineage.Next(rec.Joining.ClusterID))
	if c, ok := rec.Bootstrap(); ok && !rec.Launched() {
		next = next.Merge(record.Lineage{Ancestors: []record.ID{c.ClusterID()}})
	}
	return next
}

// accept stops etcd first, so that a stored order means a WAL that no longer moves.
func accept(f Facts, o record.RecoveryProposal) []Step {
	rec := f.Self.Record
	rec.Proposal, rec.Joining = o, record.Joining{}
	return append(stopIfRunning(f), save(rec, "keep etcd stopped for recovery "+string(o.Token)))
}

// spent reports whether the proposal's cluster, or a later one, has been built.
func (f Facts) spent(o record.RecoveryProposal) bool {
	return slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.Lineage.Generation >= o.Lineage.Generation })
}

// pending reports whether a proposal has been neither carried out nor withdrawn.
func (f Facts) pending(o record.RecoveryProposal) bool {
	return o.Exists() && !f.spent(o) && !slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.Withdrawn.Token == o.Token })
}

// followProposal takes part in a recovery that names this disk.
func followProposal(f Facts) (Plan, bool) {
	held := f.Self.Record.Proposal
	best := held
	for _, r := range f.reports() {
		if o := r.Record.Proposal; o.Names(f.Self.Record.Disk) && o.Outranks(best) && o.Outranks(f.Self.Record.Withdrawn.Proposal()) && f.pending(o) {
			best = o
		}
	}
	if !best.Exists() {
		return Plan{}, false
	}
	why := best.Proposer + " has begun a recovery"
	if best.Token != held.Token {
		return act(Recover, RuleRecovering, why, accept(f, best)...), true
	}
	if r, ok := find(f.reports(), func(r Report) bool { return r.Record.Withdrawn.Token == held.Token }); ok {
		return withdraw(f, r.Record.Withdrawn), true
	}
	// A quorum alone may be that of an earlier proposal. A promise drops the intent to join, so one on record was made once this proposal was spent.
	if _, entering := f.QuorumOf(f.Self.Record.Joining.ClusterID); f.spent(held) || f.Self.Record.Superseded && entering {
		if f.Self.Disk == Intact {
			return superseded(f), true
		}
		return Plan{}, false
	}
	return awaitSeed(f, held, why).after(stopIfRunning(f)...), true
}

func awaitSeed(f Facts, o record.RecoveryProposal, why string) Plan {
	var present []Report
	var pending []string
	for _, slot := range o.Slots {
		r, ok := f.report(slot.Name)
		switch {
		case !ok || r.Disk == Unavailable:
			pending = append(pending, f.silence(slot.Name))
		case r.Record.Disk != slot.Disk || r.Disk == Foreign || r.Record.Left || r.Record.Proposal.Outranks(o):
			if plan, gone := recoverIfGone(f); gone {
				return plan
			}
			pending = append(pending, slot.Name+" no longer has the disk that it had when the recovery began")
		case r.Record.Proposal.Token != o.Token || r.Running:
			pending = append(pending, slot.Name+" has yet to stop etcd")
		case r.readable() && !r.Position.Known && o.Source == (record.Source{}):
			// All must rank the survivors alike, or two of them would each build a seed.
			pending = append(pending, slot.Name+" has yet to report how recent its data is")
		default:
			present = append(present, r)
		}
	}
	if len(pending) > 0 {
		return wait(RuleRecovering, why+", and every member must be ready for it: "+strings.Join(pending, "; "),
			"bring those members back, or run 'etcdboot recover --lost NAME' to go on without them")
	}
	return buildSeed(f, o, present, why)
}

// withdraw takes back a promise whose seed will never be built. The ordinary rules then start etcd on the old data.
func withdraw(f Facts, w record.Withdrawal) Plan {
	rec := f.Self.Record
	rec.Proposal, rec.Withdrawn = record.RecoveryProposal{}, w
	return act(Recover, RuleRecovering, fmt.Sprintf("recovery %s has failed, and the members go back to their data: %s", w.Token, w.Reason),
		append(stopIfRunning(f), save(rec, "let etcd run again after the failed recovery "+string(w.Token)))...)
}
