// Package adopt takes a running member over from the tool that set it up. It moves no data:
// it writes a configuration that describes what is there, and keeps the old tool from starting etcd.
package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/admin/dropin"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Tool names what a member is taken over from.
type Tool string

// The tools.
const (
	Kops    Tool = "kops"
	KubeAWS Tool = "kube-aws"
	Etcdadm Tool = "etcdadm"
	Kubeadm Tool = "kubeadm"
	Systemd Tool = "systemd"
)

// Tools lists them for usage messages.
var Tools = []Tool{Kops, KubeAWS, Etcdadm, Kubeadm, Systemd}

const manifestDir = "/etc/kubernetes/manifests"

// layout is what the old tool's files say. Paths are host paths.
type layout struct {
	// manager is the program that must not run while its member is taken over.
	manager string
	// manifests and units start the old etcd. The first units are etcd's own, one for each member.
	manifests, units []string
	members          []*oldMember
	// storeKeys is true if the manifests hold credentials for the backup store or the cloud.
	storeKeys bool
}

// oldMember is this node's member of one cluster.
type oldMember struct {
	cluster string
	// flags are etcd's own, without dashes.
	flags map[string]string
	// env tunes its Go runtime, and tuning are the lines of its unit that give it its share of the machine.
	env    map[string]string
	tuning []string
	// Either binary or image is set, unless the old tool kept etcd somewhere that the agent cannot use.
	binary, image string
	version       etcd.Version
	// client is for calling etcd when the CA's key is not on the node.
	client config.KeyPair
	// renew are clients' certificates that the old tool looked after.
	renew []config.KeyPair
	// volumeDir is where kops mounted the member's volume.
	volumeDir     string
	byEtcdManager bool
	backupStore   string
	// storeEnv says more of the store, and names are the addresses that only etcd-manager's pod knows.
	storeEnv environment
	names    map[string]netip.Addr
	// managerFlags select etcd-manager's volumes, and cloud is where the agent will do so.
	managerFlags dropin.Flags
	cloud        admin.Cloud
	// notes are what the operator should know.
	notes []string
}

var discover = map[Tool]func(hostfs.Root) (layout, error){KubeAWS: discoverKubeAWS, Etcdadm: discoverEtcdadm, Kubeadm: discoverKubeadm}

func findLayout(ctx context.Context, o Options) (layout, error) {
	switch o.From {
	case Systemd:
		return discoverSystemd(ctx, o.Root, o.Units)
	case Kops:
		return discoverKops(o.Root, o.Providers)
	}
	return discover[o.From](o.Root)
}

func (m *oldMember) isOn(flag string) bool {
	on, _ := strconv.ParseBool(m.flags[flag])
	return on
}

func (m *oldMember) note(text string) { m.notes = append(m.notes, text) }

func (m *oldMember) name() string    { return m.flags["name"] }
func (m *oldMember) dataDir() string { return path.Clean(m.flags["data-dir"]) }

// endpoint is the host and port of one of etcd's URLs.
type endpoint struct {
	host string
	port uint16
}

func parseEndpoint(text string) (endpoint, error) {
	host, port := etcd.SplitURL(text)
	if host == "" || port == 0 {
		return endpoint{}, fmt.Errorf("%q is not a URL with a port, such as https://10.0.0.11:2380", text)
	}
	if !strings.HasPrefix(text, "https://") {
		return endpoint{}, fmt.Errorf("%s has no TLS, and etcdboot runs etcd only with mutual TLS; first turn on TLS for peers and clients "+
			"with the old tool (docs/start/adopting.md; kops: move to etcd-manager, or set enableEtcdTLS), then adopt", text)
	}
	return endpoint{strings.ToLower(host), port}, nil
}

// endpoints returns where the member serves peers and clients.
func (m *oldMember) endpoints() (peer, client endpoint, err error) {
	first := func(flag string) (endpoint, error) {
		text, _, _ := strings.Cut(m.flags[flag], ",")
		e, err := parseEndpoint(text)
		if err != nil {
			err = fmt.Errorf("--%s: %w", flag, err)
		}
		return e, err
	}
	peer, peerErr := first("initial-advertise-peer-urls")
	client, clientErr := first("advertise-client-urls")
	return peer, client, cmp.Or(peerErr, clientErr)
}

// check refuses what the agent could not run in place.
func (m *oldMember) check(root hostfs.Root) error {
	if m.flags["config-file"] != "" {
		return fmt.Errorf("etcd takes its settings from %s, which only --from systemd reads; use that, or write the configuration by hand", m.flags["config-file"])
	}
	if m.isOn("force-new-cluster") {
		return errors.New("etcd runs with --force-new-cluster, which would split the cluster after a revert; take that out and restart it")
	}
	if m.name() == "" || !path.IsAbs(m.dataDir()) {
		return fmt.Errorf("found the name %q and the data directory %q in etcd's settings, expected both; write the configuration by hand", m.name(), m.flags["data-dir"])
	}
	if _, _, err := m.endpoints(); err != nil {
		return err
	}
	for _, flag := range []string{"trusted-ca-file", "peer-trusted-ca-file"} {
		if m.flags[flag] == "" {
			return fmt.Errorf("etcd has no --%s, and etcdboot runs etcd only with mutual TLS; give every member certificates from a CA first", flag)
		}
	}
	if wal := m.flags["wal-dir"]; wal != "" {
		return fmt.Errorf("etcd keeps its log in %s, expected it under %s; stop etcd, move it to %[2]s/member/wal and drop --wal-dir", wal, m.dataDir())
	}
	if err := checkLog(root, m.dataDir()); err != nil {
		return fmt.Errorf("%w; mount the member's volume, or let the old tool bring the member up first", err)
	}
	return nil
}

// checkLog fails unless etcd would restart from this directory, rather than start afresh.
func checkLog(root hostfs.Root, dataDir string) error {
	dir := path.Join(dataDir, "member", "wal")
	if logs, err := root.Glob(dir, "*.wal"); len(logs) == 0 {
		return fmt.Errorf("expected etcd's log in %s: %w", dir, cmp.Or(err, errors.New("found none")))
	}
	return nil
}

func exists(root hostfs.Root, hostPath string) bool {
	_, err := os.Stat(root.Path(hostPath))
	return err == nil
}
