package e2e

import (
	"fmt"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// The member list shows only the peer address, and clients may be served on another network.
func TestAnExternalEtcdIsAskedOnLoopbackAndItsAgentListensAtItsPeerAddress(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	a := c.Node("a")
	a.WriteFile(lab.ConfigFile, fmt.Sprintf(`{version: 1, platform: none, pki: {caCert: %s, caKey: %s},
  clusters: [{name: main, membership: external, dataDir: /var/lib/etcd}]}`, lab.CACertFile, lab.CAKeyFile))
	a.MustRun("pki", "issue", "--host", "127.0.0.1", "--host", a.Address, "--out", a.Root+"/etc", "etcd")
	const clients = "https://127.0.0.1:2379"
	arguments := []string{
		"--name=a", "--data-dir=" + a.Root + "/var/lib/etcd", "--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
		"--listen-peer-urls=" + a.PeerURL(), "--initial-advertise-peer-urls=" + a.PeerURL(), "--initial-cluster=a=" + a.PeerURL(),
	}
	for _, port := range []string{"--", "--peer-"} {
		arguments = append(arguments, port+"client-cert-auth", port+"trusted-ca-file="+a.Root+lab.CACertFile,
			port+"cert-file="+a.Root+"/etc/etcd.crt", port+"key-file="+a.Root+"/etc/etcd.key")
	}
	a.Spawn(need.Etcd(t, "3.6.17"), arguments...)
	a.Start()

	waitAgent(c, a, "it sees its etcd vote", func(s decide.Status) bool { return s.Quorum })
}
