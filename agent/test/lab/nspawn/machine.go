package nspawn

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Machine is one Debian system with its own root, hostname and address.
type Machine struct {
	Name, Address string
	// Root opens the machine's root disk from the test, whether it runs or not.
	Root hostfs.Root
	// Options are further arguments of systemd-nspawn, such as --bind=/dev/loop3.
	Options []string

	t       testing.TB
	network *Network
	dir     string
	netns   string
	running *boot
}

// Containers are the Options under which podman works.
var Containers = []string{"--capability=CAP_NET_ADMIN", "--system-call-filter=@keyring bpf"}

// Machine adds a machine that is switched off. The first is 192.0.2.11, the next 192.0.2.12.
// cloud-init stays idle until Seed is called.
func (n *Network) Machine(name string) *Machine {
	n.t.Helper()
	n.machines++
	m := &Machine{
		Name: name, Address: fmt.Sprintf("192.0.2.%d", 10+n.machines),
		t: n.t, network: n, netns: fmt.Sprintf("m%d", n.machines),
	}
	m.dir = filepath.Join(n.dir, m.netns)
	m.Root = hostfs.Root(fmt.Sprintf("/proc/%d/root%s", n.holder, m.mountPoint()))
	n.run(`ip netns add "$1"
		ip link add "$1" type veth peer name eth0 netns "$1"
		ip link set "$1" master br0 up
		ip -n "$1" address add "$2/24" dev eth0
		ip -n "$1" link set eth0 up
		ip -n "$1" link set lo up`, m.netns, m.Address)
	m.install()
	n.t.Cleanup(func() {
		if n.t.Failed() && m.running != nil {
			journal, _ := m.Try("journalctl", "--no-pager", "--lines=80", "--output=short-monotonic", "--unit=etcdboot*", "--unit=cloud-*")
			n.t.Logf("journal of %s:\n%s", name, journal)
		}
		m.kill()
	})
	return m
}

func (m *Machine) install() {
	m.t.Helper()
	m.network.run(`mkdir -p "$1/upper" "$1/work" "$1/root"
		cd "$1"
		mount -t overlay overlay -o "lowerdir=$2,upperdir=upper,workdir=work" root`, m.dir, strings.Join(m.network.layers, ":"))
	m.Write("/etc/hostname", m.Name+"\n", 0o644)
	m.Write("/etc/cloud/cloud-init.disabled", "", 0o644)
	m.Write("/etc/cloud/cloud.cfg.d/99-lab.cfg",
		"datasource_list: [NoCloud]\nnetwork: {config: disabled}\nlocale: false\nssh_genkeytypes: []\n", 0o644)
	m.Write("/etc/systemd/system.conf.d/lab.conf", "[Manager]\nDefaultEnvironment=AWS_EC2_METADATA_DISABLED=true\n", 0o644)
}

// Reimage gives a machine that is switched off the root disk of a new one.
func (m *Machine) Reimage() {
	m.t.Helper()
	m.UnmountRoot()
	m.network.run(`rm -r "$1/upper" "$1/work"`, m.dir)
	m.install()
}

// Namespace is the path of the machine's network namespace.
func (m *Machine) Namespace() string {
	return fmt.Sprintf("/proc/%d/root/run/netns/%s", m.network.holder, m.netns)
}

// Init is process 1 of the running machine, as the test sees it.
func (m *Machine) Init() int { return m.running.init }

// Bake makes the machine's root the image of every later machine. It must never run again.
func (m *Machine) Bake() {
	m.t.Helper()
	m.UnmountRoot()
	m.network.layers = slices.Insert(m.network.layers, 0, filepath.Join(m.dir, "upper"))
}

// Write puts a file on the machine's root disk.
func (m *Machine) Write(path, content string, mode fs.FileMode) {
	m.t.Helper()
	check(m.t, os.MkdirAll(filepath.Dir(m.Root.Path(path)), 0o755))
	check(m.t, os.WriteFile(m.Root.Path(path), []byte(content), mode))
}

// Copy puts one of the test's files on the machine's root disk.
func (m *Machine) Copy(from, path string) {
	m.t.Helper()
	m.network.run(`mkdir -p "$(dirname "$2")"; cp -RLT "$1" "$2"`, from, filepath.Join(m.mountPoint(), path))
}

// Seed gives cloud-init an instance ID and user-data for the next boot.
func (m *Machine) Seed(instanceID, userData string) {
	m.t.Helper()
	check(m.t, os.RemoveAll(m.Root.Path("/etc/cloud/cloud-init.disabled")))
	m.Write("/var/lib/cloud/seed/nocloud/meta-data", fmt.Sprintf("instance-id: %s\nlocal-hostname: %s\n", instanceID, m.Name), 0o644)
	m.Write("/var/lib/cloud/seed/nocloud/user-data", userData, 0o600)
}

// Plug connects the machine to the bridge, or pulls its cable.
func (m *Machine) Plug(connected bool) {
	m.t.Helper()
	if connected {
		m.network.run(`ip link set "$1" master br0`, m.netns)
	} else {
		m.network.run(`ip link set "$1" nomaster`, m.netns)
	}
}

// Try runs a command in the running machine, outside any unit, and returns all its output.
// Such a command escapes the container's limits: run code under test through systemd-run.
func (m *Machine) Try(argv ...string) (string, error) {
	if m.running == nil {
		return "", fmt.Errorf("%s is switched off", m.Name)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	enter := []string{"--target", strconv.Itoa(m.running.init), "--all",
		"env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "AWS_EC2_METADATA_DISABLED=true"}
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, argv...)...)
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %s: %w\n%s", m.Name, strings.Join(argv, " "), err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// Run is Try, and fails the test if the command fails.
func (m *Machine) Run(argv ...string) string {
	m.t.Helper()
	out, err := m.Try(argv...)
	check(m.t, err)
	return out
}

// Await repeats a command until it succeeds and prints want, and returns its output.
func (m *Machine) Await(want string, argv ...string) (out string) {
	m.t.Helper()
	Eventually(m.t, func() (err error) {
		if out, err = m.Try(argv...); err == nil && !strings.Contains(out, want) {
			err = fmt.Errorf("%s: %s: want %q in:\n%s", m.Name, strings.Join(argv, " "), want, out)
		}
		return err
	})
	return out
}

// Eventually repeats try until it succeeds, and fails the test with its last error if it never does.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %s: %v", patience, err)
		}
		time.Sleep(pause)
	}
}
