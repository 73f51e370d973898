package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// rsaSuite is what EKS Anywhere sets.
const rsaSuite = "cipher-suites: TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"

// waitServesOlderClients waits until every member takes a client of TLS 1.2, and shows it a key of this kind.
func waitServesOlderClients(c *lab.Cluster, kind x509.PublicKeyAlgorithm) {
	for _, n := range c.Nodes {
		c.Eventually(n.Name+" serves a client of TLS 1.2", func() error {
			cert, err := servedCertificate(c, n, c.ClientPort, c.TLS)
			if err == nil && cert.PublicKeyAlgorithm != kind {
				err = fmt.Errorf("its key is %s", cert.PublicKeyAlgorithm)
			}
			return err
		})
	}
}

func TestANewClusterGetsCertificatesThatItsFlagsAdmit(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{
		"RSA and a common name": rsaSuite + ", tls-max-version: TLS1.2, peer-cert-allowed-cn: etcd-peer",
		"host names":            "peer-cert-allowed-hostname: peers.test, client-cert-allowed-hostname: clients.test",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 2, Loopback: true, Config: "pki: {clients: [{name: app, cert: /app/app.crt, key: /app/app.key}]}"})
			a := c.Node("a")
			setEtcd("flags: {"+flags+"}", c.Nodes...)
			c.Start()
			expectExit(t, a.Run("wait", "--timeout", lab.Patience.String()), 0)
			check := func() {
				t.Helper()
				c.Eventually("the members and a client under pki.clients are admitted", func() error {
					app, err := tls.LoadX509KeyPair(a.Path("/app/app.crt"), a.Path("/app/app.key"))
					must(t, err)
					if result := a.Run("status"); result.Code != 0 {
						return errors.New(result.String())
					}
					_, err = servedCertificate(c, a, c.ClientPort, &tls.Config{RootCAs: c.TLS.RootCAs, Certificates: []tls.Certificate{app}})
					return err
				})
			}
			check()

			t.Log("a renewal keeps what the flags ask for, and leaves the next boot nothing to change")
			a.MustRun("pki", "renew")
			renewed := certificateOn(t, a, pkiDir+"peer.crt")
			a.Stop()
			a.Start()
			check()
			if !certificateOn(t, a, pkiDir+"peer.crt").Equal(renewed) {
				t.Error("the renewed certificate was replaced")
			}

			t.Log("a command on a machine without certificates makes one that is admitted")
			visitor := c.AddNode("visitor")
			setEtcd("flags: {"+flags+"}", visitor)
			visitor.Flags = nil
			// During an election it is right to exit 1.
			c.Eventually("the visitor finds the cluster healthy", func() error {
				if result := visitor.Run("status"); result.Code != 0 {
					return errors.New(result.String())
				}
				return nil
			})
		})
	}
}

func TestAnUpdateMendsTheKeysOfAClusterThatAllowsOnlyRSA(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Loopback: true, Agent: need.Released(t)})
	setEtcd("flags: {"+rsaSuite+"}", c.Nodes...)
	c.Start()
	before := c.WaitHealthy()
	c.WriteKeys(5)
	waitKept(c)
	updateAgents(t, c)
	waitServesOlderClients(c, x509.RSA)
	expectHealed(t, c, before)
}

func TestAKeyFitsTheRunningEtcdAsWellAsTheConfiguredOne(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	roll := func(suites string) {
		setEtcd(fmt.Sprintf("flags: {cipher-suites: %q}", suites), a)
		waitFlag(c, "--cipher-suites="+suites, a)
		waitKept(c)
	}
	const rsa, ecdsa = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
	roll(rsa)
	waitServesOlderClients(c, x509.RSA)

	setEtcd("flags: {cipher-suites: "+ecdsa+"}", a)
	expectChange(t, c, a, decide.Refused, true, "first allow suites of both")
	waitServesOlderClients(c, x509.RSA)

	roll(rsa + "," + ecdsa)
	roll(ecdsa)
	waitServesOlderClients(c, x509.ECDSA)
	expectHealed(t, c, before)
}

// The agent's own client would pass a trial run with any name, while all others were shut out.
func TestARunningClusterTakesANewClientHostNameOnlyIfItIsListed(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	setEtcd("flags: {client-cert-allowed-hostname: clients.test}", a)
	expectChange(t, c, a, decide.Refused, true, "pki.extraSANs")
	c.WriteKeys(1)

	c.Layer("20-names", "pki: {extraSANs: [clients.test]}")
	waitFlag(c, "--client-cert-allowed-hostname=clients.test", a)
	waitKept(c)
}
