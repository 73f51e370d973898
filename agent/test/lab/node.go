package lab

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// Node is one machine: a root directory, and unless on loopback, namespaces of its own.
type Node struct {
	Name    string
	Address string
	// Root is the root disk, and without systemd what the agent gets as --root. Use Path to see the node's mounts too.
	Root string
	// Disk is the volume of Options.Volumes.
	Disk *Disk
	// Env is added to the environment of every later command.
	Env []string
	// Flags are added to every later etcdboot command.
	Flags []string

	cluster *Cluster
	system  system
	dir     string
	network *os.File
	boot    *boot
	agent   *Process
	program string
	disks   map[string]*Disk
}

// AddNode makes a machine from the image, at a new address. SetMembers makes it a member.
func (c *Cluster) AddNode(name string) *Node {
	c.t.Helper()
	id := fmt.Sprintf("n%d", len(c.Nodes))
	n := &Node{Name: name, Address: c.NewAddress(), cluster: c, program: c.options.Agent, dir: filepath.Join(c.dir, id), disks: map[string]*Disk{}}
	n.system = &bare{Node: n}
	if c.options.Systemd {
		n.system = &debian{Node: n}
	} else if c.options.Init != nil {
		n.system = &hosted{bare{Node: n}}
	}
	c.must(os.Mkdir(n.dir, 0o755))
	n.system.plugIn()
	c.Nodes = append(c.Nodes, n)
	if c.hub != nil {
		n.configureNetwork()
	}
	n.Reimage()
	return n
}

// Reimage cuts the power and leaves a new machine at the same address: new root disk, blank volume.
func (n *Node) Reimage() {
	n.cluster.t.Helper()
	n.ReplaceRootDisk()
	n.Wipe()
}

// ReplaceRootDisk cuts the power and gives the node a fresh root disk and machine ID. Volumes stay attached.
func (n *Node) ReplaceRootDisk() {
	c := n.cluster
	c.t.Helper()
	n.PowerCut()
	n.system.wipeRoot()
	for path, content := range c.files {
		n.WriteFile(path, content)
	}
	n.NewMachineID()
	n.WriteFile("/etc/hostname", "machine-"+filepath.Base(n.dir)+"\n")
	if c.options.Etcd != "" {
		n.Install(need.Etcd(c.t, c.options.Etcd), EtcdBinary)
	}
	for device, disk := range n.disks {
		n.Attach(disk, device)
	}
}

// NewMachineID gives the node another /etc/machine-id, as the first boot of a clone does.
func (n *Node) NewMachineID() {
	n.cluster.t.Helper()
	n.WriteFile("/etc/machine-id", fmt.Sprintf("%016x%016x\n", rand.Uint64(), rand.Uint64()))
}

// Wipe cuts the power and loses the node's data: a blank volume, or no data directory. The root disk stays.
func (n *Node) Wipe() {
	c := n.cluster
	c.t.Helper()
	n.PowerCut()
	if !c.options.Volumes {
		c.must(os.RemoveAll(n.Path(c.DataDir())))
		return
	}
	old := n.Disk
	// Making the new one first keeps it from reusing the old device number.
	n.Disk = c.NewDisk(VolumeSize)
	n.Attach(n.Disk, Device)
	if old != nil {
		old.release()
		c.must(os.Remove(old.image))
	}
}

// Path turns a host path into one that the test can open. It sees the node's mounts while the node is on.
func (n *Node) Path(hostPath ...string) string {
	path := filepath.Join(hostPath...)
	if n.boot != nil {
		return n.boot.proc("root", n.ownRoot(), path)
	}
	return filepath.Join(n.Root, path)
}

// ownRoot is what the node's programs put before a host path.
func (n *Node) ownRoot() string {
	if n.cluster.options.Systemd || n.cluster.options.Init != nil {
		return ""
	}
	return n.Root
}

// WriteFile atomically writes a file on the node.
func (n *Node) WriteFile(hostPath, content string) {
	c := n.cluster
	c.t.Helper()
	path := n.Path(hostPath)
	temporary := filepath.Join(filepath.Dir(path), ".lab-write")
	c.must(os.MkdirAll(filepath.Dir(path), 0o755))
	c.must(os.WriteFile(temporary, []byte(content), 0o600))
	c.must(os.Rename(temporary, path))
}

// ReadFile reads a file on the node.
func (n *Node) ReadFile(hostPath string) string {
	n.cluster.t.Helper()
	data, err := os.ReadFile(n.Path(hostPath))
	n.cluster.must(err)
	return string(data)
}

// Install puts a program on the node's root disk, in place of any other. It may be a hard link: never write to it.
func (n *Node) Install(program, hostPath string) {
	c := n.cluster
	c.t.Helper()
	path := filepath.Join(n.Root, hostPath)
	c.must(os.MkdirAll(filepath.Dir(path), 0o755))
	temporary := path + ".lab-install"
	if os.Link(program, temporary) != nil {
		// Writing it from this process would risk ETXTBSY while parallel tests fork.
		c.Shell(`cp "$1" "$2"`, program, temporary)
	}
	c.must(os.Rename(temporary, path))
	// Renaming one link of a file onto another does nothing.
	c.must(os.RemoveAll(temporary))
}

// PeerURL is the URL at which the node's etcd should be listed.
func (n *Node) PeerURL() string {
	_, peerURL := n.cluster.listing(n)
	return peerURL
}

func (c *Cluster) listing(n *Node) (name, peerURL string) {
	name, host := n.Name, n.host()
	if c.Identity != nil {
		name, host = c.Identity(n)
	}
	return name, "https://" + net.JoinHostPort(host, strconv.Itoa(c.PeerPort))
}

func (n *Node) host() string {
	if n.cluster.options.Hostnames {
		return n.Name + ".lab.test"
	}
	return n.Address
}
