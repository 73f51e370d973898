package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const apiServerClient = "pki: {clients: [{name: kube-apiserver, cert: /k8s/client.crt, key: /k8s/client.key}]}\n"

func certificateOn(t *testing.T, n *lab.Node, hostPath string) *x509.Certificate {
	t.Helper()
	block, _ := pem.Decode([]byte(n.ReadFile(hostPath)))
	if block == nil {
		t.Fatalf("%s holds no certificate", hostPath)
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	return cert
}

// issueAtAnotherTime makes a certificate what it would be had the clock been off by so much at its issue.
func issueAtAnotherTime(t *testing.T, n *lab.Node, hostPath string, offset time.Duration) {
	t.Helper()
	ca, err := tls.LoadX509KeyPair(n.Path(lab.CACertFile), n.Path(lab.CAKeyFile))
	if err != nil {
		t.Fatal(err)
	}
	cert := certificateOn(t, n, hostPath)
	cert.NotBefore, cert.NotAfter = cert.NotBefore.Add(offset), cert.NotAfter.Add(offset)
	der, err := x509.CreateCertificate(rand.Reader, cert, ca.Leaf, cert.PublicKey, ca.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	n.WriteFile(hostPath, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
}

func TestCertificatesFromAnotherTimeAreReissuedAtBootWithoutQuorum(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Config: apiServerClient})
	files := []string{pkiDir + "server.crt", pkiDir + "peer.crt", pkiDir + "client.crt", "/k8s/client.crt"}
	for _, n := range c.Nodes {
		n.Stop()
	}
	// a was off for over a year, and the clock of b was two hours fast. Each boots alone.
	for name, offset := range map[string]time.Duration{"a": -400 * 24 * time.Hour, "b": 2 * time.Hour} {
		n := c.Node(name)
		for _, file := range files {
			issueAtAnotherTime(t, n, file, offset)
		}
		n.Start()
		c.Eventually(name+" has certificates that are valid now", func() error {
			_, err := servedCertificate(c, n, c.PeerPort, c.TLS)
			for _, file := range files {
				if cert := certificateOn(t, n, file); time.Now().Before(cert.NotBefore) || time.Now().After(cert.NotAfter) {
					err = errors.Join(err, fmt.Errorf("%s lasts from %s to %s", file, cert.NotBefore, cert.NotAfter))
				}
			}
			return err
		})
		n.Stop()
	}
	c.Start()
	expectHealed(t, c, before)
}

func TestANodeThatDialsFromItsOtherAddressIsAcceptedByItsPeers(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 2})
	// With both at another address, neither connection can stand in for the other.
	var others []string
	for _, n := range c.Nodes {
		other := c.NewAddress()
		others = append(others, other)
		n.Shell(`device=$(ip -o route get "$2" | sed 's/.* dev \([^ ]*\).*/\1/')
			ip address add "$1/32" dev "$device" && ip route add "$2/32" dev "$device" src "$1"`, other, c.Others(n)[0].Address)
	}
	c.Start()
	c.WaitHealthy()
	c.WriteKeys(5)
	for i, n := range c.Nodes {
		cert, err := servedCertificate(c, n, c.PeerPort, c.TLS)
		if err != nil || !slices.ContainsFunc(cert.IPAddresses, net.ParseIP(others[i]).Equal) {
			t.Errorf("the certificate of %s does not cover %s: %v", n.Name, others[i], err)
		}
	}
}

func TestOtherAddressesOfTheMachineCauseNoReissue(t *testing.T) {
	t.Parallel()
	for name, hostnames := range map[string]bool{"at an address": false, "at a name": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 1, Hostnames: hostnames})
			a, first, second := c.Node("a"), c.NewAddress(), c.NewAddress()
			// kube-proxy keeps the Services' addresses on an interface that is down.
			a.Shell(`ip link add kube-ipvs0 type bridge && ip address add 10.96.0.1/32 dev kube-ipvs0 && ip address add "$1/32" dev lo`, first)
			c.Start()
			c.WaitHealthy()
			issued := certificateOn(t, a, pkiDir+"server.crt")
			// A member at a name listens everywhere, so clients may use its other addresses.
			if issued.VerifyHostname("10.96.0.1") == nil || (issued.VerifyHostname(first) == nil) != hostnames {
				t.Errorf("the certificate covers %v", issued.IPAddresses)
			}
			a.Shell(`ip address add 10.96.0.2/32 dev kube-ipvs0 && ip address add "$1/32" dev lo`, second)
			c.Consistently(2*quietPeriod, "the certificate stays", func() error {
				if now := certificateOn(t, a, pkiDir+"server.crt"); !now.Equal(issued) {
					return fmt.Errorf("it now covers %v", now.IPAddresses)
				}
				return nil
			})
		})
	}
}
