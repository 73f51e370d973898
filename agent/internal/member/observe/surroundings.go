package observe

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// usualDataDir is etcd's in kubeadm and in the distributions' packages, or holds it.
	usualDataDir = "/var/lib/etcd"
	// volumeDepth reaches kops's var/etcd/data.
	volumeDepth = 3
	// resolveTimeout keeps a dead DNS server from holding up an intact member.
	resolveTimeout = time.Second
)

// lookUp finds which of the members' addresses are this machine's.
func (r Reading) lookUp(ctx context.Context, members ...config.Member) {
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	found := make([]decide.Locality, len(members))
	var wg sync.WaitGroup
	for i, member := range members {
		wg.Go(func() {
			switch own, err := network.Local(ctx, r.Root, member.Address); {
			case err != nil:
				r.Log.Debug("cannot tell whether "+member.Address+" is local", "error", err)
			case len(own) == 0:
				found[i].Answer = decide.No
			default:
				found[i] = decide.Locality{Answer: decide.Yes, Own: own}
			}
		})
	}
	wg.Wait()
	all := map[string]decide.Locality{}
	maps.Copy(all, r.Seen.Addresses)
	for i, member := range members {
		all[member.Address] = found[i]
	}
	r.Seen.Addresses = all
}

// surroundings searches for a cluster that a blank data directory does not show.
func (r Reading) surroundings(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, decide.AskTimeout)
	defer cancel()
	s := &r.Seen.Surroundings
	var remainsErr, noteErr error
	s.Remains, remainsErr = r.remains()
	s.Remembered, noteErr = r.Dir.Trace()
	s.ClientPort, s.PeerPort = r.taken(ctx, r.Cluster.Ports.Client), r.taken(ctx, r.Cluster.Ports.Peer)
	lone := decide.Lone(r.View.Self.Slots) && !r.View.DryRun
	if lone {
		_, err := r.Agents.Fetch(ctx, r.AgentAt(r.View.Host.Dial()))
		r.Seen.PortOpen = err == nil
	}
	for _, call := range r.Seen.Calls {
		if !call.Introduced && lone {
			// A lone founder calls back those that did not say who they are. Where no agent listens, it was a command.
			message, err := r.Agents.Fetch(ctx, r.AgentAt(call.From))
			if report := message.Report; report != nil {
				call.Member, call.ClusterID = report.Name, report.Record.Launch.ClusterID
			} else {
				call.Unknown = !errors.Is(err, syscall.ECONNREFUSED)
			}
		}
		s.Callers = append(s.Callers, call.Caller)
	}
	return errors.Join(remainsErr, noteErr)
}

// remains lists the root disk's records of other clusters, and the logs in the places where etcd usually lies.
func (r Reading) remains() (remains []decide.Remains, err error) {
	c, here := r.Cluster, record.MachineID{Machine: r.Seen.Root.MachineID, Instance: r.Identity.InstanceID}
	entries, err := os.ReadDir(r.Root.Path(hostfs.StateDir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, e := range entries {
		if name := e.Name(); e.IsDir() && name != c.Name {
			machine, readErr := datadir.Of(r.Root, config.Cluster{Name: name}).Machine()
			if err = errors.Join(err, readErr); machine != nil && machine.Volume.Launched() && !machine.Owner.Differs(here) {
				remains = append(remains, decide.Remains{Dir: path.Join(hostfs.StateDir, name), Cluster: name, Left: machine.Volume.Left})
			}
		}
	}
	dirs, usualErr := datadir.FindLogs(r.Root, usualDataDir, 1)
	near, depth := c.DataDir, 1
	if c.Volume != nil {
		near, depth = c.Volume.MountPoint, volumeDepth
	}
	nearby, nearErr := datadir.FindLogs(r.Root, near, depth)
	for _, dir := range append(dirs, nearby...) {
		found := decide.Remains{Dir: dir}
		// Without a record that can be read, the data is simply some etcd's.
		if rec, _ := datadir.Of(r.Root, config.Cluster{DataDir: dir}).Record(); rec != nil {
			found.Cluster, found.Left = rec.Cluster, rec.Left
		} else if i := slices.IndexFunc(r.Clusters, func(n config.Cluster) bool { return r.Root.Path(n.DataDir) == r.Root.Path(dir) }); i >= 0 {
			found.Cluster = r.Clusters[i].Name
		}
		remains = append(remains, found)
	}
	return remains, errors.Join(err, usualErr, nearErr)
}

// taken connects to the addresses that etcd would listen on. Binding them could keep their owner from restarting.
func (r Reading) taken(ctx context.Context, port uint16) string {
	ctx, cancel := context.WithTimeout(ctx, decide.StartTimeout/2)
	defer cancel()
	for _, ip := range r.View.Host.Occupies(network.ServingAddresses()) {
		address := netip.AddrPortFrom(ip, port).String()
		if conn, err := r.Dial(ctx, address); err == nil {
			_ = conn.Close()
			return address
		}
	}
	return ""
}
