package lab

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// boot is a node's life between power on and power off.
type boot struct {
	init       int
	namespaces []*os.File
	// over is true once it has shut down in good order, and so has nothing to lose.
	over bool
}

func (b *boot) proc(path ...string) string {
	return filepath.Join("/proc", strconv.Itoa(b.init), filepath.Join(path...))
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
	pid, err := n.system.startInit()
	if err != nil {
		return err
	}
	n.boot = &boot{init: pid}
	for device, disk := range n.disks {
		if err := n.makeDevice(disk, device); err != nil {
			return err
		}
	}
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

// Reboot shuts the machine down in good order, boots it, and starts its agent.
func (n *Node) Reboot() {
	n.cluster.t.Helper()
	n.ShutDown()
	n.Start()
}

// ShutDown powers the machine off in good order.
func (n *Node) ShutDown() {
	n.cluster.t.Helper()
	n.note("shuts down")
	if n.PowerOn(); n.boot != nil {
		n.boot.over = true
	}
	n.system.shutDown()
	n.PowerCut()
}

func (n *Node) powerOff() error {
	if n.Running() {
		n.note("power cut")
	}
	b := n.boot
	if b == nil {
		return n.system.halt()
	}
	unplugged := ip(n.network, "link set eth0 down")
	var filesystems []*os.File
	var err error
	if !b.over {
		filesystems, err = n.openFilesystems()
	}
	err = errors.Join(err, unplugged, n.system.halt(), dropUnsynced(filesystems))
	n.boot = nil
	for _, namespace := range b.namespaces {
		_ = namespace.Close()
	}
	for _, disk := range n.disks {
		err = errors.Join(err, poll(disk.unused))
	}
	return err
}

// EtcdPIDs lists the node's etcd processes. The throwaway ones with which the agent proves a program do not count.
func (n *Node) EtcdPIDs() []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && n.system.isEtcd(pid) {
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
