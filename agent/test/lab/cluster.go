// Package lab runs the built agent, with real etcd, on machines made of namespaces and loop devices.
// Its methods fail the test themselves, and must be called from the test's goroutine.
package lab

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// Host paths on every node.
const (
	ConfigFile = "/etc/etcdboot/config.yaml"
	CACertFile = "/etc/etcdboot/pki/ca.crt"
	CAKeyFile  = "/etc/etcdboot/pki/ca.key"
	// EtcdBinary is where Options.Etcd is installed.
	EtcdBinary = "/usr/local/bin/etcd"
	// Device and MountPoint are those of Options.Volumes.
	Device     = "/dev/xvdv"
	MountPoint = "/mnt/etcd-main"
	// SharedDir is one directory seen by all nodes, except on loopback.
	SharedDir = "/shared"
)

// Options describe a cluster named "main".
type Options struct {
	// Members is how many nodes there are, named a, b, c and so on.
	Members int
	// Loopback runs the nodes on 127.x.y.z, which needs no root, but has no disks, partitions or new addresses.
	Loopback bool
	// Systemd boots Debian on each node, where systemd runs the agent and etcd as their units.
	Systemd bool
	// Init is the command of each node's process 1, in place of the lab's. It is given the root disk and SharedDir's
	// directory, makes the first its root, prints a line, and ends with its input. Such nodes get no configuration.
	Init []string
	// CA is the cluster's, in place of a new one.
	CA *tls.Certificate
	// Volumes gives each node a blank loop device for its data.
	Volumes bool
	// Agent is the etcdboot that nodes start with, such as need.Released. Empty means need.Agent.
	Agent string
	// Etcd is a version that need.Etcd knows, or empty for the built-in etcd.
	Etcd string
	// Hostnames configures members as NAME.lab.test, resolved through each node's hosts file.
	Hostnames bool
	// Config is a configuration layer on top of the generated file.
	Config string
	// Env is added to the environment of every command.
	Env []string
}

// Cluster is a set of nodes on one network, with one CA and one configuration.
type Cluster struct {
	// Nodes are all machines, whether or not they are members.
	Nodes []*Node
	// Env is added to the environment of every later command.
	Env []string
	// ClientPort, PeerPort and AgentPort are the same on every node.
	ClientPort, PeerPort, AgentPort int
	// Shared is the test's path to SharedDir.
	Shared string
	// Meanwhile, if set, runs before each check of Eventually.
	Meanwhile func()
	// TLS holds a client certificate signed by the cluster's CA.
	TLS *tls.Config
	// Identity, if set, gives the name and host under which etcd lists a node.
	Identity func(*Node) (name, host string)

	t       testing.TB
	options Options
	dir     string
	ca      tls.Certificate
	// hub holds the bridge, and is nil on loopback.
	hub *os.File
	// machines is nil without systemd.
	machines *nspawn.Network
	off      sync.Once
	subnet   string
	lastHost int
	members  []*Node
	files    map[string]string
	disks    []*Disk
	clients  map[string]*clientv3.Client
	written  map[string]string
}

// New makes configured machines whose agents have not been started.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	if !options.Loopback {
		need.Root(t)
	}
	if options.Agent == "" {
		options.Agent = need.Agent(t)
	}
	need.CPU(t)
	c := &Cluster{
		t: t, options: options, Env: slices.Clone(options.Env),
		ClientPort: 2379, PeerPort: 2380, AgentPort: 2378, subnet: "192.0.2.", lastHost: 10,
		files: map[string]string{}, clients: map[string]*clientv3.Client{}, written: map[string]string{},
	}
	var err error
	c.dir, err = os.MkdirTemp("", "etcdboot-lab-")
	c.must(err)
	t.Cleanup(c.close)
	c.Shared = filepath.Join(c.dir, "shared")
	c.must(os.Mkdir(c.Shared, 0o755))
	if options.Loopback {
		c.subnet = fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250))
		// Below the ephemeral range; a lone member also listens on 127.0.0.1.
		c.AgentPort = 10000 + 10*rand.IntN(2000)
		c.ClientPort, c.PeerPort = c.AgentPort+1, c.AgentPort+2
	} else {
		c.makeHub()
	}
	c.makeCA()
	for i := range options.Members {
		c.AddNode(string(rune('a' + i)))
	}
	c.SetMembers(c.Nodes...)
	if options.Init != nil {
		clear(c.files)
	}
	if options.Config != "" {
		c.Layer("10-options", options.Config)
	}
	return c
}

// Up is New, Start and WaitHealthy.
func Up(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := New(t, options)
	c.Start()
	c.WaitHealthy()
	return c
}

// Start starts the agent of every member on which it is not running.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, n := range c.members {
		if !n.Running() {
			n.Start()
		}
	}
}

// PowerCut cuts the power of every node.
func (c *Cluster) PowerCut() {
	c.t.Helper()
	for _, n := range c.Nodes {
		n.PowerCut()
	}
}

