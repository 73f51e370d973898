package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt/adopttest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestAMemberIsNotHandedBackToACertificateThatItsPeersShutOut(t *testing.T) {
	const dir = "/etc/etcd/pki/"
	s := newOldSite(t, "3.5.36")
	for _, n := range s.Nodes {
		n.Install(need.Etcd(t, s.version), adopttest.EtcdadmBinary)
		old := s.member(n, "main").Etcdadm()
		_, err := pki.New(hostfs.Root(n.Path("/")), config.PKI{CACert: dir + "ca.crt", CAKey: dir + "ca.key"}, nil).Issue(t.Context(),
			pki.Request{Name: n.Name, Hosts: []string{n.Address}, Outsider: true, Cert: n.Path(dir, "peer.crt"), Key: n.Path(dir, "peer.key")})
		if err != nil {
			t.Fatal(err)
		}
		s.add(n, old)
	}
	s.waitForClusterVersion()
	s.adoptUnderLoad(func(n *lab.Node) {
		s.stopUnit(n)
		s.mustAdopt(n, "--from", "etcdadm")
	})
	waitNoWarnings(s.Cluster)
	a := s.Nodes[0]
	expectExit(t, a.Run("adopt", "--revert"), 1, dir+"peer.crt does not", "pki.peer")

	s.Layer("20-old-peer", "clusters: [{name: main, pki: {peer: {cert: "+dir+"peer.crt, key: "+dir+"peer.key}}}]")
	s.Eventually("only the running agent is in the way", func() error {
		if r := a.Run("adopt", "--revert"); !strings.Contains(r.Stderr, "the agent is running") {
			return errors.New(r.String())
		}
		return nil
	})
}
