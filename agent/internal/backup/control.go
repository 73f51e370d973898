package backup

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// The control files of a kops cluster. etcd-manager reads no other names than its own, so the agent's lie beside them.
const (
	specKey     = etcdManagerControl + "/etcd-cluster-spec"
	createdKey  = etcdManagerControl + "/" + etcdManagerCreated
	takeoverKey = etcdManagerControl + "/etcdboot-takeover.json"
	commandFile = "_command.json"
	attemptFile = "etcdboot-attempt.json"
)

// ClusterSpec is what 'kops update cluster' asks for.
type ClusterSpec struct {
	MemberCount int    `json:"memberCount"`
	EtcdVersion string `json:"etcdVersion"`
}

type createdMarker struct {
	Timestamp int64 `json:"timestamp"`
}

type managerCommand struct {
	RestoreBackup struct {
		Backup string `json:"backup"`
	} `json:"restoreBackup"`
}

// Spec reads a kops cluster's spec.
func (r *Repository) Spec(ctx context.Context) (ClusterSpec, error) {
	return readJSON[ClusterSpec](ctx, r.store, specKey)
}

// MarkCreated writes the file without which etcd-manager sets all data aside and founds an empty cluster.
func (r *Repository) MarkCreated(ctx context.Context) error {
	if _, err := readJSON[createdMarker](ctx, r.store, createdKey); !errors.Is(err, store.ErrNotFound) && !errors.Is(err, ErrDamaged) {
		return err
	}
	return writeJSON(ctx, r.store, createdKey, createdMarker{time.Now().UnixNano()})
}

// Restores returns the commands of 'etcd-manager-ctl restore-backup', oldest first. One that cannot be parsed names no backup.
func (r *Repository) Restores(ctx context.Context) (all []decide.OrderedRestore, err error) {
	entries, err := r.store.List(ctx, etcdManagerControl)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		if !e.IsDir {
			continue
		}
		command, err := readJSON[managerCommand](ctx, r.store, path.Join(etcdManagerControl, e.Name, commandFile))
		if errors.Is(err, store.ErrNotFound) {
			continue
		} else if err != nil && !errors.Is(err, ErrDamaged) {
			return nil, err
		}
		restore := decide.OrderedRestore{ID: e.Name, Backup: command.RestoreBackup.Backup}
		key := path.Join(etcdManagerControl, e.Name, attemptFile)
		restore.Attempt, err = readJSON[record.RestoreAttempt](ctx, r.store, key)
		if err := knownFormat(key, restore.Attempt.Format, err); err != nil {
			return nil, err
		}
		all = append(all, restore)
	}
	return all, nil
}

// knownFormat passes a file that is missing, or was read and is of this release's format.
func knownFormat(key string, format int, err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err == nil && format != record.Format {
		return fmt.Errorf("%s has format %d, expected %d; use the etcdboot that wrote it", key, format, record.Format)
	}
	return err
}

// SaveAttempt stores the record of a command.
func (r *Repository) SaveAttempt(ctx context.Context, id string, a record.RestoreAttempt) error {
	a.Format = record.Format
	return writeJSON(ctx, r.store, path.Join(etcdManagerControl, id, attemptFile), a)
}

// DropRestore deletes a command, and only then the record that keeps it from being carried out again.
func (r *Repository) DropRestore(ctx context.Context, id string) error {
	if err := r.store.Delete(ctx, path.Join(etcdManagerControl, id, commandFile)); err != nil {
		return err
	}
	return r.store.Delete(ctx, path.Join(etcdManagerControl, id, attemptFile))
}

// Takeover returns the record of the last takeover from etcd-manager, which is zero before the first.
func (r *Repository) Takeover(ctx context.Context) (record.Takeover, error) {
	t, err := readJSON[record.Takeover](ctx, r.store, takeoverKey)
	return t, knownFormat(takeoverKey, t.Format, err)
}

// SaveTakeover stores that record.
func (r *Repository) SaveTakeover(ctx context.Context, t record.Takeover) error {
	return writeJSON(ctx, r.store, takeoverKey, t)
}

// LastManagerBackup names etcd-manager's newest backup, or "".
func (r *Repository) LastManagerBackup(ctx context.Context) (name string, err error) {
	found, _, err := r.scanForeign(ctx)
	for _, s := range found {
		if s.Tool == toolEtcdManager {
			name = max(name, s.Name)
		}
	}
	return name, err
}
