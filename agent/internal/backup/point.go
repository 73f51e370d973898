package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// point is the changes that Fetch replays into a snapshot.
type point struct {
	chain decide.Changes
	until int64
	// latest is true if the store has nothing later.
	latest bool
}

// rowCost bounds what a byte of changes takes in the database, whose pages may be half empty.
const rowCost = 2

// Find returns the snapshot with this name. For NAME@REVISION, what it returns includes the changes up to there.
func (r *Repository) Find(ctx context.Context, name string) (Snapshot, error) {
	all, err := r.List(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	p := record.ParsePoint(name)
	i := slices.IndexFunc(all, func(s Snapshot) bool { return s.Name == p.Snapshot })
	switch {
	case i < 0:
		return Snapshot{}, fmt.Errorf("snapshot %q is %w %s; run 'etcdboot snapshot list'", p.Snapshot, store.ErrNotFound, r.URL())
	case p.Until == 0 || p.Until == all[i].Revision || all[i].Damage != "":
		return all[i], nil
	case all[i].Foreign:
		return Snapshot{}, fmt.Errorf("snapshot %s was made by %s, and has no changes", p.Snapshot, all[i].Tool)
	case p.Until < all[i].Revision:
		return Snapshot{}, fmt.Errorf("snapshot %s is at revision %d already; for revision %d, use an earlier one", p.Snapshot, all[i].Revision, p.Until)
	}
	return r.withChanges(ctx, all[i], p)
}

func (r *Repository) withChanges(ctx context.Context, s Snapshot, p record.Point) (Snapshot, error) {
	changes, err := r.Changes(ctx, s.ClusterID)
	if err != nil {
		return Snapshot{}, err
	}
	chain, reach := changes.Chain(s.Revision, p.Until)
	if reach < p.Until {
		return Snapshot{}, SegmentError{decide.Segment{Name: r.changesDir(s.ClusterID), First: reach + 1, Last: p.Until}, store.ErrNotFound}
	}
	_, further := changes.Chain(p.Until, p.Until+1)
	s.Name, s.Revision, s.Taken, s.point = p.Name(), p.Until, chain[len(chain)-1].Until, point{chain, p.Until, further == p.Until}
	for _, link := range chain {
		named, _ := parseSegment(link.Name)
		s.DatabaseSize += rowCost * named.plainSize
	}
	return s, nil
}

// Culprit names the snapshot or the segment that an error of Find, Fetch or Verify shows to be damaged or gone. It is "" for any other error.
func Culprit(name string, err error) string {
	if !errors.Is(err, ErrDamaged) && !errors.Is(err, store.ErrNotFound) {
		return ""
	} else if segment, ok := errors.AsType[SegmentError](err); ok {
		return segment.Name
	}
	return record.ParsePoint(name).Snapshot
}

// Catalog sorts what the store holds by the cluster that wrote it. It leaves the changes out.
func (r *Repository) Catalog(ctx context.Context) (decide.Store, error) {
	trace, err := r.Trace(ctx)
	if err != nil {
		return decide.Store{}, err
	} else if !trace.Found {
		return decide.Store{Trace: decide.No}, nil
	}
	facts := decide.Store{Trace: decide.Yes, Detail: trace.What, Snapshots: len(trace.Snapshots)}
	clusterOf := func(origin Origin) *decide.StoredCluster {
		writer := origin.Cluster()
		i := slices.IndexFunc(facts.Clusters, func(c decide.StoredCluster) bool { return c.ClusterID == writer.ClusterID })
		if i < 0 {
			i, facts.Clusters = len(facts.Clusters), append(facts.Clusters, writer)
		}
		c := &facts.Clusters[i]
		c.Lineage = c.Lineage.Merge(writer.Lineage)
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
	return facts, nil
}

// WholeCatalog is Catalog with every cluster's changes.
func (r *Repository) WholeCatalog(ctx context.Context) (decide.Store, error) {
	facts, err := r.Catalog(ctx)
	for i := 0; i < len(facts.Clusters) && err == nil; i++ {
		facts.Clusters[i].Changes, err = r.Changes(ctx, uint64(facts.Clusters[i].ClusterID))
	}
	return facts, err
}

// Cluster is what the store holds of one cluster, with its changes.
func (r *Repository) Cluster(ctx context.Context, id record.ID) (decide.StoredCluster, error) {
	facts, err := r.Catalog(ctx)
	c := facts.ClusterOf(record.Volume{Launch: record.Launch{ClusterID: id}})
	if err == nil {
		c.Changes, err = r.Changes(ctx, uint64(id))
	}
	return c, err
}
