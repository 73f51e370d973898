package decide

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Config is what decisions need of a cluster's configuration.
type Config struct {
	Name    string
	Members []ConfiguredMember
	Ports   Ports
	Listen  Listen
	// Place is where the member is run, and Configured where the configuration would have it.
	Place, Configured     record.Place
	Etcd                  EtcdConfig
	External, AutoRecover bool
	ReplaceAfter          time.Duration
	// BackupEvery is 0 without a store. StoreErr says why that cannot be opened.
	BackupEvery time.Duration
	StoreErr    error
	// InDirectory is true if snapshots go to a directory, on the data volume or elsewhere, which other members may not see.
	InDirectory bool
	// StreamEvery is 0 if no changes are shipped, and DrillEvery if no restore is tried.
	StreamEvery, DrillEvery time.Duration
	// Backup and PKI change whenever those sections do.
	Backup, PKI string
	ExtraSANs   []string
	// Founders is discovery.size, or 0.
	Founders int
	// Kops is nil unless the volume has etcd-manager's layout.
	Kops *Kops
	// Neighbours are the node's other clusters.
	Neighbours []string
	Compared   Compared
	// Invalid is set while this is the last good configuration, and not the current one.
	Invalid error
}

// ConfiguredMember is an entry of `members`.
type ConfiguredMember struct{ Name, Address string }

// Ports are the same on every member. Metrics is 0 if etcd serves none.
type Ports struct{ Client, Peer, Agent, Metrics uint16 }

// Identity is what the platform and the command line say of this machine.
type Identity struct {
	// Flag is --member, or the member whose cloud volumes were claimed.
	Flag, Tag, Hostname, Instance string
	// Platform is the configuration's.
	Platform string
	// Expected is true if the machine's role is etcd. Unsure says why the role is unknown.
	Expected bool
	Unsure   error
}

func (c Config) member(name string) (ConfiguredMember, bool) {
	return find(c.Members, func(m ConfiguredMember) bool { return m.Name == name })
}

func (c Config) peerURL(address string) string {
	return "https://" + etcd.HostPort(address, c.Ports.Peer)
}
func (c Config) clientURL(address string) string {
	return "https://" + etcd.HostPort(address, c.Ports.Client)
}

func (c Config) slots() (all []record.Slot) {
	for _, m := range c.Members {
		all = append(all, record.Slot{Name: m.Name, PeerURL: c.peerURL(m.Address)})
	}
	slices.SortFunc(all, func(a, b record.Slot) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// stateFile is the host path of one of the cluster's records on the root disk.
func (c Config) stateFile(name string) string { return path.Join("/var/lib/etcdboot", c.Name, name) }

// StaticPod is the runtime that runs images, where the others run binaries.
const StaticPod = "static-pod"

// EtcdConfig is the `etcd` section of a cluster's configuration.
type EtcdConfig struct {
	Runtime, Version, Binary, Image, Manifest string
	Flags, Env                                map[string]string
}

// Key identifies what an operator has asked etcd to be started with. It is stored with a failed trial,
// so the text that is hashed must never change, or a new agent would try the same again.
func Key(c EtcdConfig, binary record.Stamp, s etcd.Spec, trust string) string {
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(c.Flags)) {
		flags = append(flags, name+":"+c.Flags[name])
	}
	files := func(f etcd.TLSFiles) string { return "{" + f.CA + " " + f.Cert + " " + f.Key + "}" }
	text := fmt.Sprintf("{%s %s %s %s %s map[%s]} {%d %d} {%s %s %s %s %s [%s] [%s] %s %s %s {0.0.0  false  map[]} false}%s",
		c.Runtime, c.Version, c.Binary, c.Image, c.Manifest, strings.Join(flags, " "), binary.Size, binary.Modified,
		s.Cluster, s.Name, s.DataDir, s.PeerURL, s.ClientURL, strings.Join(s.ListenPeerURLs, " "), strings.Join(s.ListenClientURLs, " "),
		s.MetricsURL, files(s.ClientTLS), files(s.PeerTLS), trust)
	if len(s.ListenMetricsURLs)+len(s.ListenHTTPURLs)+len(s.Env) > 0 {
		text += fmt.Sprint(s.ListenMetricsURLs, s.ListenHTTPURLs, s.Env)
	}
	return digest(text)
}

func digest(text string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text))) }
