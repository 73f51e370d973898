package config

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"path"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func newFile() *file {
	f := &file{Config: Config{Platform: PlatformAuto, Metrics: Metrics{Listen: "127.0.0.1:2377"}}}
	for _, section := range vocabulary.Sections {
		f.Sections = append(f.Sections, section())
	}
	return f
}

func clusterKey(i int) string { return fmt.Sprintf("clusters[%d]", i) }

// fillDefaults builds f.Clusters from what was written.
func (f *file) fillDefaults(root hostfs.Root) {
	runtime := RuntimeProcess
	// This is sd_booted(3)'s test.
	if info, err := os.Stat(root.Path("/run/systemd/system")); err == nil && info.IsDir() {
		runtime = RuntimeSystemd
	}
	for _, written := range f.clusters {
		c := written.Cluster
		if pki := cmp.Or(written.ownPKI, f.pki); pki != nil {
			c.PKI = pki.withDefaults(c.Name)
		}
		f.Clusters = append(f.Clusters, c.withDefaults(runtime))
	}
	f.assignMetricsPorts()
}

// withDefaults fills in the defaults that follow from other keys, or from the host.
func (c Cluster) withDefaults(runtime Runtime) Cluster {
	if c.Volume != nil && c.Volume.MountPoint != "" && c.Kops != nil {
		c.DataDir = cmp.Or(c.DataDir, path.Join(c.Volume.MountPoint, "etcdboot-data"))
	} else if c.Volume != nil && c.Volume.MountPoint != "" {
		c.DataDir = cmp.Or(c.DataDir, path.Join(c.Volume.MountPoint, "data"))
	}
	c.DataDir = cmp.Or(c.DataDir, path.Join("/var/lib/etcd", c.Name))
	c.Etcd.Runtime = cmp.Or(c.Etcd.Runtime, runtime)
	manifest := "etcd-" + c.Name + ".yaml"
	if c.Name == "main" {
		manifest = "etcd.yaml"
	}
	c.Etcd.Manifest = cmp.Or(c.Etcd.Manifest, path.Join("/etc/kubernetes/manifests", manifest))
	return c
}

func (p PKI) withDefaults(cluster string) PKI {
	// A separate peer CA never borrows the other CA's key.
	if p.PeerCACert == "" {
		p.PeerCACert, p.PeerCAKey = p.CACert, p.CAKey
	}
	if p.PeerCAKey == "" {
		p.Peer = cmp.Or(p.Peer, p.Server)
	}
	if p.CAKey == "" {
		p.Client = cmp.Or(p.Client, p.Server)
	}
	p.Dir = cmp.Or(p.Dir, path.Join(hostfs.StateDir, cluster, "pki"))
	return p
}

// assignMetricsPorts gives each static pod a port for the kubelet's probes.
func (f *file) assignMetricsPorts() {
	used := []uint16{f.Metrics.port(), f.FleetLock.port()}
	for _, c := range f.Clusters {
		used = append(used, c.Ports.Client, c.Ports.Peer, c.Ports.Agent, c.Ports.Metrics)
		used = slices.Concat(used, portsOf(c.Listen.Clients), portsOf(c.Listen.Metrics), portsOf(c.Listen.HTTP))
	}
	next := uint16(2381)
	for i, c := range f.Clusters {
		if c.Etcd.Runtime == RuntimeStaticPod && c.Ports.Metrics == 0 {
			for slices.Contains(used, next) {
				next++
			}
			f.Clusters[i].Ports.Metrics = next
			next++
		}
	}
}

// port is 0 when the endpoint is off.
func (m Metrics) port() uint16 {
	_, text, _ := net.SplitHostPort(m.Listen)
	number, _ := port.parse(text)
	return number
}
