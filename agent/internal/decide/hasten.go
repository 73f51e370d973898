package decide

import (
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// hasten spares an etcd that has just been started its wait for a leader. Nothing depends on it: etcd's own timers still run.
func (r *Round) hasten() []Task {
	v := &r.View
	if _, hasQuorum := v.Quorum(); hasQuorum {
		return []Task{{Kind: Heartbeat, Routine: true}}
	}
	// Founders have the same log, so any can win; two at once would split the vote. etcd hurries a cluster of one by itself.
	founders := v.Self.Record.Members
	first := !slices.ContainsFunc(founders, func(m record.Member) bool { return m.ID < v.MemberID() })
	if r.Plan.has(StageFounder) && first && len(founders) > 1 {
		return []Task{{Kind: Campaign, Routine: true}}
	}
	return nil
}
