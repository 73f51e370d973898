package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
)

// Each generation has its own marker, so writers never race and a late one cannot lower the generation.
var markerName = regexp.MustCompile(`^generation-(\d{1,9})-([0-9a-f]{1,16})\.json$`)

type marker struct {
	Format int `json:"format"`
	Origin
}

// Trace is what a store shows of an earlier cluster.
type Trace struct {
	Found bool
	// What describes the trace for a person.
	What string
	// Markers are those of every cluster that has written to the store under this name.
	Markers []Origin
	// Snapshots are those that may be restorable, as List orders them. Another tool's have only a name and a time.
	Snapshots []Snapshot
}

// Mark records that a cluster exists. It writes nothing if the store knows already.
func (r *Repository) Mark(ctx context.Context, o Origin) error {
	key := path.Join(r.cluster, fmt.Sprintf("generation-%d-%x.json", o.Generation, o.ClusterID))
	_, err := readJSON[marker](ctx, r.store, key)
	if !errors.Is(err, store.ErrNotFound) && !errors.Is(err, ErrDamaged) {
		return err
	}
	if err := writeJSON(ctx, r.store, key, marker{formatVersion, o}); err != nil {
		return err
	}
	crashpoint.Pass("marking the backup store")
	return nil
}

// Trace looks for markers, snapshots and other tools' backups. An error means unknown.
func (r *Repository) Trace(ctx context.Context) (Trace, error) {
	origins, err := r.markers(ctx)
	if err != nil {
		return Trace{}, err
	}
	own, leftovers, err := r.listOwn(ctx)
	if err != nil {
		return Trace{}, err
	}
	foreign, created, err := r.scanForeign(ctx)
	if err != nil {
		return Trace{}, err
	}

	slices.SortFunc(foreign, bestFirst)
	trace := Trace{Markers: origins, Snapshots: slices.DeleteFunc(slices.Concat(own, foreign), func(s Snapshot) bool { return s.Damage != "" })}
	var signs []string
	if len(origins) > 0 {
		signs = append(signs, fmt.Sprintf("the marker of cluster %x", newest(origins).ClusterID))
	}
	if len(own) > 0 {
		signs = append(signs, english.Plural(len(own), "snapshot", ""))
	} else if len(leftovers) > 0 {
		signs = append(signs, "an unfinished snapshot")
	}
	if len(foreign) > 0 {
		signs = append(signs, english.Plural(len(foreign), foreign[0].Tool+" backup", ""))
	} else if created {
		signs = append(signs, "etcd-manager's "+etcdManagerCreated)
	}
	if trace.Found = len(signs) > 0; trace.Found {
		trace.What = strings.Join(signs, " and ") + " in " + r.URL()
	}
	return trace, nil
}

func newest(origins []Origin) Origin {
	return slices.MaxFunc(origins, func(a, b Origin) int {
		return cmp.Or(cmp.Compare(a.Generation, b.Generation), cmp.Compare(a.BaseRevision, b.BaseRevision))
	})
}

func (r *Repository) markers(ctx context.Context) ([]Origin, error) {
	entries, err := r.store.List(ctx, r.cluster)
	if err != nil {
		return nil, err
	}
	var origins []Origin
	for _, e := range entries {
		parts := markerName.FindStringSubmatch(e.Name)
		if parts == nil || e.IsDir {
			continue
		}
		m, err := readJSON[marker](ctx, r.store, path.Join(r.cluster, e.Name))
		if err != nil && !errors.Is(err, ErrDamaged) {
			return nil, err
		}
		// The name says enough for a damaged marker to veto founding.
		m.Generation, _ = strconv.Atoi(parts[1])
		m.ClusterID, _ = strconv.ParseUint(parts[2], 16, 64)
		origins = append(origins, m.Origin)
	}
	return origins, nil
}
