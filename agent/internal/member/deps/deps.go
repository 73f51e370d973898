// Package deps holds what a member works with: its directory, certificates, clients, store and runtime.
package deps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"reflect"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/record"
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

// Set is what a Setup is turned into. It never changes: With and At return another.
type Set struct {
	// Setup has the cluster as it is run, and Configured as the configuration has it.
	Setup
	Configured config.Cluster
	Root       hostfs.Root
	Log        *slog.Logger
	Dir        datadir.Dir
	PKI        *pki.Manager
	// Store is nil if the cluster has none, or StoreErr says why it cannot be opened.
	Store    *backup.Repository
	StoreErr error
	Etcd     *client.Client
	Agents   *peers.Client
	Runtime  runtime.Runtime
	// Caller is how this agent introduces itself to those that it asks.
	Caller func() peers.Caller
}

// With takes a new setup, and rebuilds only what that changes. The member stays in its place.
func (d Set) With(setup Setup) *Set {
	old, c := d.Cluster, setup.Cluster
	if d.Configured = c; d.Runtime == nil {
		d.Runtime = setup.NewRuntime(c)
	} else {
		c = InPlace(c, PlaceOf(old))
		c.Etcd.Runtime, c.Etcd.Manifest = old.Etcd.Runtime, old.Etcd.Manifest
	}
	if d.PKI == nil || !reflect.DeepEqual(old.PKI, c.PKI) || d.Access != setup.Access {
		d.closeClients()
		d.PKI = pki.ForCluster(d.Root, c, setup.Fetch)
		d.Agents, d.Etcd = peers.NewClient(c.Name, d.PKI.PeerTLS, d.Dial), client.NewClient(d.PKI.ClientTLS, d.Dial)
		d.Agents.Caller = d.Caller
	}
	if !reflect.DeepEqual(old.Backup, c.Backup) || d.Access != setup.Access || !reflect.DeepEqual(d.Clusters, setup.Clusters) {
		if d.Store, d.StoreErr = nil, nil; c.Backup != nil {
			d.Store, d.StoreErr = setup.OpenStore(c)
		}
	}
	setup.Cluster = c
	d.Setup, d.Dir = setup, datadir.Of(d.Root, c)
	return &d
}

// At points the set at a place. An etcd that another runtime was told to run must have been stopped.
func (d Set) At(place record.Place) *Set {
	c := InPlace(d.Configured, place)
	old, now := PlaceOf(d.Cluster), PlaceOf(c)
	otherRuntime := d.Cluster.Etcd.Runtime != c.Etcd.Runtime || c.Etcd.Runtime == config.RuntimeStaticPod && d.Cluster.Etcd.Manifest != c.Etcd.Manifest
	// A child process is told its directory at each start, and would end with its runtime.
	if otherRuntime || c.Etcd.Runtime != config.RuntimeProcess && (old.DataDir != now.DataDir || old.Device.MountPoint != now.Device.MountPoint) {
		_ = d.Runtime.Close()
		d.Runtime = d.NewRuntime(c)
	}
	d.Cluster, d.Dir = c, datadir.Of(d.Root, c)
	return &d
}

func (d *Set) closeClients() {
	if d.PKI != nil {
		d.Agents.Close()
		d.Etcd.Close()
	}
}

// Close releases connections, and ends etcd if it is a child process.
func (d *Set) Close() error {
	d.closeClients()
	return d.Runtime.Close()
}

// Dial resolves names as the host does, afresh for every connection.
func (d *Set) Dial(ctx context.Context, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := network.Resolve(ctx, d.Root, host)
	for _, ip := range ips {
		var conn net.Conn
		if conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(ip.String(), port)); err == nil {
			return conn, nil
		}
	}
	return nil, cmp.Or(err, errors.New(host+" has no address"))
}

// AgentAt is the host:port of the agent on a host.
func (d *Set) AgentAt(host string) string { return etcd.HostPort(host, d.Cluster.Ports.Agent) }

// Binaries is the volume's cache of etcd.
func (d *Set) Binaries() datadir.BinaryCache {
	return datadir.BinaryCache{Root: d.Root, Dir: d.Cluster.StateDir()}
}

// SnapshotFiles reads the files that an operator names, with this cluster's key.
func (d *Set) SnapshotFiles() backup.Files {
	return backup.Files{Guard: room.Guard{Root: d.Root, Clusters: d.Clusters}, KeysOf: []config.Cluster{d.Cluster}}
}

// ExplainCertificates keeps an operator from making a CA that another tool is about to make.
func (d *Set) ExplainCertificates(err error) error {
	var missing *fs.PathError
	if d.Cluster.Membership == config.MembershipExternal && errors.Is(err, fs.ErrNotExist) && errors.As(err, &missing) {
		return fmt.Errorf("%s is missing; kubeadm makes the CA when it sets this node up, so do not run 'etcdboot pki init'", missing.Path)
	}
	return err
}

// CanManage says why no other member could join a cluster with this data, or nil. etcd takes a certificate's common name as the user.
func (d *Set) CanManage(s backup.Snapshot) error {
	if !s.Access.Restricted {
		return nil
	}
	config, err := d.PKI.ClientTLS()
	if err != nil {
		return err
	}
	if user := config.Certificates[0].Leaf.Subject.CommonName; !s.Access.Admits(user) {
		return fmt.Errorf("%s has etcd's authentication on, and no user %q with the root role, so the agent could add no member; "+
			"'etcdboot auth setup --snapshot FILE --out COPY' adds that user to a copy, which can be restored", s.Name, user)
	}
	return nil
}

// FirstBootPath is the file that says, until the next boot, that this machine had never been a member.
func (d *Set) FirstBootPath() string { return d.Root.Path(hostfs.RunDir, d.Cluster.Name+".first-boot") }
