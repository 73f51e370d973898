package admin

import (
	"context"
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

// PointChoice picks a state of the cluster from a store. The zero value is the latest that its own can restore.
type PointChoice struct {
	// Name is a snapshot's, or NAME@REVISION.
	Name string
	At   decide.When
	// From is the URL of another cluster's store.
	From string
}

// Point is a state that Repository.Fetch restores.
type Point struct {
	Repository *backup.Repository
	Snapshot   backup.Snapshot
	Cluster    config.Cluster
	// Warnings say what the store holds and the point lacks.
	Warnings []string
}

// FindPoint needs only the configuration, so it also works on a machine that is no member.
func FindPoint(ctx context.Context, o node.Options, c PointChoice) (p Point, err error) {
	s, clusters, err := loadClusters(ctx, o)
	if err != nil {
		return p, err
	} else if len(clusters) != 1 {
		return p, BadStore{fmt.Errorf("this node has %d clusters; choose one with --cluster", len(clusters))}
	}
	p.Cluster = clusters[0]
	facts := decide.Facts{Self: decide.Report{Disk: decide.Blank}}
	if c.From != "" {
		p.Repository, err = openOther(o, s, p.Cluster, c.From)
	} else if p.Repository, _, err = openBackups(ctx, o, s, p.Cluster); err == nil {
		facts.Self, err = remembered(o, p.Cluster)
	}
	if err != nil {
		return p, err
	}
	name := c.Name
	if name == "" {
		if facts.Store, err = p.Repository.WholeCatalog(ctx); err != nil {
			return p, err
		} else if facts.Store.Snapshots == 0 && c.From != "" {
			return p, fmt.Errorf("%s holds no snapshot of a cluster named %s; give the URL that the other cluster has as its backup.store", c.From, p.Cluster.Name)
		}
		if name, p.Warnings, err = locate(ctx, p.Repository, facts, c.At); err != nil {
			return p, err
		}
	}
	p.Snapshot, err = p.Repository.Find(ctx, name)
	return p, err
}

// locate names the point that a cluster had at a moment. The facts must hold the store's changes.
func locate(ctx context.Context, r *backup.Repository, f decide.Facts, when decide.When) (name string, warnings []string, err error) {
	if when.IsZero() {
		latest, gap, err := decide.LatestPoint(f)
		if gap != "" {
			warnings = append(warnings, "in the backup store, "+gap)
		}
		return latest.Name, warnings, err
	}
	c, err := decide.ClusterAt(f, when)
	if err != nil {
		return "", nil, err
	}
	revision := when.Revision
	if revision == 0 {
		var within int64
		if segment, ok := c.SegmentAt(when.Time); ok {
			if within, err = r.RevisionAt(ctx, uint64(c.ClusterID), segment, when.Time); err != nil {
				return "", nil, err
			}
		}
		if revision, err = c.RevisionAt(when.Time, within); err != nil {
			return "", nil, err
		}
	}
	point, err := c.PointAt(revision)
	return point.Name(), nil, err
}
