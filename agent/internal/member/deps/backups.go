package deps

import (
	"context"
	"errors"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// OnVolume is where the member keeps snapshots while the cluster has no store.
func (d *Set) OnVolume() *backup.Repository { return backup.OnVolume(d.Root, d.Cluster, d.Clusters...) }

// OwnBackups is where this member's snapshots go: the store, or else the data volume.
func (d *Set) OwnBackups() (*backup.Repository, error) {
	if d.Cluster.Backup == nil {
		return d.OnVolume(), nil
	}
	return d.Store, d.StoreErr
}

// SharedBackups is what the other members may read of those, or nil.
func (d *Set) SharedBackups() store.Store {
	if own, err := d.OwnBackups(); err == nil {
		return own.Shared()
	}
	return nil
}

// Backups is what a restore can draw on: those, and the directories of the members in sight.
func (d *Set) Backups(f decide.Facts) (*backup.Repository, error) {
	own, err := d.OwnBackups()
	if err != nil {
		return nil, err
	}
	var others []store.Store
	for _, peer := range f.Sharing() {
		others = append(others, d.Agents.Backups(peer.Name, d.AgentAt(etcd.HostOf(peer.PeerURL))))
	}
	return own.With(others...), nil
}

// FindBackup looks a name up in those. What this member has itself does not depend on the others.
func (d *Set) FindBackup(ctx context.Context, f decide.Facts, name string) (*backup.Repository, backup.Snapshot, error) {
	from, err := d.OwnBackups()
	if err != nil {
		return nil, backup.Snapshot{}, err
	}
	s, err := from.Find(ctx, name)
	if errors.Is(err, store.ErrNotFound) && len(f.Sharing()) > 0 {
		if from, err = d.Backups(f); err == nil {
			s, err = from.Find(ctx, name)
		}
	}
	return from, s, err
}
