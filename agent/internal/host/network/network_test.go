package network

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// isolated runs the calling test again in network and mount namespaces of its own, and is true only there.
func isolated(t *testing.T) bool {
	const variable = "ETCDBOOT_TEST_OWN_NETWORK"
	if os.Getenv(variable) != "" {
		return true
	}
	need.Root(t)
	cmd := exec.Command("/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
	return false
}

func rootWithHosts(t *testing.T, hosts string) hostfs.Root {
	root := hostfs.Root(t.TempDir())
	_, err := hostfs.WriteFile(root.Path("/etc/hosts"), []byte(hosts), 0o644)
	must(t, err)
	return root
}

func TestResolveReadsLiteralsAndTheRootsHostsFile(t *testing.T) {
	root := rootWithHosts(t, "# 192.0.2.9 a.example\r\n192.0.2.2 other A.example # b.example\r\nfd00::1\ta.example.\n192.0.2.1 a.example\n192.0.2.1 a.example\nnonsense b.example\n192.0.2.3 b.example")
	for host, want := range map[string]string{
		"192.0.2.7":        "[192.0.2.7]",
		"::ffff:192.0.2.7": "[192.0.2.7]",
		"[fd00::7]":        "[fd00::7]",
		"a.example":        "[192.0.2.1 192.0.2.2 fd00::1]",
		"b.example.":       "[192.0.2.3]",
	} {
		if got, err := Resolve(t.Context(), root, host); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v; want %s", host, got, err, want)
		}
	}
}

func TestAddressesAndMountsThatArriveLateAreNoticed(t *testing.T) {
	if !isolated(t) {
		return
	}
	root := rootWithHosts(t, "192.0.2.1 a\n192.0.2.2 a\nfd00::1 a\n")
	wantLocal := func(host, want string) {
		t.Helper()
		if got, err := Local(t.Context(), root, host); err != nil || fmt.Sprint(got) != want {
			t.Fatalf("%s: got %v, %v; want %s", host, got, err, want)
		}
	}
	wantWakeUp := func(change func() error) {
		t.Helper()
		changed := Watch(t.Context())
		must(t, change())
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatal("Watch did not notice")
		}
	}
	link := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "eth0"}, PeerName: "eth1"}
	must(t, netlink.LinkAdd(link))
	add := func(address string) error {
		ip := net.ParseIP(address)
		return netlink.AddrAdd(link, &netlink.Addr{IPNet: netlink.NewIPNet(ip)})
	}
	wantLocal("a", "[]")
	wantLocal("127.0.0.9", "[127.0.0.9]")
	wantWakeUp(func() error { return add("192.0.2.2") })
	// On a link that is down, an IPv6 address stays tentative, and cannot be listened on.
	must(t, add("fd00::1"))
	wantLocal("a", "[192.0.2.2]")

	dir := t.TempDir()
	wantWakeUp(func() error { return unix.Mount("tmpfs", dir, "tmpfs", 0, "") })
	must(t, unix.Unmount(dir, 0))

	if got, err := Local(t.Context(), root, "unknown.invalid"); err == nil {
		t.Errorf("a name that does not resolve gave %v and no error", got)
	}
}

func TestOnlyRealBlockEventsWake(t *testing.T) {
	for message, want := range map[string]bool{
		"add@/devices/nvme1n1\x00ACTION=add\x00SUBSYSTEM=block\x00":                       true,
		"change@/devices/nvme1n1\x00ACTION=change\x00SUBSYSTEM=block\x00RESIZE=1\x00":     true,
		"add@/devices/sda\x00ACTION=add\x00SUBSYSTEM=block\x00SYNTH_UUID=0\x00":           true,
		"change@/devices/nvme1n1\x00ACTION=change\x00SUBSYSTEM=block\x00SYNTH_UUID=0\x00": false,
		"add@/devices/input0\x00ACTION=add\x00SUBSYSTEM=input\x00":                        false,
	} {
		if got := isBlockEvent([]byte(message)); got != want {
			t.Errorf("%q: got %v", message, got)
		}
	}
}
