// Package member is the loop that keeps this node a correct member of one cluster:
// observe the facts, decide, apply the plan, and look again.
package member

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"reflect"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/member/history"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// Setup is what a member is told by the node. It may change while the member runs.
type Setup struct {
	Cluster  config.Cluster
	Identity provider.Identity
	// Name is --member, or the member whose cloud volumes were claimed.
	Name string
	// Unsure says why the role is unknown. Then only an intact member may run.
	Unsure error
	// ConfigErr is set while Cluster is the last good configuration, and not the current one.
	ConfigErr error
	// Platform is the configuration's.
	Platform   config.Platform
	NewRuntime func(config.Cluster) runtime.Runtime
	// Fetch reads a CA at a URL, and OpenStore opens a cluster's backup store. Access changes whenever they would do so differently.
	Fetch     pki.Fetch
	OpenStore func(config.Cluster) (*backup.Repository, error)
	Access    string
	// Clusters are all of the node's: the backup store must not fill their disks, and their data is no trace of this one.
	Clusters []config.Cluster
}

// Member is this node's part in one cluster.
type Member struct {
	root hostfs.Root
	log  *slog.Logger
	// server is nil for a member that only looks, as `plan` does.
	server *peers.Server
	wake   chan struct{}

	// The fields below belong to the goroutine that calls Observe or Run.
	tools
	memory
	programs programs
	history  history.Log
	where    whereabouts
	lookout  lookout

	mu      sync.Mutex
	pending *Setup
	message decide.Message
	// latest is the last view, for the duties that run beside the loop.
	latest View
	// warnings are by topic, so that each is withdrawn by whoever raised it.
	warnings map[string]string
	changed  func()
	// claimed is when the member last told its peers that it is about to pause.
	claimed time.Time
}

// tools are what a Setup is turned into. A View carries those it was made with.
type tools struct {
	Setup
	Dir datadir.Dir
	PKI *pki.Manager
	// Store is nil if the cluster has none, or StoreErr says why it cannot be opened.
	Store    *backup.Repository
	StoreErr error
	Etcd     *client.Client
	Runtime  runtime.Runtime
	agents   *peers.Client
}

// New returns a member that can observe. It does no I/O.
func New(root hostfs.Root, setup Setup, log *slog.Logger) *Member {
	m := &Member{root: root, log: log.With("cluster", setup.Cluster.Name), wake: make(chan struct{}, 1), warnings: map[string]string{}}
	m.message = decide.Message{Protocol: peers.Protocol, Cluster: setup.Cluster.Name}
	m.equip(setup)
	return m
}

// Reconfigure gives the member a new setup for its next turn.
func (m *Member) Reconfigure(setup Setup) {
	m.mu.Lock()
	m.pending = &setup
	m.mu.Unlock()
	m.Wake()
}

// Wake makes the loop look again now.
func (m *Member) Wake() {
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// Close releases connections, and stops etcd if it is a child process.
func (m *Member) Close() error {
	if m.server != nil {
		m.server.Withdraw(m.Cluster.Name)
	}
	m.programs.close()
	m.agents.Close()
	m.Etcd.Close()
	return m.Runtime.Close()
}

func (m *Member) takePendingSetup() {
	m.mu.Lock()
	pending := m.pending
	m.pending = nil
	m.mu.Unlock()
	if pending != nil {
		m.equip(*pending)
	}
}

// equip rebuilds only the tools whose settings changed.
func (m *Member) equip(setup Setup) {
	old, c := m.Cluster, &setup.Cluster
	m.where.configured = *c
	if m.Runtime == nil {
		m.Runtime = setup.NewRuntime(*c)
	} else {
		// Only a look at the disks may move the member.
		*c = inPlace(*c, placeOf(old))
		c.Etcd.Runtime, c.Etcd.Manifest = old.Etcd.Runtime, old.Etcd.Manifest
	}
	if m.PKI == nil || !reflect.DeepEqual(old.PKI, c.PKI) || m.Access != setup.Access {
		if m.PKI != nil {
			m.agents.Close()
			m.Etcd.Close()
		}
		m.PKI = pki.ForCluster(m.root, *c, setup.Fetch)
		m.agents = peers.NewClient(c.Name, m.PKI.PeerTLS, m.dial)
		m.agents.Caller = m.caller
		m.Etcd = client.NewClient(m.PKI.ClientTLS, m.dial)
	}
	if !reflect.DeepEqual(old.Backup, c.Backup) || m.Access != setup.Access || !reflect.DeepEqual(m.Clusters, setup.Clusters) {
		m.Store, m.StoreErr, m.store = nil, nil, storeMemory{}
		if c.Backup != nil {
			m.Store, m.StoreErr = setup.OpenStore(*c)
		}
	}
	m.Setup, m.Dir = setup, datadir.Of(m.root, *c)
}

// dial resolves names as the host does, afresh for every connection.
func (m *Member) dial(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := network.Resolve(ctx, m.root, host)
	for _, ip := range ips {
		var conn net.Conn
		if conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ip.String(), port)); err == nil {
			return conn, nil
		}
	}
	if err == nil {
		err = errors.New(host + " has no address")
	}
	return nil, err
}

// daemon reports whether this member may change anything.
func (m *Member) daemon() bool { return m.server != nil }

// View returns the loop's last view.
func (m *Member) View() View {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.latest
}
