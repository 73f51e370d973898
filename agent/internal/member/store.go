package member

import (
	"context"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	storeTimeout = 5 * time.Second
	// storeFreshness is how long one answer serves a loop that turns many times a second.
	storeFreshness = 2 * time.Second
)

type storeMemory struct {
	facts decide.Store
	asked time.Time
	// damaged are the snapshots that were fetched, and are bad.
	damaged []string
}

// readStore asks the backup store, but only where a founding or a recovery is in question.
func (m *Member) readStore(ctx context.Context, v View) decide.Store {
	switch {
	case m.Cluster.Backup == nil:
		return decide.Store{Trace: decide.No}
	case m.StoreErr != nil:
		return decide.Store{Detail: m.StoreErr.Error()}
	case m.daemon() && !decide.NeedsStore(v.Facts):
		m.store = storeMemory{}
		return decide.Store{Detail: "it was not asked"}
	case time.Since(m.store.asked) >= storeFreshness:
		m.store.facts = listStore(ctx, m.Store)
		m.store.asked = time.Now()
	}
	return m.store.facts.Without(m.store.damaged)
}

// listStore sorts what a store holds by the cluster that wrote it.
func listStore(ctx context.Context, store *backup.Repository) decide.Store {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	trace, err := store.Trace(ctx)
	if err != nil {
		return decide.Store{Detail: err.Error()}
	} else if !trace.Found {
		return decide.Store{Trace: decide.No}
	}
	facts := decide.Store{Trace: decide.Yes, Detail: trace.What, Snapshots: len(trace.Snapshots)}
	clusterOf := func(origin backup.Origin) *decide.StoredCluster {
		i := slices.IndexFunc(facts.Clusters, func(c decide.StoredCluster) bool { return uint64(c.ClusterID) == origin.ClusterID })
		if i < 0 {
			i, facts.Clusters = len(facts.Clusters), append(facts.Clusters, StoredCluster(origin))
		}
		c := &facts.Clusters[i]
		c.Lineage = c.Lineage.Merge(lineageOf(origin))
		c.PeerURLs = slices.Compact(slices.Sorted(slices.Values(append(c.PeerURLs, origin.PeerURLs...))))
		return c
	}
	for _, origin := range trace.Markers {
		clusterOf(origin)
	}
	for _, s := range trace.Snapshots {
		if snapshot := (decide.Snapshot{Name: s.Name, Revision: s.Revision, Taken: s.Taken}); s.Foreign {
			facts.Foreign = append(facts.Foreign, snapshot)
		} else {
			c := clusterOf(s.Origin)
			c.Snapshots = append(c.Snapshots, snapshot)
		}
	}
	return facts
}

// Origin is how the backup store knows the cluster of a record.
func Origin(rec record.Volume) backup.Origin {
	origin := backup.Origin{ClusterID: uint64(rec.Launch.ClusterID), Generation: rec.Lineage.Generation, Floor: rec.Lineage.Floor, Start: rec.Lineage.Start}
	origin.Branches = rec.Lineage.Branches
	for _, id := range rec.Lineage.Ancestors {
		origin.Ancestors = append(origin.Ancestors, uint64(id))
	}
	for _, m := range rec.Members {
		origin.PeerURLs = append(origin.PeerURLs, m.PeerURL)
	}
	return origin
}

// StoredCluster is the cluster that wrote a marker or a snapshot.
func StoredCluster(origin backup.Origin) decide.StoredCluster {
	return decide.StoredCluster{ClusterID: record.ID(origin.ClusterID), Lineage: lineageOf(origin)}
}

func lineageOf(origin backup.Origin) record.Lineage {
	lineage := record.Lineage{Generation: origin.Generation, Floor: origin.Floor, Branches: origin.Branches, Start: origin.Start}
	for _, id := range origin.Ancestors {
		lineage.Ancestors = append(lineage.Ancestors, record.ID(id))
	}
	return lineage
}
