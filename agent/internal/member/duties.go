package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// storeRetry paces calls to a store that fails.
	storeRetry = 10 * time.Second
	// snapshotTimeout ends a snapshot whose stream has stalled.
	snapshotTimeout = time.Hour
)

// runDuties does the slow work of a voting member beside the loop, on the loop's latest view.
func (m *Member) runDuties(ctx context.Context, views <-chan View) {
	var backups backupDuty
	var upkeep upkeepDuty
	for {
		select {
		case <-ctx.Done():
			return
		case v := <-views:
			upkeep.tendAlarms(ctx, m, v)
			upkeep.defragment(ctx, m, v, views)
			m.warnErr("backup", backups.run(ctx, m, v))
		}
	}
}

// backupDuty writes the store's marker, and on the leader keeps the snapshot schedule.
// The schedule lives in the store's own listing, so it survives a change of leader.
type backupDuty struct {
	store  *backup.Repository
	marked record.ID
	// due is when the store is next worth a look.
	due time.Time
	err error
}

func (b *backupDuty) run(ctx context.Context, m *Member, v View) error {
	if v.Store == nil {
		return v.StoreErr
	}
	rec := v.Facts.Self.Record
	if b.store != v.Store || (b.err == nil && b.marked != rec.Launch.ClusterID) {
		*b = backupDuty{store: v.Store}
	}
	if time.Now().Before(b.due) {
		return b.err
	}
	if b.err = b.look(ctx, m, v); b.err != nil {
		b.err = fmt.Errorf("backups are failing: %w", b.err)
		// Each try may hash every member's database.
		retry := storeRetry * time.Duration(1+v.databaseSize()>>26)
		b.due = time.Now().Add(min(retry, v.Cluster.Backup.Every))
	}
	return b.err
}

func (b *backupDuty) look(ctx context.Context, m *Member, v View) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	rec, every := v.Facts.Self.Record, v.Cluster.Backup.Every
	if b.marked != rec.Launch.ClusterID {
		if err := v.MarkStore(ctx); err != nil {
			return err
		}
		b.marked = rec.Launch.ClusterID
	}
	all, err := v.Store.List(ctx)
	if err != nil {
		return err
	}
	var last time.Time
	for _, s := range all {
		// A snapshot from a clock that was fast must not put off the next.
		if s.ClusterID == uint64(rec.Launch.ClusterID) && s.Damage == "" && s.Taken.After(last) && time.Until(s.Taken) < every {
			last = s.Taken
		}
	}
	if me, _ := v.Probe(rec.Launch.MemberID); me.Leader == me.MemberID && time.Since(last) >= every {
		hashes := v.CompareHashes(ctx)
		if hashes.Differs() {
			m.health.hashes.alerted.Store(true)
		}
		s, err := v.SaveSnapshotAfter(ctx, hashes, "schedule")
		if errors.Is(err, room.ErrNone) {
			// Or a lower backup.keep could never make the room.
			m.warnErr("prune", v.Store.Prune(ctx, uint64(rec.Launch.ClusterID)))
		}
		if err != nil {
			return err
		}
		last = s.Taken
		m.log.Info("saved a snapshot", "name", s.Name, "revision", s.Revision)
		m.warnErr("prune", v.Store.Prune(ctx, s.ClusterID))
	}
	m.mu.Lock()
	m.message.Status.LastSnapshot = last
	m.mu.Unlock()
	b.due = last.Add(every)
	if soon := time.Now().Add(min(storeRetry, every)); time.Until(b.due) <= 0 {
		b.due = soon
	}
	return nil
}

// MarkStore records in the backup store, if there is one, that this cluster exists.
func (v View) MarkStore(ctx context.Context) error {
	if v.Store == nil {
		return v.StoreErr
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return v.Store.Mark(ctx, Origin(v.Facts.Self.Record))
}

// SaveSnapshot compares the members' hashes afresh, and saves a snapshot of a sound one to the store.
func (v View) SaveSnapshot(ctx context.Context, reason string) (backup.Snapshot, error) {
	return v.SaveSnapshotAfter(ctx, v.CompareHashes(ctx), reason)
}

// SaveSnapshotAfter is SaveSnapshot for a caller that has just compared the hashes itself.
func (v View) SaveSnapshotAfter(ctx context.Context, hashes decide.Comparison, reason string) (backup.Snapshot, error) {
	source, err := v.SnapshotSource(hashes)
	if err != nil {
		return backup.Snapshot{}, err
	}
	rec := v.Facts.Self.Record
	rec.Launch.ClusterID = source.ClusterID
	for _, p := range v.Facts.Peers {
		if p.Agent != nil && p.Agent.Record.Launch.ClusterID == source.ClusterID {
			rec.Lineage = rec.Lineage.Merge(p.Agent.Record.Lineage)
		}
	}
	conn, err := v.Etcd.Dial(source.Address)
	if err != nil {
		return backup.Snapshot{}, err
	}
	defer func() { _ = conn.Close() }()
	return v.Store.Save(ctx, pb.NewMaintenanceClient(conn), Origin(rec), reason)
}

// SnapshotSource is the etcd that a comparison allows a snapshot of.
func (v View) SnapshotSource(hashes decide.Comparison) (decide.Probe, error) {
	if !slices.ContainsFunc(v.Probes, func(p decide.Probe) bool { return p.ClusterID == v.clusterID() }) {
		return decide.Probe{}, fmt.Errorf("no etcd of cluster %s answers; run 'etcdboot status'", v.Cluster.Name)
	}
	sound, err := hashes.SnapshotSource(v.Facts)
	source, _ := v.Probe(sound.ID)
	return source, err
}
