package decide

import (
	"cmp"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// hasten spares an etcd that has just been started its wait for a leader. Nothing depends on it: etcd's own timers still run.
func (r *Round) hasten() []Task {
	v := &r.View
	r.Memory.etcd.booted = LogEnd{}
	if _, hasQuorum := v.Quorum(); hasQuorum {
		return []Task{{Kind: Heartbeat, Routine: true}}
	}
	// Founders have the same log, so any can win; two at once would split the vote. etcd hurries a cluster of one by itself.
	founders := v.Self.Record.Members
	first := !slices.ContainsFunc(founders, func(m record.Member) bool { return m.ID < v.MemberID() })
	if r.Plan.has(StageFounder) && first && len(founders) > 1 {
		return []Task{{Kind: Campaign, Routine: true, LogEnd: LogEnd{Term: etcd.FoundingTerm}}}
	}
	if v.logEnd.Term > 0 && r.Plan.Rule == RuleIntact && len(votersOf(v.Self.Record)) > 1 {
		r.Memory.etcd.booted = v.logEnd
		return []Task{{Kind: Reelect, Routine: true, LogEnd: v.logEnd}}
	}
	return nil
}

// LogEnd is the last entry of a WAL.
type LogEnd struct {
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
}

// OtherVoters are those of the record, but for this member.
func (f Facts) OtherVoters() []record.Member {
	return slices.DeleteFunc(votersOf(f.Self.Record), func(m record.Member) bool { return m.ID == f.MemberID() })
}

// StandsBefore reports whether this member, whose log ends there, stands for election rather than another voter, whose agent has said this.
// That takes a voter that has also just been started without a quorum, so that no leader is left, and one that can vote for this log.
func StandsBefore(self record.ID, own LogEnd, other record.ID, said Message) Answer {
	switch r := said.Report; {
	case r == nil, r.Record.Launch.MemberID != other:
		return Unknown
	case r.Serving:
		return No
	case said.Booted == LogEnd{}:
		return Unknown
	case cmp.Or(cmp.Compare(own.Term, said.Booted.Term), cmp.Compare(own.Index, said.Booted.Index), cmp.Compare(other, self)) > 0:
		return Yes
	}
	return No
}