// Node returns the first machine with this name.
func (c *Cluster) Node(name string) *Node {
	c.t.Helper()
	i := slices.IndexFunc(c.Nodes, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		c.t.Fatalf("the lab has no node %q", name)
	}
	return c.Nodes[i]
}

// Others returns the configured members other than these.
func (c *Cluster) Others(nodes ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(c.members), func(n *Node) bool { return slices.Contains(nodes, n) })
}

// NewAddress returns an address that no node has had.
func (c *Cluster) NewAddress() string {
	c.lastHost++
	return c.subnet + strconv.Itoa(c.lastHost)
}

// SetMembers rewrites every node's configuration and hosts file to list these members at their present addresses.
func (c *Cluster) SetMembers(members ...*Node) {
	c.t.Helper()
	c.members = slices.Clone(members)
	hosts := "127.0.0.1 localhost\n"
	for _, n := range members {
		hosts += fmt.Sprintf("%s %s.lab.test\n", n.Address, n.Name)
	}
	c.WriteFile("/etc/hosts", hosts)
	c.WriteFile(ConfigFile, c.Configuration(members...))
}

// Expect makes these the members that clients and checks go to. Unlike SetMembers, it writes no file.
func (c *Cluster) Expect(members ...*Node) { c.members = slices.Clone(members) }

// Beside returns a second etcd cluster on the same nodes, for its clients, keys and health alone. Expect gives it members.
func (c *Cluster) Beside(clientPort, peerPort int) *Cluster {
	return &Cluster{
		ClientPort: clientPort, PeerPort: peerPort, TLS: c.TLS,
		t: c.t, options: c.options, hub: c.hub, clients: c.clients, written: map[string]string{},
	}
}

// Configuration returns the configuration file for these members.
func (c *Cluster) Configuration(members ...*Node) string {
	runtime := "process"
	if c.options.Systemd {
		runtime = "systemd"
	}
	lines := []string{
		"version: 1", "platform: none", `metrics: {listen: "off"}`,
		"pki:", "  caCert: " + CACertFile, "  caKey: " + CAKeyFile,
		"clusters:", "  - name: main",
		fmt.Sprintf("    ports: {client: %d, peer: %d, agent: %d}", c.ClientPort, c.PeerPort, c.AgentPort),
		"    etcd:", "      runtime: " + runtime,
	}
	if c.options.Etcd != "" {
		lines = append(lines, "      binary: "+EtcdBinary)
	}
	if c.options.Volumes {
		lines = append(lines, fmt.Sprintf("    volume: {device: %s, mountPoint: %s}", Device, MountPoint))
	}
	if len(members) > 0 {
		lines = append(lines, "    members:")
	}
	for _, n := range members {
		lines = append(lines, fmt.Sprintf("      - {name: %s, address: %s}", n.Name, n.host()))
	}
	return strings.Join(lines, "\n") + "\n"
}

// DataDir is the host path of etcd's data directory.
func (c *Cluster) DataDir() string {
	if c.options.Volumes {
		return MountPoint + "/data"
	}
	return "/var/lib/etcd/main"
}

// Layer writes config.d/NAME.yaml on every node.
func (c *Cluster) Layer(name, yaml string) {
	c.t.Helper()
	c.WriteFile("/etc/etcdboot/config.d/"+name+".yaml", yaml)
}

// WriteFile puts a file into the image: on every node, and on those added or reimaged later.
func (c *Cluster) WriteFile(hostPath, content string) {
	c.t.Helper()
	c.files[hostPath] = content
	for _, n := range c.Nodes {
		n.WriteFile(hostPath, content)
	}
}

// Listen returns a listener that every node can reach, for a fake of a cloud service.
func (c *Cluster) Listen() net.Listener {
	c.t.Helper()
	var listener net.Listener
	c.must(within(func() (err error) {
		listener, err = net.Listen("tcp4", c.subnet+"1:0")
		return err
	}, c.hub))
	c.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// switchOff reports on the nodes of a failed test, and cuts their power. It goes on after any error.
func (c *Cluster) switchOff() {
	c.off.Do(func() {
		if c.t.Failed() {
			for _, n := range c.Nodes {
				n.dump()
			}
		}
		for _, client := range c.clients {
			_ = client.Close()
		}
		for _, n := range c.Nodes {
			if err := n.powerOff(); err != nil {
				c.t.Errorf("power off %s: %v", n.Name, err)
			}
			_ = n.network.Close()
		}
	})
}

// close leaves nothing behind.
func (c *Cluster) close() {
	c.switchOff()
	for _, d := range c.disks {
		d.release()
	}
	_ = c.hub.Close()
	if c.t.Failed() && os.Getenv("LAB_KEEP") != "" {
		c.t.Logf("kept logs, roots and disk images in %s", c.dir)
	} else if err := os.RemoveAll(c.dir); err != nil {
		c.t.Error(err)
	}
}
