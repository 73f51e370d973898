package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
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
	// Warnings say what was passed over, and what the point may lack.
	Warnings []string
}

// search looks for a point in one store.
type search struct {
	repository *backup.Repository
	// facts hold the store with its changes, and live is what was seen of the running cluster before that was read.
	facts decide.Facts
	live  *decide.View
}

// readPoint calls read with the point that is chosen. It needs only the configuration, so it also works on a machine that is no member.
func readPoint(ctx context.Context, o node.Options, c PointChoice, read func(Point) error) (p Point, err error) {
	settings, clusters, err := loadClusters(ctx, o)
	if err != nil {
		return p, err
	} else if len(clusters) != 1 {
		return p, BadStore{fmt.Errorf("this node has %d clusters; choose one with --cluster", len(clusters))}
	}
	s := search{facts: decide.Facts{Self: decide.Report{Disk: decide.Blank}}, live: new(decide.View)}
	if c.From != "" {
		s.repository, err = openOther(o, settings, clusters[0], c.From)
	} else if s.repository, s.live, err = openBackups(ctx, o, settings, clusters[0]); err == nil {
		s.facts.Self, err = remembered(o, clusters[0])
	}
	if err != nil {
		return p, err
	} else if c.Name != "" {
		return s.try(ctx, c.Name, read)
	}
	if s.facts.Store, err = s.repository.WholeCatalog(ctx); err != nil {
		return p, err
	} else if s.facts.Store.Snapshots == 0 && c.From != "" {
		return p, fmt.Errorf("%s holds no snapshot of a cluster named %s; give the URL that the other cluster has as its backup.store", c.From, clusters[0].Name)
	}
	return s.at(ctx, c.At, read)
}

func (s search) try(ctx context.Context, name string, read func(Point) error) (p Point, err error) {
	p.Repository = s.repository
	if p.Snapshot, err = s.repository.Find(ctx, name); err == nil {
		err = read(p)
	}
	return p, err
}

// at looks again without each piece that proves damaged. An earlier snapshot may lead to the same revision.
func (s search) at(ctx context.Context, when decide.When, read func(Point) error) (p Point, err error) {
	var skipped, warnings []string
	for {
		name, doubt, err := s.locate(ctx, when)
		if err == nil {
			p, err = s.try(ctx, name, read)
		}
		culprit := backup.Culprit(name, err)
		if culprit != "" && !slices.Contains(skipped, culprit) {
			skipped, warnings = append(skipped, culprit), append(warnings, "passed over "+err.Error())
			s.facts.Store = s.facts.Store.Without(skipped)
			continue
		}
		if err != nil && len(warnings) > 0 {
			return p, fmt.Errorf("%s; now %w", warnings[0], err)
		}
		if p.Warnings = warnings; doubt != "" {
			p.Warnings = append(p.Warnings, doubt)
		}
		return p, err
	}
}

// locate names the point that the cluster had at a moment.
func (s search) locate(ctx context.Context, when decide.When) (name, doubt string, err error) {
	if when.IsZero() {
		latest, gap, err := decide.LatestPoint(s.facts)
		if gap != "" {
			doubt = "in the backup store, " + gap
		}
		return latest.Name, doubt, err
	}
	c, err := decide.ClusterAt(s.facts, when)
	if err != nil {
		return "", "", err
	}
	revision := when.Revision
	if revision == 0 {
		var within int64
		if segment, ok := c.SegmentAt(when.Time); ok {
			if within, err = s.repository.RevisionAt(ctx, uint64(c.ClusterID), segment, when.Time); err != nil {
				return "", "", err
			}
		}
		if revision, err = c.RevisionAt(when.Time, within); err != nil {
			return "", "", err
		}
		if doubt, err = s.live.PastTheEnd(c, revision, when.Time); err != nil {
			return "", "", err
		}
	}
	point, err := c.PointAt(revision)
	return point.Name(), doubt, err
}
