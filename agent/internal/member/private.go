package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// privateTimeout bounds how long a private etcd may take to read its data.
const privateTimeout = 10 * time.Minute

// snapshotSurvivor has the member's own etcd apply a copy of its whole log, and takes a snapshot of that. The original is not touched.
func (m *Member) snapshotSurvivor(ctx context.Context, v *View, scratch, file string) (s backup.Snapshot, err error) {
	// Only what is read and is wrong counts against the data. etcd may exit for any reason.
	damage, _, err := m.Dir.InspectDatabase(v.Spec.Program.Version)
	if damage != "" {
		return s, blamedError{errors.New("its database is damaged: " + damage), decide.BlameSurvivor}
	} else if err == nil {
		err = m.snapshotCopy(ctx, v, path.Join(scratch, "copy"), file)
	}
	if lacksRoom(err) {
		return s, err
	} else if err != nil {
		return s, fmt.Errorf("cannot read the surviving data: %w; 'etcdboot recover --snapshot NAME' recovers without it", err)
	}
	s, err = backup.InspectFile(file)
	s.Name, s.Origin = "the data on "+v.Facts.Self.Name, Origin(v.Facts.Self.Record)
	return s, err
}

func (m *Member) snapshotCopy(ctx context.Context, v *View, dataDir, file string) error {
	spec := v.Spec
	spec.DataDir, spec.ForceNewCluster = dataDir, true
	size, err := m.Dir.SizeOfCopies()
	if err != nil {
		return err
	}
	if err := m.fitsNow("recovering from this member's data", size); err != nil {
		return err
	}
	if err := m.Dir.CopyCommitted(spec.DataDir); err != nil {
		return err
	}
	err = m.withPrivateEtcd(ctx, v, spec, func(ctx context.Context, address string) error {
		conn, err := m.Etcd.Dial(address)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		return backup.Stream(ctx, pb.NewMaintenanceClient(conn), file)
	})
	if err != nil {
		return err
	}
	// The copy's room is needed for what follows.
	return os.RemoveAll(m.root.Path(spec.DataDir))
}

// proveSeed has the new member's etcd serve the staged seed, before any disk is committed to it.
func (m *Member) proveSeed(ctx context.Context, v *View) error {
	spec := v.Spec
	spec.DataDir = m.Dir.StagedDataDir()
	spec.Program, _ = m.programs.shelf.Locate(v.choice.newcomer)
	return m.withPrivateEtcd(ctx, v, spec, func(context.Context, string) error { return nil })
}

// withPrivateEtcd runs an etcd alone and on loopback, and calls use once it has answered a linearizable read.
func (m *Member) withPrivateEtcd(ctx context.Context, v *View, spec etcd.Spec, use func(ctx context.Context, address string) error) (err error) {
	addresses, err := freeLoopbackAddresses(2)
	if err != nil {
		return err
	}
	spec.ClientURL, spec.PeerURL = "https://"+addresses[0], "https://"+addresses[1]
	spec.ListenClientURLs, spec.ListenPeerURLs = []string{spec.ClientURL}, []string{spec.PeerURL}

	ctx, cancel := context.WithTimeout(ctx, privateTimeout)
	defer cancel()
	defer func() { err = errors.Join(err, m.Runtime.Stop(context.WithoutCancel(ctx))) }()
	if err := m.Runtime.Start(ctx, spec); err != nil {
		return err
	}
	for {
		if probe, err := m.Etcd.Probe(ctx, addresses[0]); err == nil && probe.Members != nil {
			return use(ctx, addresses[0])
		}
		if state, err := m.Runtime.State(ctx); err == nil && state.Exits > v.Process.Exits {
			return errors.New("etcd exited: " + state.LastOutput)
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
	}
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
