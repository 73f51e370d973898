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
	foreign, _, err := r.scanForeign(ctx)
	if err == nil {
		foreign, err = describeAll(ctx, foreign, r.describeForeign)
	}
	if err != nil {
		return nil, err
	}
	return append(own, foreign...), nil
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
	objects := map[string]store.Entry{}
	for _, e := range entries {
		objects[path.Join(r.snapshotDir(), e.Name)] = e
	}
	var published []store.Entry
	var leftovers []leftover
	for _, e := range entries {
		name, taken := parseObject(e)
		if metadata, isPublished := objects[r.metadataKey(name)]; !isPublished {
			leftovers = append(leftovers, leftover{path.Join(r.snapshotDir(), e.Name), taken})
		} else if e.Name == metadata.Name {
			published = append(published, e)
		}
	}
	snapshots, err := describeAll(ctx, published, r.describe)
	if err != nil {
		return nil, nil, err
	}
	described := map[store.Entry]Snapshot{}
	for i, s := range snapshots {
		if s.format != 0 {
			described[objects[r.metadataKey(s.Name)]] = s
		}
		if data, present := objects[s.key]; s.format == formatVersion && !present {
			snapshots[i].Damage = "its data is missing"
		} else if s.format == formatVersion && data.Size != s.Size {
			snapshots[i].Damage = fmt.Sprintf("its data has %d bytes instead of %d", data.Size, s.Size)
		}
	}
	r.described.Store(&described)
	return snapshots, leftovers, nil
}

// parseObject says which snapshot one of our objects belongs to.
func parseObject(e store.Entry) (name string, taken time.Time) {
	parts := ourObject.FindStringSubmatch(e.Name)
	taken, _ = time.Parse(nameTime, parts[2])
	return parts[1], taken
}

// describeAll describes several at once, best first, and leaves out those for which describe returns a zero Snapshot.
func describeAll[T store.Entry | Snapshot](ctx context.Context, found []T, describe func(context.Context, T) (Snapshot, error)) ([]Snapshot, error) {
	snapshots := make([]Snapshot, len(found))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listWorkers)
	for i, one := range found {
		group.Go(func() (err error) {
			snapshots[i], err = describe(ctx, one)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(snapshots, bestFirst)
	return slices.DeleteFunc(snapshots, func(s Snapshot) bool { return s.Name == "" }), nil
}

// describe returns a zero Snapshot for one that was pruned since the listing.
func (r *Repository) describe(ctx context.Context, entry store.Entry) (Snapshot, error) {
	if known := r.described.Load(); known != nil && (*known)[entry].Name != "" {
		return (*known)[entry], nil
	}
	name, taken := parseObject(entry)
	m, err := readJSON[metadata](ctx, r.store, r.metadataKey(name))
	switch {
	case errors.Is(err, store.ErrNotFound):
		return Snapshot{}, nil
	case err != nil && !errors.Is(err, ErrDamaged):
		return Snapshot{}, err
	case m.Format <= formatVersion && (err != nil || m.Format < 1 || m.Name != name):
		return Snapshot{Name: name, Taken: taken, Damage: "its metadata is unreadable"}, nil
	}
	s := m.Snapshot
	s.Name, s.key, s.format, s.sums = name, r.dataKey(name, s.Encrypted), m.Format, m.checksums
	return s, nil
}
