package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func majority(voters int) int { return voters/2 + 1 }

// Member finds a listed member.
func (q Quorum) Member(id record.ID) (Member, bool) {
	return find(q.Members, func(m Member) bool { return m.ID == id })
}

func (q Quorum) lists(id record.ID) bool {
	_, ok := q.Member(id)
	return ok
}

// List is the member list, in the order in which it is stored.
func (q Quorum) List() []record.Member {
	members := make([]record.Member, len(q.Members))
	for i, m := range q.Members {
		members[i] = m.Member
	}
	record.SortMembers(members)
	return members
}

// Voters are the members that are not learners.
func (q Quorum) Voters() []Member {
	return slices.DeleteFunc(slices.Clone(q.Members), func(m Member) bool { return m.Learner })
}

// CanRemove says why quorum would not survive the member's removal, or nil.
func (q Quorum) CanRemove(id record.ID) error {
	rest := slices.DeleteFunc(q.Voters(), func(m Member) bool { return m.ID == id })
	if len(rest) == 0 {
		return fmt.Errorf("it is the only voter of cluster %s", q.ClusterID)
	}
	if err := answering(rest, len(rest)); err != nil {
		return passingError{err}
	}
	return nil
}

// canSpare is CanRemove for a live member, which may be all that connects voters that have moved.
func (f Facts) canSpare(q Quorum, id record.ID) error {
	for _, v := range q.Voters() {
		if holder, ok := f.holder(v.ID); ok && v.ID != id && holder.PeerURL != v.PeerURL {
			return passingError{fmt.Errorf("the cluster has yet to learn the new address of %s", holder.Name)}
		}
	}
	return q.CanRemove(id)
}

// CanStop says why quorum would not survive the member being stopped, or nil.
func (q Quorum) CanStop(id record.ID) error {
	voters := q.Voters()
	total := len(voters)
	return answering(slices.DeleteFunc(voters, func(m Member) bool { return m.ID == id }), total)
}

func (q Quorum) canPromote(learner Member) error {
	voters := append(q.Voters(), learner)
	return answering(voters, len(voters))
}

// answering checks that a majority of so many voters answers, counting only the given ones.
func answering(counted []Member, voters int) error {
	var silent []string
	for _, m := range counted {
		if !m.Answers {
			silent = append(silent, m.Label())
		}
	}
	have := len(counted) - len(silent)
	if have >= majority(voters) {
		return nil
	}
	text := fmt.Sprintf("only %d of %d voters would answer, and quorum needs %d", have, voters, majority(voters))
	if len(silent) > 0 {
		text += " (silent: " + strings.Join(silent, ", ") + ")"
	}
	return fmt.Errorf("%s", text)
}

// seenDead reports whether a majority of the voters has seen a member dead for the grace
// period. This agent's own watch stands in for voters that have no agent.
func (f Facts) seenDead(q Quorum, id record.ID) bool {
	voters, witnesses := q.Voters(), 0
	for _, v := range voters {
		witness, ok := f.holder(v.ID)
		if !ok {
			witness = f.Self
		}
		if v.Answers && slices.Contains(witness.Dead, id) {
			witnesses++
		}
	}
	return witnesses >= majority(len(voters))
}

// tendLearners promotes a learner that is ready and removes one that was abandoned,
// so that a joiner's death blocks nobody. It makes one change at most.
func tendLearners(f Facts, q Quorum) []Step {
	for _, m := range q.Members {
		if !m.Learner {
			continue
		}
		agent, hasAgent := f.holder(m.ID)
		configured := slices.ContainsFunc(f.Self.Slots, func(s record.Slot) bool { return s.Name == m.Name })
		// raft drops the second of two changes made at once, and its caller waits in vain; so a learner's agent goes first.
		ours := m.ID == f.Self.Record.Launch.MemberID || (!hasAgent && configured)
		switch {
		case m.Answers && m.Name != "" && ours && q.canPromote(m) == nil:
			return []Step{change(Promote, q, m.Member, "promote the learner")}
		case !m.Answers && !agent.Running && f.seenDead(q, m.ID) && q.CanRemove(m.ID) == nil:
			return []Step{change(RemoveMember, q, m.Member, "remove the abandoned learner")}
		}
	}
	return nil
}

// tendSelf tells the cluster of a new address.
func tendSelf(f Facts, q Quorum) []Step {
	me, _ := q.Member(f.Self.Record.Launch.MemberID)
	if me.PeerURL == f.Self.PeerURL || f.AddressIsLocal != Yes {
		return nil
	}
	me.PeerURL = f.Self.PeerURL
	return []Step{change(UpdatePeerURL, q, me.Member, "set the peer URL "+me.PeerURL+" for")}
}

// learn keeps the record of an intact member current.
func learn(f Facts) []Step {
	old := f.Self.Record
	rec := old
	if q, ok := f.QuorumOf(rec.Launch.ClusterID); ok {
		rec.Members = named(q.List(), old.Members)
	} else if slices.ContainsFunc(f.LocalMembers, func(m record.Member) bool { return m.ID == rec.Launch.MemberID }) {
		rec.Members = named(f.LocalMembers, old.Members)
	}
	rec.Lineage = f.lineageOf(rec.Launch.ClusterID)
	if f.Settled {
		rec.Rejoins = 0
	}
	rec.Disputed = f.Hashes.disputes(rec.Launch.MemberID, old.Disputed)
	if slices.Equal(rec.Members, old.Members) && rec.Disputed == old.Disputed && rec.Lineage.Generation == old.Lineage.Generation && rec.Rejoins == old.Rejoins && (!f.External || !f.Unrecorded) {
		return nil
	}
	if rec.Disputed != old.Disputed {
		return []Step{save(rec, "record how the data compares with the others'")}
	}
	return []Step{save(rec, "record the member list")}
}

// named fills in names that etcd has yet to learn from the members themselves.
func named(members, known []record.Member) []record.Member {
	members = slices.Clone(members)
	for i, m := range members {
		if k, ok := find(known, func(k record.Member) bool { return k.ID == m.ID }); ok && m.Name == "" {
			members[i].Name = k.Name
		}
	}
	return members
}

// lineageOf is what the agents in sight know of a cluster's ancestry.
func (f Facts) lineageOf(clusterID record.ID) record.Lineage {
	var lineage record.Lineage
	for _, r := range f.reports() {
		if r.Record.Launch.ClusterID == clusterID {
			lineage = lineage.Merge(r.Record.Lineage)
		}
	}
	return lineage
}
