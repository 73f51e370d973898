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
	"strconv"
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

// boot is a node's life between power on and power off.
type boot struct {
	init       *exec.Cmd
	lifeline   io.Closer
	namespaces []*os.File
}

func (b *boot) proc(path ...string) string {
	return filepath.Join("/proc", strconv.Itoa(b.init.Process.Pid), filepath.Join(path...))
}

// PowerOn brings up the machine without its agent. Every command on a node implies it.
func (n *Node) PowerOn() {
	n.cluster.t.Helper()
	n.cluster.must(n.powerOn())
}

func (n *Node) powerOn() error {
	if n.network == nil || n.boot != nil {
		return nil
	}
	cmd := exec.Command("sh", "-ec", initScript, "init", n.Root, filepath.Join(n.dir, "etc"), n.cluster.Shared)
	// Go makes every mount private when it unshares the mount namespace.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS, Unshareflags: syscall.CLONE_NEWNS}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	lifeline, errIn := cmd.StdinPipe()
	stdout, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return err
	}
	if err := within(cmd.Start, n.network); err != nil {
		return err
	}
	if !bufio.NewScanner(stdout).Scan() {
		return fmt.Errorf("power on %s: %w: %s", n.Name, cmd.Wait(), &stderr)
	}
	n.boot = &boot{init: cmd, lifeline: lifeline}
	for _, kind := range []string{"net", "uts", "pid", "mnt"} {
		namespace, err := os.Open(n.boot.proc("ns", kind))
		if err != nil {
			return err
		}
		n.boot.namespaces = append(n.boot.namespaces, namespace)
	}
	return ip(n.network, "link set eth0 up")
}

// PowerCut silences the node's link, kills its processes, drops what its volumes have not synced, and empties /run.
func (n *Node) PowerCut() {
	n.cluster.t.Helper()
	n.cluster.must(n.powerOff())
}

func (n *Node) powerOff() (err error) {
	if n.boot != nil {
		err = ip(n.network, "link set eth0 down")
	}
	if n.Running() {
		n.note("power cut")
		n.agent.kill()
	}
	err = errors.Join(err, poll(func() error {
		if n.signalEtcd(syscall.SIGKILL) > 0 {
			return errors.New("etcd is still running")
		}
		return nil
	}))
	if b := n.boot; b != nil {
		n.boot = nil
		err = errors.Join(err, n.dropUnsynced(b))
		for _, namespace := range b.namespaces {
			_ = namespace.Close()
		}
		_ = b.lifeline.Close()
		_ = b.init.Wait()
		for _, disk := range n.disks {
			err = errors.Join(err, poll(disk.unused))
		}
	}
	return errors.Join(err, os.RemoveAll(filepath.Join(n.Root, "run")))
}

// EtcdPIDs lists the node's etcd processes: those whose data directory is under its root.
// The throwaway ones with which the agent proves a program do not count.
func (n *Node) EtcdPIDs() []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		arguments, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "cmdline"))
		_, dataDir, found := strings.Cut(strings.ReplaceAll(string(arguments), "\x00", "="), "-data-dir="+n.Root+"/")
		if found && !strings.Contains(dataDir, "/.trial-") {
			pids = append(pids, pid)
		}
	}
	return pids
}

// SignalEtcd sends a signal to the node's etcd, once one is running.
func (n *Node) SignalEtcd(signal syscall.Signal) {
	n.cluster.t.Helper()
	n.note("etcd gets signal: " + signal.String())
	n.cluster.Eventually("etcd runs on "+n.Name, func() error {
		if n.signalEtcd(signal) == 0 {
			return errors.New("no such process")
		}
		return nil
	})
}

func (n *Node) signalEtcd(signal syscall.Signal) (signalled int) {
	for _, pid := range n.EtcdPIDs() {
		if syscall.Kill(pid, signal) == nil {
			signalled++
		}
	}
	return signalled
}
