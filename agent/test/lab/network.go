package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// ip runs ip(8) commands in a network namespace.
func ip(network *os.File, commands ...string) error {
	if network == nil {
		return fmt.Errorf("a loopback cluster has no network of its own to change")
	}
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := runWithin(cmd, network)
	return err
}

func (c *Cluster) makeHub() {
	c.t.Helper()
	need.Program(c.t, "ip")
	// Without an address of its own, a bridge's follows its ports and goes stale in ARP caches.
	const fixAddress = "link set br0 address 02:00:00:00:00:01"
	var err error
	if c.options.Systemd {
		c.machines = nspawn.NewNetwork(c.t)
		c.hub, err = os.Open(c.machines.Namespace())
		c.must(errors.Join(err, ip(c.hub, fixAddress)))
		return
	}
	c.hub, err = newNetwork()
	c.must(err)
	c.must(ip(c.hub, "link set lo up", "link add br0 type bridge", fixAddress, "address add "+c.subnet+"1/24 dev br0", "link set br0 up"))
}

func (n *Node) configureNetwork() {
	c := n.cluster
	c.t.Helper()
	c.must(ip(n.network, "link set lo up", "link set eth0 down"))
	n.SetAddress(n.Address)
	// Announce the address when the link comes up, as DHCP clients do.
	c.must(within(func() error {
		return os.WriteFile("/proc/sys/net/ipv4/conf/eth0/arp_notify", []byte("1"), 0)
	}, n.network))
	if c.options.Hostnames {
		n.ShortenTCPTimeout()
	}
}

// ShortenTCPTimeout makes the node give up on a dead connection after 13 s, and not 15 minutes. A name gets a new
// machine here in seconds, while etcd still has idle connections to the old one, and what it sends over those hangs.
func (n *Node) ShortenTCPTimeout() {
	n.cluster.t.Helper()
	if n.network == nil {
		n.cluster.t.Fatal("a loopback cluster has no network of its own to change")
	}
	n.cluster.must(within(func() error { return os.WriteFile("/proc/sys/net/ipv4/tcp_retries2", []byte("5"), 0) }, n.network))
}

// SetAddress moves the node to another address, or to none. It does not change any configuration.
func (n *Node) SetAddress(address string) {
	n.cluster.t.Helper()
	commands := []string{"address flush dev eth0"}
	if address != "" {
		commands = append(commands, "address add "+address+"/24 dev eth0")
	}
	n.cluster.must(ip(n.network, commands...))
	n.Address = address
}

// Partition silently drops all traffic between these nodes and the rest. The test still reaches every node.
func (c *Cluster) Partition(side ...*Node) {
	c.t.Helper()
	for _, n := range side {
		for _, other := range c.Nodes {
			if !slices.Contains(side, other) {
				n.Filter("ip saddr " + other.Address + " drop")
				other.Filter("ip saddr " + n.Address + " drop")
			}
		}
	}
}

// Filter adds an nftables rule for the node's incoming packets, such as "tcp dport 2378 drop".
func (n *Node) Filter(rule string) {
	n.cluster.t.Helper()
	n.nft("table inet lab {\n chain input {\n type filter hook input priority 0;\n " + rule + "\n }\n}\n")
}

// Divert sends another node's new connections to one of this node's ports to another, where a proxy listens.
func (n *Node) Divert(from *Node, port, proxyPort int) {
	n.cluster.t.Helper()
	n.nft(fmt.Sprintf("table ip divert {\n chain prerouting {\n type nat hook prerouting priority -100;\n"+
		" ip saddr %s tcp dport %d dnat to %s:%d\n }\n}\n", from.Address, port, n.Address, proxyPort))
}

// Heal removes every partition, filter and diversion.
func (c *Cluster) Heal() {
	c.t.Helper()
	for _, n := range c.Nodes {
		n.nft("flush ruleset\n")
	}
}

func (n *Node) nft(script string) {
	c := n.cluster
	c.t.Helper()
	if n.network == nil {
		c.t.Fatal("a loopback cluster has no network of its own to filter")
	}
	cmd := exec.Command(need.Program(c.t, "nft"), "-f", "-")
	cmd.Stdin = strings.NewReader(script)
	_, err := runWithin(cmd, n.network)
	c.must(err)
}

// Dial connects to IP:PORT on the cluster's network. It fits http.Transport, and any goroutine may call it.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dialWithin(ctx, c.hub, network, address)
}

// Dial connects from the node itself, so it also reaches the node's 127.0.0.1.
func (n *Node) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dialWithin(ctx, n.network, network, address)
}

func dialWithin(ctx context.Context, namespace *os.File, network, address string) (conn net.Conn, err error) {
	err = within(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	}, namespace)
	return conn, err
}

// Listen listens on the node, in place of or in front of its own programs.
func (n *Node) Listen(address string) net.Listener {
	c := n.cluster
	c.t.Helper()
	var listener net.Listener
	c.must(within(func() (err error) {
		listener, err = net.Listen("tcp4", address)
		return err
	}, n.network))
	c.t.Cleanup(func() { _ = listener.Close() })
	return listener
}
