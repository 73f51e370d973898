// Package nspawn boots Debian machines under systemd-nspawn, on a bridge with no route out.
//
// The bridge and every mount live in namespaces of their own, so the host keeps no trace of them.
package nspawn

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// Gateway is the bridge's own address, where the test can serve the machines.
const Gateway = "192.0.2.1"

// patience bounds every command and wait. It is sized for a loaded machine.
const patience = 4 * time.Minute

// Checkout returns the path of a file in the repository.
func Checkout(elem ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "../../../..", filepath.Join(elem...))
}

var debianRoot = sync.OnceValues(func() (string, error) {
	var log strings.Builder
	cmd := exec.Command(Checkout("images/debian-root.sh"), "nspawn")
	cmd.Stderr = &log
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("images/debian-root.sh: %w\n%s", err, &log)
	}
	return strings.TrimSpace(string(out)), nil
})

// DebianRoot returns the cached root that machines are layered on. It must not be changed.
func DebianRoot(t testing.TB) string {
	t.Helper()
	need.Root(t)
	need.Program(t, "mmdebstrap")
	root, err := debianRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// Network is a bridge, and the mount namespace in which its machines' roots are assembled.
type Network struct {
	t   testing.TB
	dir string
	// holder is the process that keeps the namespaces alive.
	holder int
	// layers are the lower layers of each new machine's root, topmost first.
	layers   []string
	machines int
}

// NewNetwork makes a network that ends with the test.
func NewNetwork(t testing.TB) *Network {
	t.Helper()
	n := &Network{t: t, layers: []string{DebianRoot(t)}, dir: t.TempDir()}
	need.Program(t, "systemd-nspawn")
	need.Program(t, "ip")
	need.CPU(t)
	// cat ends when its input does, even if the test process is killed.
	holder := exec.Command("unshare", "--mount", "--net", "--propagation=private", "sh", "-ec", `
		mount -t tmpfs tmpfs /run
		ip link set lo up
		ip link add br0 type bridge
		ip address add `+Gateway+`/24 dev br0
		ip link set br0 up
		echo ready
		exec cat`)
	holder.Stderr = os.Stderr
	input, err := holder.StdinPipe()
	check(t, err)
	output, err := holder.StdoutPipe()
	check(t, err)
	check(t, holder.Start())
	t.Cleanup(func() {
		_ = input.Close()
		_ = holder.Wait()
	})
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatalf("cannot make the network's namespaces: %v", err)
	}
	n.holder = holder.Process.Pid
	return n
}

// Namespace is the path of the bridge's network namespace.
func (n *Network) Namespace() string { return fmt.Sprintf("/proc/%d/ns/net", n.holder) }

// Listen opens a TCP port on Gateway.
func (n *Network) Listen(port int) net.Listener {
	n.t.Helper()
	namespace, err := os.Open(n.Namespace())
	check(n.t, err)
	defer func() { _ = namespace.Close() }()
	var listener net.Listener
	done := make(chan error)
	go func() {
		// Never unlocked, so the thread ends with the goroutine and runs nothing else.
		runtime.LockOSThread()
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			listener, err = net.Listen("tcp4", net.JoinHostPort(Gateway, strconv.Itoa(port)))
		}
		done <- err
	}()
	check(n.t, <-done)
	n.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// command runs a shell script inside the network's namespaces.
func (n *Network) command(ctx context.Context, script string, args ...string) *exec.Cmd {
	enter := []string{"--target", strconv.Itoa(n.holder), "--mount", "--net", "sh", "-ec", script, "sh"}
	return exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
}

func (n *Network) run(script string, args ...string) {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if out, err := n.command(ctx, script, args...).CombinedOutput(); err != nil {
		n.t.Fatalf("%s %q: %v\n%s", script, args, err, out)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
