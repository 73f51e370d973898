package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// generationSpan is more revisions than any one generation can use.
const generationSpan = 1e12

// blamedError is a failure that the source itself is to blame for.
type blamedError struct {
	error
	blame decide.Blame
}

func (e blamedError) Unwrap() error { return e.error }

// noteSeedFailure makes a failed attempt a fact for the next decision.
func (m *Member) noteSeedFailure(ctx context.Context, seed decide.Seed, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	blamed, _ := errors.AsType[blamedError](err)
	m.seed = decide.SeedFailure{Order: seed.Order.Token, Reason: err.Error(), Blame: blamed.blame}
	return err
}

// stageSeed builds the first member of a recovered cluster, beside the old data.
func (m *Member) stageSeed(ctx context.Context, v *View, step decide.Step) error {
	if err := m.Dir.DropStaged(); err != nil {
		return err
	}
	scratch, err := m.Dir.Scratch()
	if err != nil {
		return err
	}
	defer func() { m.warnErr("scratch", m.Dir.DropScratch()) }()
	seed, order := step.Seed, step.Seed.Order
	file, source, err := m.seedSource(ctx, v, seed, scratch)
	if err != nil {
		return err
	}
	if err := m.programs.fitSeed(ctx, m, v, source); err != nil {
		return err
	}
	if err := v.canManage(source); err != nil {
		return err
	}
	rec := step.Record
	if source.ClusterID != 0 {
		rec.Lineage = rec.Lineage.Merge(lineageOf(source.Origin).Next(record.ID(source.ClusterID)))
	}
	start := record.Start{Source: source.Name, ClusterID: record.ID(source.ClusterID), Revision: source.Revision}
	rec.Lineage.Start = seed.Start(start, seed.FromSurvivor && start.ClusterID == v.Facts.Self.Record.Launch.ClusterID)
	// The clock keeps revisions rising even when every record of earlier generations is gone.
	rec.Lineage.Floor = max(time.Now().UnixMicro(), max(rec.Lineage.Floor, source.Revision)+generationSpan)
	seat := record.Seat{Name: v.Facts.Self.Name, PeerURL: v.Facts.Self.PeerURL}
	if err := m.Dir.StageSeed(file, seat, order.Token, rec.Lineage.Floor, agentKeys(seed)); err != nil {
		return err
	}
	if seed.Prove {
		if err := m.proveSeed(ctx, v); err != nil {
			return errors.Join(fmt.Errorf("etcd does not serve %s: %w", source.Name, err), m.Dir.DropStaged())
		}
	}
	staged, err := m.Dir.ReadStaged(v.disk.serial)
	if err != nil {
		return err
	}
	rec.Members = []record.Member{{ID: staged.MemberID, Name: seat.Name, PeerURL: seat.PeerURL}}
	m.log.Info("restored", "source", source.Name, "revision", source.Revision, "newRevision", rec.Lineage.Floor, "generation", rec.Lineage.Generation)
	if err := m.recordStaged(v, rec); err != nil {
		return err
	}
	m.warnErr("imported", m.Dir.DropImported())
	return nil
}

// agentKeys leaves no lock in the new cluster, and the tombstones of today.
func agentKeys(seed decide.Seed) datadir.KeyEdit {
	known := slices.Concat(seed.Staying, seed.Order.Left)
	edit := datadir.KeyEdit{Drop: func(key []byte) bool { return client.Outdated(key, known) }}
	for _, name := range seed.Order.Left {
		edit.Put = append(edit.Put, client.Tombstone(name))
	}
	return edit
}

// seedSource puts a verified database file in the scratch directory, and says what it is.
func (m *Member) seedSource(ctx context.Context, v *View, seed decide.Seed, scratch string) (file string, s backup.Snapshot, err error) {
	file = m.root.Path(scratch, "source.db")
	name := seed.Source.Snapshot
	switch {
	case seed.Source.Empty:
		return file, backup.Snapshot{Name: "an empty database"}, datadir.WriteEmptyDatabase(file)
	case seed.Source.File != "":
		if err = hostfs.CopyFile(m.root.Path(seed.Source.File), file, 0o600); err == nil {
			s, err = backup.InspectFile(file)
		}
		if err == nil {
			err = CheckUnchanged(seed.Source, s)
		}
		s.Name = "the file " + seed.Source.File
		return file, s, err
	case seed.FromSurvivor:
		if s, err = m.snapshotSurvivor(ctx, v, scratch, file); err != nil {
			return file, s, err
		}
		if name = seed.Instead(s.Revision); name == "" {
			return file, s, nil
		}
		if err := hostfs.Remove(file); err != nil {
			return file, s, err
		}
	}
	s, err = m.fetchSnapshot(ctx, name, file)
	if errors.Is(err, backup.ErrDamaged) || errors.Is(err, store.ErrNotFound) {
		m.log.Error("skipping a damaged snapshot", "snapshot", name, "error", err)
		m.store.damaged = append(m.store.damaged, name)
		err = blamedError{err, decide.BlameSnapshot}
	}
	s.Name = "snapshot " + name
	return file, s, err
}

func (m *Member) fetchSnapshot(ctx context.Context, name, file string) (backup.Snapshot, error) {
	if m.Store == nil {
		return backup.Snapshot{}, cmp.Or(m.StoreErr, errors.New("no backup.store is configured"))
	}
	s, err := m.Store.Find(ctx, name)
	if err == nil {
		err = m.fitsNow("restoring "+s.Name, s.DatabaseSize)
	}
	if err != nil {
		return s, err
	}
	return m.Store.Fetch(ctx, s, file)
}
