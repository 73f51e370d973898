package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// generationSpan is more revisions than any one generation can use.
	generationSpan = 1e12
	// survivorTimeout bounds how long the private etcd may take to read a survivor's data.
	survivorTimeout = 10 * time.Minute
)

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
	file, source, err := m.seedSource(ctx, v, step, scratch)
	if err != nil {
		return err
	}
	if err := m.programs.fitSeed(ctx, m, v, source); err != nil {
		return err
	}
	rec := step.Record
	if source.ClusterID != 0 {
		rec.Lineage = rec.Lineage.Merge(lineageOf(source.Origin).Next(record.ID(source.ClusterID)))
	}
	// The clock keeps revisions rising even when every record of earlier generations is gone.
	rec.Lineage.Floor = max(time.Now().UnixMicro(), max(rec.Lineage.Floor, source.Revision)+generationSpan)
	seat := record.Seat{Name: v.Facts.Self.Name, PeerURL: v.Facts.Self.PeerURL}
	if err := m.Dir.StageSeed(file, seat, step.Order.Token, rec.Lineage.Floor); err != nil {
		return err
	}
	staged, err := m.Dir.ReadStaged(v.disk.serial)
	if err != nil {
		return err
	}
	rec.Members = []record.Member{{ID: staged.MemberID, Name: seat.Name, PeerURL: seat.PeerURL}}
	m.log.Info("restored", "source", source.Name, "revision", source.Revision, "newRevision", rec.Lineage.Floor, "generation", rec.Lineage.Generation)
	return m.recordStaged(v, rec)
}

// CanRestore says why a snapshot cannot be opened by a version of etcd, or nil.
func CanRestore(s backup.Snapshot, version etcd.Version) error {
	if steps := version.Minor - s.Version.Minor; !s.Version.IsZero() && (steps < 0 || steps > 1) {
		return fmt.Errorf("%s holds etcd %s data, which etcd %s must not open; set etcd.version to %[2]s and upgrade afterwards", s.Name, s.Version.Series(), version)
	}
	return nil
}

// seedSource puts a verified database file in the scratch directory, and says what it is.
func (m *Member) seedSource(ctx context.Context, v *View, step decide.Step, scratch string) (string, backup.Snapshot, error) {
	file, source := m.root.Path(scratch, "source.db"), step.Order.Source
	switch {
	case source.Empty:
		return file, backup.Snapshot{Name: "an empty database"}, datadir.WriteEmptyDatabase(file)
	case source.File != "":
		if err := hostfs.CopyFile(m.root.Path(source.File), file, 0o600); err != nil {
			return "", backup.Snapshot{}, err
		}
		s, err := backup.InspectFile(file)
		s.Name = source.File
		return file, s, err
	case !step.FromSurvivor:
		s, err := m.fetchSnapshot(ctx, file, func(s backup.Snapshot) bool { return source.Snapshot == "" || s.Name == source.Snapshot })
		return file, s, err
	}

	if err := m.snapshotSurvivor(ctx, v, scratch, file); lacksRoom(err) {
		return "", backup.Snapshot{}, err
	} else if err != nil {
		return "", backup.Snapshot{}, fmt.Errorf("cannot read the surviving data: %w; 'etcdboot recover --snapshot NAME' recovers without it", err)
	}
	own, err := backup.InspectFile(file)
	own.Name, own.Origin = "this member's data", Origin(v.Facts.Self.Record)
	if err != nil || m.Store == nil || !step.Order.AcceptLoss {
		return file, own, err
	}
	// A survivor that was cut off long ago can be older than a snapshot.
	later := m.root.Path(scratch, "later.db")
	s, err := m.fetchSnapshot(ctx, later, func(s backup.Snapshot) bool {
		related := s.ClusterID == own.ClusterID || s.Generation > own.Generation
		return related && cmp.Or(cmp.Compare(s.Generation, own.Generation), cmp.Compare(s.Revision, own.Revision)) > 0
	})
	if err == nil || lacksRoom(err) {
		return later, s, err
	} else if !errors.Is(err, errNoSnapshot) {
		m.log.Warn("cannot tell whether the store holds anything later than this member's data", "error", err)
	}
	return file, own, nil
}

var errNoSnapshot = errors.New("the store holds no good snapshot to use; run 'etcdboot snapshot list'")

// fetchSnapshot fetches the best wanted snapshot that is not damaged.
func (m *Member) fetchSnapshot(ctx context.Context, file string, wanted func(backup.Snapshot) bool) (backup.Snapshot, error) {
	if m.Store == nil {
		return backup.Snapshot{}, cmp.Or(m.StoreErr, errors.New("no backup.store is configured"))
	}
	all, err := m.Store.List(ctx)
	if err != nil {
		return backup.Snapshot{}, err
	}
	for _, s := range all {
		if !wanted(s) {
			continue
		}
		// An older snapshot that does fit is no substitute.
		if err := m.fitsNow("restoring "+s.Name, s.DatabaseSize); err != nil {
			return s, err
		}
		err := m.Store.Fetch(ctx, s, file)
		if errors.Is(err, backup.ErrDamaged) {
			m.log.Error("skipping a damaged snapshot", "snapshot", s.Name, "error", err)
			continue
		}
		if err == nil && s.Foreign {
			var inside backup.Snapshot
			inside, err = backup.InspectFile(file)
			s.Revision, s.Version = inside.Revision, inside.Version
		}
		return s, err
	}
	return backup.Snapshot{}, errNoSnapshot
}

// snapshotSurvivor has the member's own etcd apply a copy of its whole log, alone and on
// loopback, and takes a snapshot of that. The original is not touched.
func (m *Member) snapshotSurvivor(ctx context.Context, v *View, scratch, file string) (err error) {
	size, err := m.Dir.SizeOfCopies()
	if err != nil {
		return err
	}
	if err := m.fitsNow("recovering from this member's data", size); err != nil {
		return err
	}
	spec := v.Spec
	spec.DataDir, spec.ForceNewCluster = path.Join(scratch, "copy"), true
	if err := m.Dir.CopyCommitted(spec.DataDir); err != nil {
		return err
	}
	addresses, err := freeLoopbackAddresses(2)
	if err != nil {
		return err
	}
	spec.ClientURL, spec.PeerURL = "https://"+addresses[0], "https://"+addresses[1]
	spec.ListenClientURLs, spec.ListenPeerURLs = []string{spec.ClientURL}, []string{spec.PeerURL}

	ctx, cancel := context.WithTimeout(ctx, survivorTimeout)
	defer cancel()
	defer func() {
		// The copy's room is needed for what follows.
		if err = errors.Join(err, m.Runtime.Stop(context.WithoutCancel(ctx))); err == nil {
			err = os.RemoveAll(m.root.Path(spec.DataDir))
		}
	}()
	if err := m.Runtime.Start(ctx, spec); err != nil {
		return err
	}
	for {
		if probe, err := m.Etcd.Probe(ctx, addresses[0]); err == nil && probe.Members != nil {
			break
		}
		if state, err := m.Runtime.State(ctx); err == nil && state.Exits > v.Process.Exits {
			return errors.New("etcd exited: " + state.LastOutput)
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
	conn, err := m.Etcd.Dial(addresses[0])
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	return backup.Stream(ctx, pb.NewMaintenanceClient(conn), file)
}

func freeLoopbackAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = listener.Close() }()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
