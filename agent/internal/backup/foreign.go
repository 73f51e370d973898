package backup

import (
	"context"
	"errors"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// The tools whose backups are understood.
const (
	toolEtcdManager = "etcd-manager"
	toolKubeAWS     = "kube-aws"
)

const (
	etcdManagerData     = "etcd.backup.gz"
	etcdManagerMetaFile = "_etcd_backup.meta"
	etcdManagerControl  = "control"
	etcdManagerCreated  = "etcd-cluster-created"
	kubeAWSData         = "snapshot.db"
)

var etcdManagerBackup = regexp.MustCompile(`^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)-\d{6}$`)

type etcdManagerMeta struct {
	EtcdVersion string `json:"etcdVersion"`
}

// foreignDirs are where another tool's backups of this cluster may lie. The second lets
// both kops clusters share the URL .../backups/etcd.
func (r *Repository) foreignDirs() []string {
	kopsClusters := []string{"main", "events", "cilium", "leases"}
	owner := path.Base(r.config.Store)
	if owner != r.cluster && slices.Contains(kopsClusters, owner) && slices.Contains(kopsClusters, r.cluster) {
		// What lies at the top of .../etcd/main must never be restored into events.
		return []string{r.cluster}
	}
	return []string{"", r.cluster}
}

// scanForeign finds backups by their names alone, and says whether etcd-manager marked the cluster as created.
func (r *Repository) scanForeign(ctx context.Context) (found []Snapshot, created bool, err error) {
	for _, dir := range r.foreignDirs() {
		entries, err := r.store.List(ctx, dir)
		if err != nil {
			return nil, false, err
		}
		for _, e := range entries {
			s := Snapshot{Name: e.Name, Foreign: true, key: path.Join(dir, e.Name)}
			switch parts := etcdManagerBackup.FindStringSubmatch(e.Name); {
			case e.IsDir && parts != nil:
				s.Tool, s.key = toolEtcdManager, path.Join(s.key, etcdManagerData)
				s.Taken, _ = time.Parse(time.RFC3339, parts[1])
				found = append(found, s)
			case !e.IsDir && e.Name == kubeAWSData:
				s.Tool, s.Taken, s.Size, s.DatabaseSize = toolKubeAWS, e.Modified.UTC(), e.Size, e.Size
				found = append(found, s)
			case e.IsDir && e.Name == etcdManagerControl:
				control, err := r.store.List(ctx, s.key)
				if err != nil {
					return nil, false, err
				}
				created = created || slices.ContainsFunc(control, func(e store.Entry) bool { return e.Name == etcdManagerCreated })
			}
		}
	}
	return found, created, nil
}

// describeForeign returns a zero Snapshot for a backup that was never finished.
func (r *Repository) describeForeign(ctx context.Context, s Snapshot) (Snapshot, error) {
	if s.Tool != toolEtcdManager {
		return s, nil
	}
	dir := path.Dir(s.key)
	meta, err := readJSON[etcdManagerMeta](ctx, r.store, path.Join(dir, etcdManagerMetaFile))
	if errors.Is(err, store.ErrNotFound) {
		return Snapshot{}, nil
	} else if err != nil && !errors.Is(err, ErrDamaged) {
		return Snapshot{}, err
	}
	// A bad meta file costs only the version: the data carries its own checksum.
	if v, err := etcd.ParseVersion(meta.EtcdVersion); err == nil {
		s.Version = etcd.Version{Major: v.Major, Minor: v.Minor}
	}
	entries, err := r.store.List(ctx, dir)
	if err != nil {
		return Snapshot{}, err
	}
	if i := slices.IndexFunc(entries, func(e store.Entry) bool { return e.Name == etcdManagerData }); i >= 0 {
		s.Size = entries[i].Size
	} else {
		s.Damage = "it has no " + etcdManagerData
	}
	return s, nil
}
