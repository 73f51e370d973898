package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/member/observe"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// markTimeout keeps a store that hangs from holding up the end of 'run --once'.
	markTimeout = 5 * time.Second
	// snapshotTimeout ends a snapshot whose stream has stalled.
	snapshotTimeout = time.Hour
)

var errNoStore = errors.New("no backup.store is configured")

func (w work) backUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	switch {
	case w.task.Kind == decide.SnapshotBeforeChange:
		return w.snapshotBeforeChange(ctx)
	case w.task.Kind == decide.TrimVolume, w.task.Kind == decide.SaveOnVolume:
		return w.keepOnVolume(ctx)
	case w.Store == nil:
		// The configuration has changed since the task was planned.
		return cmp.Or(w.StoreErr, errNoStore)
	case w.task.Kind == decide.CheckStore:
		return w.checkStore(ctx)
	case w.task.Kind == decide.SaveSnapshot:
		return w.saveOnSchedule(ctx)
	}
	return fmt.Errorf("unknown task %q", w.task.Kind)
}

func (w work) ship(ctx context.Context, me decide.Probe) error {
	if w.Store == nil {
		return cmp.Or(w.StoreErr, errNoStore)
	}
	conn, err := w.Etcd.Dial(me.Address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	err = w.Store.Ship(ctx, conn, uint64(me.ClusterID), w.view.Config.StreamEvery, func(s decide.Shipped) { w.report(decide.Result{Shipped: s}) })
	if errors.Is(err, backup.ErrOvertaken) {
		w.Log.Warn("some revisions will not be in the backup store", "because", err)
	}
	return err
}

func (w work) checkStore(ctx context.Context) error {
	if w.task.Mark {
		if err := MarkStore(ctx, w.Set, w.view); err != nil {
			return err
		}
	}
	all, err := w.Store.List(ctx)
	for _, s := range all {
		if record.ID(s.ClusterID) == w.view.ClusterID() && s.Damage == "" {
			if len(w.result.Snapshots) == 0 {
				w.result.OtherKeys = w.Store.HasOtherKeys(s)
			}
			w.result.Snapshots, w.result.Revision = append(w.result.Snapshots, s.Taken), max(w.result.Revision, s.Revision)
		}
	}
	return err
}

func (w work) saveOnSchedule(ctx context.Context) error {
	hashes := CompareHashes(ctx, w.Set, w.view)
	s, err := SaveSnapshot(ctx, w.Set, w.Store, w.view, hashes, "schedule")
	if w.result.Differs = hashes.Differs(); err == nil {
		w.result.Snapshots, w.result.Revision = []time.Time{s.Taken}, s.Revision
		w.Log.Info("saved a snapshot", "name", s.Name, "revision", s.Revision)
	}
	// Where there was no room, a lower backup.keep could otherwise never make any.
	if err == nil || errors.Is(err, room.ErrNone) {
		w.result.Warning = w.Store.Prune(ctx, uint64(w.view.ClusterID()))
	}
	return err
}

func (w work) keepOnVolume(ctx context.Context) (err error) {
	if w.task.Kind == decide.SaveOnVolume {
		var s backup.Snapshot
		hashes := CompareHashes(ctx, w.Set, w.view)
		if s, err = SaveSnapshot(ctx, w.Set, w.OnVolume(), w.view, hashes, "schedule"); err == nil {
			w.Log.Info("saved a snapshot on the data volume", "name", s.Name, "revision", s.Revision)
		}
		w.result.Differs = hashes.Differs()
	}
	left, trimErr := w.OnVolume().Trim(ctx, uint64(w.view.ClusterID()))
	for _, s := range left {
		w.result.Snapshots = append(w.result.Snapshots, s.Taken)
	}
	return cmp.Or(err, trimErr)
}

func (w work) snapshotBeforeChange(ctx context.Context) error {
	hashes := CompareHashes(ctx, w.Set, w.view)
	source, err := w.view.SnapshotSource(hashes)
	if err != nil {
		return err
	}
	if w.Store != nil {
		s, err := SaveSnapshot(ctx, w.Set, w.Store, w.view, hashes, "upgrade")
		if err == nil {
			w.Log.Info("saved a snapshot", "name", s.Name, "revision", s.Revision)
			return nil
		}
		w.Log.Warn("the backup store took no snapshot; trying the data volume", "error", err)
	}
	if source.Size > w.view.SpareRoom() {
		return fmt.Errorf("the data volume cannot spare %s; enlarge it, or give the cluster a backup.store that works", text.Bytes(source.Size))
	}
	conn, err := w.Etcd.Dial(source.Address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	file, guard := w.Binaries().SnapshotPath(), room.Guard{Root: w.Root, Clusters: []config.Cluster{w.Cluster}}
	if err = backup.StreamBeside(ctx, pb.NewMaintenanceClient(conn), w.Root.Path(file), guard); err == nil {
		w.Log.Info("saved a snapshot", "path", file)
	}
	return err
}

// MarkStore records in the backup store, if there is one, that this cluster exists.
func MarkStore(ctx context.Context, d *deps.Set, v *decide.View) error {
	if d.Store == nil {
		return d.StoreErr
	}
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	return d.Store.Mark(ctx, backup.OriginOf(v.Self.Record))
}

// CompareHashes has the voters hash their databases now.
func CompareHashes(ctx context.Context, d *deps.Set, v *decide.View) decide.Comparison {
	return v.Compare(observe.Hashes(ctx, d, v, v.ClusterID()), time.Now())
}

// SaveSnapshot saves a snapshot of a member that a comparison has just found sound.
func SaveSnapshot(ctx context.Context, d *deps.Set, to *backup.Repository, v *decide.View, hashes decide.Comparison, reason string) (backup.Snapshot, error) {
	source, err := v.SnapshotSource(hashes)
	if err != nil {
		return backup.Snapshot{}, err
	}
	conn, err := d.Etcd.Dial(source.Address)
	if err != nil {
		return backup.Snapshot{}, err
	}
	defer func() { _ = conn.Close() }()
	return to.Save(ctx, pb.NewMaintenanceClient(conn), backup.OriginOf(v.RecordOf(source.ClusterID)), reason)
}
