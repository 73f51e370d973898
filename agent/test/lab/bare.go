package lab

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// initScript is process 1 of a node. It ends when the test process does, and the kernel then
// kills the node's other processes and drops its mounts. The overlay makes etcd, which knows
// nothing of --root, resolve names through the node's own hosts file.
const initScript = `
root=$1 etc=$2 shared=$3
mkdir -p "$root/proc" "$root/shared" "$etc"
mount -t proc proc /proc
mount -t proc proc "$root/proc"
mount --bind "$shared" "$root/shared"
hostname -F "$root/etc/hostname"
ln -sf "$root/etc/hosts" "$etc/hosts"
echo 'nameserver 127.0.0.1' >"$etc/resolv.conf"
mount -t overlay overlay -o "lowerdir=$etc:/etc" /etc
echo ready
exec env --ignore-signal=CHLD cat
`

// bare is a node with no operating system. The test starts its agent, with --root, and the agent runs etcd.
type bare struct {
	*Node
	init     *exec.Cmd
	lifeline io.Closer
}

func (b *bare) plugIn() {
	c := b.cluster
	c.t.Helper()
	b.Root = filepath.Join(b.dir, "root")
	if c.hub == nil {
		// All of loopback is local, so an address names no member.
		b.Flags = []string{"--member", b.Name}
		return
	}
	var err error
	b.network, err = newNetwork()
	c.must(err)
	port := filepath.Base(b.dir)
	c.must(ip(c.hub,
		fmt.Sprintf("link add %s type veth peer name eth0 netns /proc/%d/fd/%d", port, os.Getpid(), b.network.Fd()),
		"link set "+port+" master br0 up"))
}

func (b *bare) wipeRoot() { b.cluster.must(os.RemoveAll(b.Root)) }

func (b *bare) startInit() (int, error) {
	return b.startAsInit(exec.Command("sh", "-ec", initScript, "init", b.Root, filepath.Join(b.dir, "etc"), b.cluster.Shared))
}

func (b *bare) startAsInit(cmd *exec.Cmd) (int, error) {
	// Go makes every mount private when it unshares the mount namespace.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS, Unshareflags: syscall.CLONE_NEWNS}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	lifeline, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return 0, err
	}
	if err := within(cmd.Start, b.network); err != nil {
		return 0, err
	}
	if !bufio.NewScanner(stdout).Scan() {
		return 0, fmt.Errorf("power on %s: %w: %s", b.Name, cmd.Wait(), &stderr)
	}
	b.init, b.lifeline = cmd, lifeline
	return cmd.Process.Pid, nil
}

func (b *bare) halt() error {
	if b.Running() {
		b.agent.kill()
	}
	err := poll(func() error {
		if b.signalEtcd(syscall.SIGKILL) > 0 {
			return errors.New("etcd is still running")
		}
		return nil
	})
	if b.init != nil {
		_ = b.lifeline.Close()
		_ = b.init.Wait()
		b.init = nil
	}
	return errors.Join(err, os.RemoveAll(filepath.Join(b.Root, "run")))
}

// useAgent has nothing to install: commands run the program from the test's host.
func (b *bare) useAgent() {}

func (b *bare) command(arguments []string) *exec.Cmd {
	return exec.Command(b.program, slices.Concat([]string{"--root", b.Root}, arguments)...)
}

func (b *bare) startAgent(env []string) *Process { return b.spawn(b.etcdboot("run"), env...) }

func (b *bare) stopAgent() { b.agent.Signal(syscall.SIGTERM) }

func (b *bare) shutDown() {
	if b.Running() {
		b.Stop()
	}
}

func (b *bare) killAgent() { b.agent.kill() }

// isEtcd goes by the data directory. The throwaway ones with which the agent proves a program do not count.
func (b *bare) isEtcd(pid int) bool {
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	_, dataDir, found := strings.Cut(strings.ReplaceAll(string(arguments), "\x00", "="), "-data-dir="+b.Root+"/")
	return found && !strings.Contains(dataDir, "/.trial-")
}

func (b *bare) etcdLogs() (logs []string) {
	paths, _ := filepath.Glob(b.Path("/var/log/etcdboot/etcd-*.log"))
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		logs = append(logs, string(data))
	}
	return logs
}
