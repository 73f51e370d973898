package decide

import (
	"cmp"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// history is the backup store as the cluster that is to be recovered sees it.
type history struct {
	// own is that cluster. It is zero if neither a member nor the store knows of one.
	own StoredCluster
	// remembered is true if a member's record names it; elsewhere, if it is only known to have run on other machines.
	remembered, elsewhere bool
	// snapshots hold earlier states of its data, latest first. The first includes its changes.
	snapshots []Snapshot
	// gap names the later changes that the first of those does not lead to.
	gap string
	// branches are the other clusters that could as well be meant. Only the operator can choose.
	branches []StoredCluster
}

func (a Assessment) readHistory(f Facts) history {
	var h history
	if h.remembered = a.latest.Record.Launched(); h.remembered {
		h.own = a.rememberedCluster(f.Store)
		for _, c := range f.Store.Clusters {
			if h.own.KinshipOf(c) == Branch && !h.own.replaces(c.ClusterID) {
				h.branches = append(h.branches, c)
			}
		}
	} else if len(f.Store.Clusters) > 0 {
		h = historyOfBlankDisks(f)
	}
	h.snapshots, h.gap = f.Store.snapshotsOf(h.own)
	return h
}

// rememberedCluster is the latest that a record names, or one that the members were about to join.
func (a Assessment) rememberedCluster(s Store) StoredCluster {
	own := s.ClusterOf(a.latest.Record)
	for _, c := range s.Clusters {
		expected := func(r Report) bool {
			return r.Record.Joining.ClusterID == c.ClusterID || r.Record.Proposal.Exists() && r.Record.Proposal.Token == c.Lineage.Start.Proposal
		}
		if c.Lineage.Generation > own.Lineage.Generation && slices.ContainsFunc(a.present, expected) {
			own = c
		}
	}
	return own
}

// historyOfBlankDisks has only addresses to tell this cluster from a drill, or from another of its name.
func historyOfBlankDisks(f Facts) (h history) {
	var here []string
	for _, slot := range f.Self.Slots {
		here = append(here, slot.PeerURL)
	}
	candidates := slices.DeleteFunc(slices.Clone(f.Store.Clusters), func(c StoredCluster) bool { return !sharesAddress(c.PeerURLs, here) })
	ranHere := len(candidates) > 0
	if !ranHere {
		candidates = f.Store.Clusters
	}
	h.own = slices.MaxFunc(candidates, func(x, y StoredCluster) int { return cmp.Compare(x.Lineage.Generation, y.Lineage.Generation) })
	h.elsewhere = !ranHere && len(h.own.PeerURLs) > 0
	for _, c := range f.Store.Clusters {
		var rival bool
		switch h.own.KinshipOf(c) {
		case Branch:
			rival = !h.own.replaces(c.ClusterID)
		case Unrelated:
			rival = !ranHere || sharesAddress(c.PeerURLs, here)
		case Own:
			// Restored onto other machines, a cluster may be a copy of one that goes on.
			copied := h.elsewhere && len(c.PeerURLs) > 0 && !sharesAddress(c.PeerURLs, h.own.PeerURLs)
			rival = c.ClusterID != h.own.ClusterID && (copied || c.outlived(h.own))
		}
		if rival {
			h.branches = append(h.branches, c)
		}
	}
	return h
}

func sharesAddress(a, b []string) bool {
	return slices.ContainsFunc(a, func(url string) bool { return slices.Contains(b, url) })
}

// outlived reports whether a cluster took a snapshot after its successor had. A wrong clock can only make this a question.
func (c StoredCluster) outlived(successor StoredCluster) bool {
	n := len(successor.Snapshots)
	return n > 0 && len(c.Snapshots) > 0 && c.Snapshots[0].Taken.After(successor.Snapshots[n-1].Taken)
}

// snapshotsOf follows a cluster's data back through its recoveries. What a source wrote after it was copied is no part of that.
func (s Store) snapshotsOf(c StoredCluster) (all []Snapshot, gap string) {
	for until := int64(Latest); ; {
		if len(all) == 0 {
			gap = cmp.Or(gap, c.gapUntil(until))
		}
		for _, snapshot := range c.Snapshots {
			// Only the first is ever used: one that proves damaged is left out of the store.
			if snapshot.Revision <= until && len(all) == 0 {
				all = append(all, c.extend(snapshot, until))
			} else if snapshot.Revision <= until {
				all = append(all, snapshot)
			}
		}
		if c.Lineage.Generation == 0 {
			// A cluster that the agent never recovered may have been taken over from another tool.
			return append(all, s.Foreign...), gap
		}
		source, stored := s.cluster(c.Lineage.Start.ClusterID)
		if !stored || source.Lineage.Generation >= c.Lineage.Generation {
			return all, gap
		}
		c, until = source, c.Lineage.Start.Revision
	}
}

// successor is a lineage that replaces this history, and whose revisions lie above all that the store knows of.
func (h history) successor(s Store) record.Lineage {
	next := record.Lineage{Generation: 1}
	for _, c := range s.Clusters {
		later := c.Lineage.Next(c.ClusterID)
		switch kinship := h.own.KinshipOf(c); {
		case kinship == Unrelated || h.elsewhere:
			later.Ancestors, later.Branches = nil, nil
		case kinship == Branch:
			later.Branches = []record.ID{c.ClusterID}
		case c.ClusterID != h.own.ClusterID:
			later.Branches = nil
		}
		next = next.Merge(later)
	}
	return next
}

// strangers are the members present whose disks belong to a cluster that this one has not replaced.
func (a Assessment) strangers() []Report {
	return slices.DeleteFunc(slices.Clone(a.present), func(r Report) bool {
		return !r.Record.Launched() || a.history.own.replaces(r.Record.Launch.ClusterID)
	})
}
