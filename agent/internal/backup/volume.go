package backup

import (
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// OnVolume is where a member keeps snapshots while its cluster has no store. It does no I/O.
func OnVolume(root hostfs.Root, c config.Cluster, beside ...config.Cluster) *Repository {
	dir := path.Join(c.StateDir(), "backup")
	beside = append(slices.DeleteFunc(slices.Clone(beside), func(other config.Cluster) bool { return other.Name == c.Name }), c)
	r := &Repository{
		root: root, store: store.OnVolume(root, dir), cluster: c.Name, config: config.Backup{Store: "file://" + dir}, onVolume: true,
		now: time.Now, guard: room.Guard{Root: root, Clusters: beside},
	}
	r.hasRoom = r.holdsScratch
	return r
}

// Trim is the retention of a data volume. It deletes the oldest snapshots, those of earlier clusters first, while there
// are too many or etcd needs their room, and returns those of this cluster that are left.
func (r *Repository) Trim(ctx context.Context, clusterID uint64) ([]Snapshot, error) {
	all, leftovers, err := r.listOwn(ctx)
	if err != nil {
		return nil, err
	}
	for _, l := range leftovers {
		// A command may be writing one, but not for this long.
		if r.now().Sub(l.taken) > time.Hour {
			err = cmp.Or(err, r.store.Delete(ctx, l.key))
		}
	}
	other := func(s Snapshot) bool { return s.ClusterID != clusterID || s.Damage != "" }
	all = append(slices.DeleteFunc(slices.Clone(all), other), slices.DeleteFunc(all, func(s Snapshot) bool { return !other(s) })...)
	dir, _ := store.Directory(r.store)
	for err == nil && len(all) > 0 {
		room, err := r.guard.Measure(dir)
		if err != nil || !room.DropsVolumeSnapshot(len(all)) {
			return slices.DeleteFunc(all, other), err
		} else if err := r.delete(ctx, all[len(all)-1]); err != nil {
			return nil, err
		}
		all = all[:len(all)-1]
	}
	return slices.DeleteFunc(all, other), err
}

// Shared is the part of a directory store that the other members may read. It is nil for any other store.
func (r *Repository) Shared() store.Store {
	if _, local := store.Directory(r.store); !local {
		return nil
	}
	return store.ReadOnly{Store: r.store}
}

// With returns the repository as it would be if the other members' directories were one with its own. It is for reading.
func (r *Repository) With(others ...store.Store) *Repository {
	if len(others) == 0 {
		return r
	}
	return &Repository{
		root: r.root, cluster: r.cluster, config: r.config, now: r.now, guard: r.guard, hasRoom: r.hasRoom,
		store: store.Union(append([]store.Store{r.store}, others...)),
	}
}
