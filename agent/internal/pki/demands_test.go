package pki

import (
	"crypto/x509"
	"os"
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

func TestDemandsAreMetOnceAndOutlastALookThatCannotTellThem(t *testing.T) {
	n := newNode(t)
	restarted := func() *Manager { return ForCluster(n.root, config.Cluster{Name: "main", PKI: n.config}, nil) }
	n.ensure(restarted(), memberA, true)
	formerCert, clientKey := n.read("/leaves/server.crt"), n.read("/leaves/client.key")

	demanding := memberA
	demanding.Demands = decide.Demands{Key: decide.RSAKey, PeerName: "peer", PeerHosts: []string{"peers.test"}, ClientHosts: []string{"10.9.9.9"}}
	demanding.DemandsKnown = true
	check := func() {
		t.Helper()
		server, peer, client := n.cert("/leaves/server.crt"), n.cert("/leaves/peer.crt"), n.cert("/leaves/client.crt")
		if server.PublicKeyAlgorithm != x509.RSA || peer.PublicKeyAlgorithm != x509.RSA || n.read("/leaves/client.key") != clientKey {
			t.Errorf("the keys are %s, %s and %s", server.PublicKeyAlgorithm, peer.PublicKeyAlgorithm, client.PublicKeyAlgorithm)
		}
		if server.Subject.CommonName != "a" || peer.Subject.CommonName != "peer" || slices.Contains(client.ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
			t.Errorf("the server is %s, the peer %s, and the client may %v", server.Subject, peer.Subject, client.ExtKeyUsage)
		}
		must(t, peer.VerifyHostname("peers.test"))
		must(t, server.VerifyHostname("10.9.9.9"))
		must(t, client.VerifyHostname("10.9.9.9"))
	}
	n.ensure(restarted(), demanding, true)
	check()
	n.ensure(restarted(), demanding, false)
	n.ensure(restarted(), memberA, false)

	t.Log("killed between the new key and its certificate, and back with no sight of its volume")
	n.write("/leaves/server.crt", formerCert)
	must(t, os.Remove(n.root.Path("/leaves/peer.key")))
	n.ensure(restarted(), memberA, true)
	check()
}
