package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const ipv6Address = "2001:db8::11"

// ipv6Node is a lone machine with an IPv6 address, and a configuration of one cluster with these settings.
func ipv6Node(t *testing.T, settings string) (*lab.Cluster, *lab.Node) {
	c := lab.New(t, lab.Options{Members: 1})
	a := c.Node("a")
	a.Shell(`ip address add "$1/64" dev eth0 nodad`, ipv6Address)
	a.WriteFile(lab.ConfigFile, fmt.Sprintf(`{version: 1, platform: none, pki: {caCert: %s, caKey: %s}, clusters: [{name: main, %s}]}`,
		lab.CACertFile, lab.CAKeyFile, settings))
	return c, a
}

// waitServesLocally waits until a client on the node itself gets through a handshake at each of these addresses.
func waitServesLocally(c *lab.Cluster, n *lab.Node, hosts ...string) {
	for _, host := range hosts {
		c.Try("etcd serves at "+host, func(ctx context.Context) error {
			raw, err := n.Dial(ctx, "tcp", net.JoinHostPort(host, "2379"))
			if err != nil {
				return err
			}
			defer func() { _ = raw.Close() }()
			config := c.TLS.Clone()
			config.ServerName = host
			return tls.Client(raw, config).HandshakeContext(ctx)
		})
	}
}

// kubeadm points the API server at the loopback address of its own family.
func TestAnIPv6MemberServesOnBothLoopbackAddresses(t *testing.T) {
	t.Parallel()
	c, a := ipv6Node(t, fmt.Sprintf(`etcd: {runtime: process}, members: [{name: a, address: %q}]`, ipv6Address))
	a.Start()
	waitServesLocally(c, a, ipv6Address, "127.0.0.1", "::1")

	t.Log("on a loopback interface without IPv6 it starts all the same")
	a.Stop()
	a.Shell(`ip address delete ::1/128 dev lo`)
	a.Start()
	waitServesLocally(c, a, ipv6Address, "127.0.0.1")
}

func TestAnExternalEtcdOnIPv6IsAskedWhereKubeadmHasItListen(t *testing.T) {
	t.Parallel()
	c, a := ipv6Node(t, "membership: external, dataDir: /var/lib/etcd")
	a.MustRun("pki", "issue", "--host", ipv6Address, "--peer", "--out", a.Root+"/etc", "etcd")
	clients, peers := "https://["+ipv6Address+"]:2379", "https://["+ipv6Address+"]:2380"
	arguments := []string{
		"--name=a", "--data-dir=" + a.Root + "/var/lib/etcd", "--listen-client-urls=https://[::1]:2379," + clients, "--advertise-client-urls=" + clients,
		"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers, "--initial-cluster=a=" + peers,
	}
	for _, port := range []string{"--", "--peer-"} {
		arguments = append(arguments, port+"client-cert-auth", port+"trusted-ca-file="+a.Root+lab.CACertFile,
			port+"cert-file="+a.Root+"/etc/etcd.crt", port+"key-file="+a.Root+"/etc/etcd.key")
	}
	a.Spawn(need.Etcd(t, "3.6.17"), arguments...)
	a.Start()
	c.Eventually("the agent sees its etcd vote", func() error {
		if result := a.Run("wait", "--timeout", "2s"); result.Code != 0 {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
	expectExit(t, a.Run("etcdctl", "--env"), 0, "https://[::1]:2379")
}

func TestMembersWhoseOwnNamesLeadToLoopbackFormACluster(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Hostnames: true})
	// As Debian's installer and cloud-init write it, and cloud-init on Red Hat's systems.
	for i, own := range []string{"127.0.1.1", "127.0.1.1", "::1 c.lab.test\n127.0.0.1"} {
		n := c.Nodes[i]
		n.WriteFile("/etc/hosts", strings.Replace(n.ReadFile("/etc/hosts"), n.Address, own, 1))
	}
	c.Start()
	before := c.WaitHealthy()
	c.WriteKeys(5)
	b := c.Node("b")
	waitServesLocally(c, b, "127.0.0.1", "::1")
	b.Wipe()
	b.Start()
	expectHealed(t, c, before, b)
	waitAgent(c, b, "it has nothing to warn of", func(s decide.Status) bool { return s.Quorum && len(s.Warnings) == 0 })
}

func TestAMemberWhoseNameLeadsToLoopbackFindsAnotherEtcdAtTheMachinesAddress(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Hostnames: true})
	a := c.Node("a")
	a.WriteFile("/etc/hosts", "127.0.1.1 a.lab.test\n")
	a.Listen(a.Address + ":2379")
	a.Listen(a.Address + ":2380")
	a.Start()
	expectStuck(t, a, "refuse", "another etcd has been listening at "+a.Address)
}
