package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/admin/adopt/adopttest"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestAdoptIssuesCertificatesThatTheOldFlagsAdmit(t *testing.T) {
	s := newOldSite(t, "3.5.36")
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	flags := []etcd.Flag{
		{Name: "cipher-suites", Value: "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"}, {Name: "tls-max-version", Value: "TLS1.2"},
		// The lab's client has this address, and no member has.
		{Name: "client-cert-allowed-hostname", Value: s.TLS.Certificates[0].Leaf.IPAddresses[1].String()},
	}
	for _, n := range s.Nodes {
		n.Install(need.Etcd(t, s.version), adopttest.EtcdadmBinary)
		for _, name := range []string{"server", "peer"} {
			n.WriteFile("/etc/etcd/pki/"+name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
		}
		old := s.member(n, "main").Etcdadm()
		for _, f := range flags {
			old.Flags[f.Name] = f.Value
			n.WriteFile("/etc/etcd/etcd.env", n.ReadFile("/etc/etcd/etcd.env")+f.EnvName()+"="+f.Value+"\n")
		}
		s.add(n, old)
	}
	s.adoptUnderLoad(func(n *lab.Node) {
		if result := n.Run("adopt", "--from", "etcdadm", "--dry-run"); !strings.Contains(result.Stdout, "cipher-suites") {
			t.Fatalf("the running etcd was not described: %s", result)
		}
		s.stopUnit(n)
		s.mustAdopt(n, "--from", "etcdadm")
	})
	waitServesOlderClients(s.Cluster, x509.RSA)
}
