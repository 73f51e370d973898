// Package member is this node's part in one cluster. It puts the loop together with what it reads, applies and runs.
package member

import (
	"context"
	"crypto/tls"
	"log/slog"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/member/loop"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
)

// Member only looks, until Run is called.
type Member struct {
	*loop.Loop
	world *world
	// warned is the last warning that a look has logged.
	warned string
}

// New does no I/O.
func New(root hostfs.Root, setup deps.Setup, log *slog.Logger) *Member {
	m := &Member{world: new(world)}
	set := deps.Set{Root: root, Log: log.With("cluster", setup.Cluster.Name), Caller: m.caller}
	m.world.set.Store(set.With(setup))
	m.Loop = loop.New(m.world, setup.Cluster.Name, set.Log)
	return m
}

// Run keeps the member converged until ctx ends. It calls changed when its status has.
func (m *Member) Run(ctx context.Context, server *peers.Server, changed func()) {
	name := m.Deps().Cluster.Name
	source := peers.Source{
		TLS: func() (*tls.Config, error) { return m.Deps().PKI.PeerTLS() }, Message: m.Message, Wake: m.Wake,
		Preload: func(ctx context.Context) error { return m.Deps().Dir.Preload(ctx) },
		Backups: func() store.Store { return m.Deps().SharedBackups() },
	}
	m.world.server, m.world.applier.Offer = server, func(address string) error { return server.Offer(name, address, source) }
	defer server.Withdraw(name)
	m.Loop.Run(ctx, changed)
}

// Reconfigure gives the member a new setup for its next look.
func (m *Member) Reconfigure(setup deps.Setup) {
	m.world.pending.Store(&setup)
	m.Wake()
}

// Deps are what the member works with now.
func (m *Member) Deps() *deps.Set { return m.world.set.Load() }

// Close releases connections, and ends etcd if it is a child process.
func (m *Member) Close() error { return m.Deps().Close() }

func (m *Member) caller() peers.Caller {
	if r := m.Message().Report; r != nil && r.Disk != decide.Foreign && !r.Record.Left {
		return peers.Caller{Member: r.Name, ClusterID: r.Record.Launch.ClusterID}
	}
	return peers.Caller{}
}

// Observe looks and decides as Run would, and changes nothing.
func (m *Member) Observe(ctx context.Context) View {
	view, plan := m.Look(ctx)
	m.logWarning(view)
	return View{&view, m.Deps(), plan}
}

// Glance is Observe as far as it comes without the backup store, and with no plan.
func (m *Member) Glance(ctx context.Context) View {
	view := m.LookUntil(ctx, decide.ReadStore, decide.ReadChanges)
	return View{View: &view, Set: m.Deps()}
}

// View returns the last view of Run.
func (m *Member) View() View {
	view, plan := m.Last()
	return View{&view, m.Deps(), plan}
}

func (m *Member) logWarning(v decide.View) {
	if v.Warning != m.warned && v.Warning != "" {
		m.Deps().Log.Warn(v.Warning)
	}
	m.warned = v.Warning
}

// Where returns the cluster as it is run on this machine, which is not as configured while a change of place is set aside.
func (m *Member) Where(ctx context.Context) config.Cluster {
	m.logWarning(m.LookUntil(ctx, decide.ReadAddresses))
	return m.Deps().Cluster
}

// Endpoints returns the local member's client URL, or those of all members on a machine that is none.
// It asks no peer, so it is quick during an outage too.
func (m *Member) Endpoints(ctx context.Context) (urls []string) {
	if v := m.LookUntil(ctx, decide.ReadPeers); v.Spec.Name != "" {
		return []string{"https://" + m.listening(ctx, v.ClientAddresses())}
	}
	c := m.Deps().Cluster
	for _, member := range c.Members {
		urls = append(urls, c.ClientURL(member.Address))
	}
	return urls
}

// listening picks the address at which something listens, or else the first.
func (m *Member) listening(ctx context.Context, addresses []string) string {
	if len(addresses) == 1 {
		return addresses[0]
	}
	ctx, cancel := context.WithTimeout(ctx, decide.StartTimeout)
	defer cancel()
	for _, address := range addresses {
		if conn, err := m.Deps().Dial(ctx, address); err == nil {
			_ = conn.Close()
			return address
		}
	}
	return addresses[0]
}
