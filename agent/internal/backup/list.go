package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
)

const nameTime = "20060102T150405Z"

// ourObject matches exactly what Save writes, with the temporary files of a directory store.
var ourObject = regexp.MustCompile(`^\.?((\d{8}T\d{6}Z)-[0-9a-f]{8})\.(json|db\.zst|db\.zst\.age)(\.tmp\d+)?$`)

// listWorkers is how many small objects are read at once.
const listWorkers = 8

// List returns the cluster's snapshots and other tools' backups, best first: by generation, then revision.
func (r *Repository) List(ctx context.Context) ([]Snapshot, error) {
	own, _, err := r.listOwn(ctx)
	if err != nil {
		return nil, err
	}
	foreign, err := r.listForeign(ctx)
	if err != nil {
		return nil, err
	}
	return append(own, foreign...), nil
}

// Find returns the snapshot with this name.
func (r *Repository) Find(ctx context.Context, name string) (Snapshot, error) {
	all, err := r.List(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	if i := slices.IndexFunc(all, func(s Snapshot) bool { return s.Name == name }); i >= 0 {
		return all[i], nil
	}
	return Snapshot{}, fmt.Errorf("snapshot %q is %w %s; run 'etcdboot snapshot list'", name, store.ErrNotFound, r.URL())
}

func bestFirst(a, b Snapshot) int {
	return cmp.Or(cmp.Compare(b.Generation, a.Generation), cmp.Compare(b.Revision, a.Revision), b.Taken.Compare(a.Taken), cmp.Compare(b.Name, a.Name))
}

// leftover is an object of a save or a prune that was killed.
type leftover struct {
	key   string
	taken time.Time
}

func (r *Repository) listOwn(ctx context.Context) ([]Snapshot, []leftover, error) {
	entries, err := r.store.List(ctx, r.snapshotDir())
	if err != nil {
		return nil, nil, err
	}
	entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return e.IsDir || !ourObject.MatchString(e.Name) })
	sizes := map[string]int64{}
	var published []store.Entry
	for _, e := range entries {
		sizes[path.Join(r.snapshotDir(), e.Name)] = e.Size
		if e.Name == ourObject.FindStringSubmatch(e.Name)[1]+".json" {
			published = append(published, e)
		}
	}
	snapshots, err := r.describeAll(ctx, published)
	if err != nil {
		return nil, nil, err
	}
	for i, s := range snapshots {
		if size, present := sizes[s.key]; s.format == formatVersion && !present {
			snapshots[i].Damage = "its data is missing"
		} else if s.format == formatVersion && size != s.Size {
			snapshots[i].Damage = fmt.Sprintf("its data has %d bytes instead of %d", size, s.Size)
		}
	}
	slices.SortFunc(snapshots, bestFirst)

	var leftovers []leftover
	for _, e := range entries {
		parts := ourObject.FindStringSubmatch(e.Name)
		if _, isPublished := sizes[r.metadataKey(parts[1])]; !isPublished {
			taken, _ := time.Parse(nameTime, parts[2])
			leftovers = append(leftovers, leftover{path.Join(r.snapshotDir(), e.Name), taken})
		}
	}
	return snapshots, leftovers, nil
}

func (r *Repository) describeAll(ctx context.Context, published []store.Entry) ([]Snapshot, error) {
	r.mu.Lock()
	known := r.described
	r.mu.Unlock()

	snapshots := make([]Snapshot, len(published))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listWorkers)
	for i, entry := range published {
		if s, ok := known[entry]; ok {
			snapshots[i] = s
			continue
		}
		group.Go(func() (err error) {
			snapshots[i], err = r.describe(ctx, entry)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	described := map[store.Entry]Snapshot{}
	for i, s := range snapshots {
		if s.format != 0 {
			described[published[i]] = s
		}
	}
	r.mu.Lock()
	r.described = described
	r.mu.Unlock()
	return slices.DeleteFunc(snapshots, func(s Snapshot) bool { return s.Name == "" }), nil
}

// describe returns a zero Snapshot for one that was pruned since the listing.
func (r *Repository) describe(ctx context.Context, entry store.Entry) (Snapshot, error) {
	parts := ourObject.FindStringSubmatch(entry.Name)
	name := parts[1]
	m, err := readJSON[metadata](ctx, r.store, r.metadataKey(name))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return Snapshot{}, nil
	case err != nil && !errors.Is(err, ErrDamaged):
		return Snapshot{}, err
	case m.Format <= formatVersion && (err != nil || m.Format < 1 || m.Name != name):
		taken, _ := time.Parse(nameTime, parts[2])
		return Snapshot{Name: name, Taken: taken, Damage: "its metadata is unreadable"}, nil
	}
	s := m.Snapshot
	s.Name, s.key, s.format, s.sums = name, r.dataKey(name, s.Encrypted), m.Format, m.checksums
	return s, nil
}
