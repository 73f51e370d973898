package adopt

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
)

// readPodNames returns the members' addresses, which etcd-manager keeps in its pod's own hosts file and nowhere else.
// Any other container on the node could claim the same names, so only a manager that holds this volume is believed.
func readPodNames(root hostfs.Root, volume string) (map[string]netip.Addr, error) {
	own, err := os.Stat(root.Path(volume, "state"))
	if err != nil {
		return nil, err
	}
	// root.Path would follow these links as if they led to the host's root.
	containers, err := filepath.Glob(filepath.Join(root.Path("/proc"), "[0-9]*", "root"))
	names := map[string]netip.Addr{}
	for _, container := range containers {
		command, _ := os.ReadFile(filepath.Join(filepath.Dir(container), "cmdline"))
		if program, _, _ := strings.Cut(string(command), "\x00"); filepath.Base(program) != etcdManager {
			continue
		}
		if its, err := os.Stat(filepath.Join(container, "rootfs", volume, "state")); err == nil && os.SameFile(own, its) {
			data, _ := os.ReadFile(filepath.Join(container, hostsfile.Path)) // The pod may just have gone.
			maps.Copy(names, hostsfile.OfEtcdManager(string(data)))
		}
	}
	return names, err
}

// dial also knows the names that the host does not yet.
func (p place) dial(ctx context.Context, address string) (net.Conn, error) {
	if host, port, err := net.SplitHostPort(address); err == nil && p.Names[host].IsValid() {
		address = net.JoinHostPort(p.Names[host].String(), port)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func (j *journal) podNames() map[string]netip.Addr {
	names := map[string]netip.Addr{}
	for _, p := range j.Places {
		maps.Copy(names, p.Names)
	}
	return names
}

// keepPodNames gives the host the names before their pod goes. They are the agent's from then on.
func (j *journal) keepPodNames(root hostfs.Root) (err error) {
	if names := j.podNames(); len(names) > 0 {
		_, err = hostsfile.Update(root, names)
	}
	return err
}
