package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// amongStrangers decides for an intact disk whose configured peers belong to an unrelated cluster.
func amongStrangers(f Facts) (Plan, bool) {
	const next = "attach the right disk, or run 'etcdboot reclone' to set this data aside and join them"
	mine := f.Self.Record.Launch.ClusterID
	_, hasQuorum := f.QuorumOf(mine)
	other, found := find(f.Quorums, f.claimsThisSlot)
	if hasQuorum {
		other, found = f.outnumbering()
	}
	if found {
		reason := fmt.Sprintf("this disk belongs to cluster %s, but the configured members have quorum in the unrelated cluster %s", mine, other.ClusterID)
		if hasQuorum && f.Self.Serving {
			reason += "; the etcd here still serves this disk's data, so keep clients away from it"
		}
		return refuse(RuleOtherCluster, reason, next), true
	}
	// A cluster of one would serve the wrong data as soon as it starts, so the others' disks count while they elect a leader.
	if id, names, ok := f.clusterOfMostDisks(); ok {
		return wait(RuleOtherCluster, fmt.Sprintf("this disk belongs to cluster %s, but the disks of %s belong to the unrelated cluster %s", mine, strings.Join(names, ", "), id), next), true
	}
	return Plan{}, false
}

// claimsThisSlot tells the cluster that this node is configured for from a stray one.
func (f Facts) claimsThisSlot(q Quorum) bool {
	listsThis := slices.ContainsFunc(q.Members, func(m Member) bool { return m.Name == f.Self.Name || m.PeerURL == f.Self.PeerURL })
	return !f.superseded(q.ClusterID) && (listsThis || f.holdsMostSlots(q))
}

func (f Facts) holdsMostSlots(q Quorum) bool {
	held := 0
	for _, m := range q.Members {
		if slices.ContainsFunc(f.Self.Slots, func(s record.Slot) bool { return s.PeerURL == m.PeerURL }) {
			held++
		}
	}
	return held >= majority(len(f.Self.Slots))
}

// outnumbering finds the quorum that lists most configured members, if this disk's own cluster has one that does not.
func (f Facts) outnumbering() (Quorum, bool) {
	if own, ok := f.QuorumOf(f.Self.Record.Launch.ClusterID); !ok || f.holdsMostSlots(own) {
		return Quorum{}, false
	}
	return find(f.liveQuorums(), f.holdsMostSlots)
}

// quorumToEnter is the cluster that a disk which gives up its data joins, if there is no doubt which.
func (f Facts) quorumToEnter() (Quorum, bool) {
	if q, ok := f.outnumbering(); ok {
		return q, true
	}
	q, ok := f.onlyLiveQuorum()
	if _, _, stray := f.clusterOfMostDisks(); ok && stray && q.ClusterID == f.Self.Record.Launch.ClusterID {
		return Quorum{}, false
	}
	return q, ok
}

// clusterOfMostDisks finds an unrelated cluster whose intact disks most configured members hold.
func (f Facts) clusterOfMostDisks() (id record.ID, names []string, found bool) {
	holders := map[record.ID][]string{}
	for _, slot := range f.Self.Slots {
		r, answers := f.report(slot.Name)
		id := r.Record.Launch.ClusterID
		if !answers || r.Disk != Intact || id == f.Self.Record.Launch.ClusterID || f.superseded(id) {
			continue
		}
		if holders[id] = append(holders[id], slot.Name); len(holders[id]) >= majority(len(f.Self.Slots)) {
			return id, holders[id], true
		}
	}
	return 0, nil, false
}
