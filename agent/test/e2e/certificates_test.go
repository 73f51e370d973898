package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const pkiDir = "/var/lib/etcdboot/main/pki/"

// servedCertificate shakes hands with one of the node's ports, and waits to see whether it accepts the client.
func servedCertificate(c *lab.Cluster, n *lab.Node, port int, client *tls.Config) (*x509.Certificate, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	raw, err := c.Dial(ctx, "tcp", net.JoinHostPort(n.Address, strconv.Itoa(port)))
	if err != nil {
		return nil, err
	}
	defer func() { _ = raw.Close() }()
	client = client.Clone()
	// Before TLS 1.3, a rejected client certificate fails the handshake itself.
	client.MaxVersion = tls.VersionTLS12
	// The agent picks the cluster by the server name, so the certificate is verified below.
	client.ServerName, client.InsecureSkipVerify = "main.etcdboot", true
	conn := tls.Client(raw, client)
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, fmt.Errorf("%s:%d: %w", n.Name, port, err)
	}
	cert := conn.ConnectionState().PeerCertificates[0]
	_, err = cert.Verify(x509.VerifyOptions{DNSName: n.Address, Roots: client.RootCAs})
	return cert, err
}

func TestLeavesRenewWithoutQuorumOrARestart(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: `pki:
  validity: 1s
  clients: [{name: kube-apiserver, cert: /k8s/client.crt, key: /k8s/client.key}]
`})
	a := c.Node("a")
	for _, n := range c.Others(a) {
		n.Stop()
	}
	pids, apiServer := a.EtcdPIDs(), a.ReadFile("/k8s/client.crt")
	// No certificate lasts less than half a minute.
	outlived := certificateOn(t, a, pkiDir+"peer.crt").NotAfter
	c.Consistently(quietPeriod, "the certificate is valid", func() error {
		_, err := servedCertificate(c, a, c.PeerPort, c.TLS)
		return err
	})
	c.Eventually("every first certificate has ended, and has a successor", func() error {
		if time.Now().Before(outlived) || a.ReadFile("/k8s/client.crt") == apiServer {
			return errors.New("not yet")
		}
		_, peerErr := servedCertificate(c, a, c.PeerPort, c.TLS)
		_, agentErr := servedCertificate(c, a, c.AgentPort, c.TLS)
		return errors.Join(peerErr, agentErr)
	})
	if !slices.Equal(pids, a.EtcdPIDs()) {
		t.Error("etcd was restarted")
	}
	// The others come back with certificates that expired while they were off.
	c.Layer("20-long", "pki: {validity: 365d}")
	c.Start()
	c.Eventually("a has a certificate for a year", func() error {
		if cert, err := servedCertificate(c, a, c.ClientPort, c.TLS); err != nil || time.Until(cert.NotAfter) < time.Hour {
			return errors.Join(err, errors.New("not yet"))
		}
		return nil
	})
	expectHealed(t, c, before)

	old, err := servedCertificate(c, a, c.ClientPort, c.TLS)
	expectExit(t, a.Run("pki", "renew"), 0, "server.crt", "/k8s/client.crt")
	if renewed, renewedErr := servedCertificate(c, a, c.ClientPort, c.TLS); errors.Join(err, renewedErr) != nil || renewed.Equal(old) {
		t.Errorf("etcd does not serve the renewed certificate: %v, %v", err, renewedErr)
	}
}

// TestRotatingTheCA follows docs/operate/certificates.md.
func TestRotatingTheCA(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	a := c.Node("a")
	a.MustRun("pki", "init", "--dir", a.Root+"/new")
	a.MustRun("pki", "issue", "--ca-dir", a.Root+"/new", "--out", a.Root+"/new", "--host", c.Listen().Addr().(*net.TCPAddr).IP.String(), "admin")
	oldCert, newCert, newKey := a.ReadFile(lab.CACertFile), a.ReadFile("/new/ca.crt"), a.ReadFile("/new/ca.key")
	admin, err := tls.LoadX509KeyPair(a.Path("/new/admin.crt"), a.Path("/new/admin.key"))
	if err != nil {
		t.Fatal(err)
	}
	// The lab's clients trust both CAs, and present the certificate that the server asks for.
	c.TLS.RootCAs.AppendCertsFromPEM([]byte(newCert))
	presenting := func(cert tls.Certificate) *tls.Config {
		return &tls.Config{RootCAs: c.TLS.RootCAs, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }}
	}
	oldClient, newClient := presenting(c.TLS.Certificates[0]), presenting(admin)
	c.TLS.Certificates = append(c.TLS.Certificates, admin)
	c.Start()
	before := c.WaitHealthy()
	load := c.StartLoad()
	everywhere := func(what string, check func(n *lab.Node, port int) error) {
		t.Helper()
		c.Eventually(what, func() (err error) {
			for _, n := range c.Nodes {
				err = errors.Join(err, check(n, c.ClientPort), check(n, c.PeerPort), check(n, c.AgentPort))
			}
			return err
		})
	}

	c.WriteFile(lab.CACertFile, oldCert+newCert)
	everywhere("the new CA is trusted", func(n *lab.Node, port int) error {
		_, err := servedCertificate(c, n, port, newClient)
		return err
	})
	c.WriteFile(lab.CAKeyFile, newKey)
	everywhere("the new CA has signed", func(n *lab.Node, port int) error {
		cert, err := servedCertificate(c, n, port, oldClient)
		if err == nil && !strings.HasPrefix(cert.Issuer.CommonName, "etcdboot CA") {
			err = fmt.Errorf("%s:%d is signed by %s", n.Name, port, cert.Issuer)
		}
		return err
	})
	c.WriteFile(lab.CACertFile, newCert)
	everywhere("the old CA is not trusted", func(n *lab.Node, port int) error {
		if _, err := servedCertificate(c, n, port, oldClient); err == nil {
			return fmt.Errorf("%s:%d accepts the old client", n.Name, port)
		}
		_, err := servedCertificate(c, n, port, newClient)
		return err
	})
	load.Stop()
	expectHealed(t, c, before)
}

func TestAClusterRunsOnPreIssuedCertificatesWithNoCAKey(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	for _, n := range c.Nodes {
		n.MustRun("pki", "issue", "--host", n.Address, "--out", n.Root+"/tls", "member")
		n.Shell(`rm "$ROOT$1"`, lab.CAKeyFile)
	}
	c.Layer("20-pre-issued", "pki: {caKey: null, server: {cert: /tls/member.crt, key: /tls/member.key}}")
	c.Start()
	c.WaitHealthy()
	expectExit(t, c.Node("a").Run("pki", "renew"), 1, "pre-issued")
}

func TestPKICommandsNeedNoConfiguration(t *testing.T) {
	t.Parallel()
	w := workstation{t, t.TempDir()}
	expect := func(code int, mention string, arguments ...string) {
		t.Helper()
		stdout, stderr, got := w.run(append([]string{"pki"}, arguments...)...)
		expectExit(t, lab.Result{Stdout: stdout, Stderr: stderr, Code: got}, code, mention)
	}
	expect(1, "etcdboot pki init", "issue", "admin")
	expect(0, filepath.Join(w.dir, "etc/etcdboot/pki/ca.key"), "init")
	expect(1, "never overwritten", "init")
	expect(0, "admin.key", "issue", "admin")
	expect(2, "plain name", "issue", "../admin")
	expect(2, "no scheme or port", "issue", "--host", "10.0.0.1:2379", "a")

	const clusters = "clusters: [{name: main, members: [{name: a, address: 127.0.0.1}]}]\n"
	w.write("etc/etcdboot/config.yaml", "version: 1\npki: {caCert: /c/ca.crt, caKey: /c/ca.key, peerCACert: /p/ca.crt, peerCAKey: /p/ca.key}\n"+clusters)
	expect(0, "/p/ca.key", "init")
	expect(1, "'etcdboot run' issues the first", "renew")
	w.write("etc/etcdboot/config.yaml", "version: 1\npki: {caCert: /c/ca.crt, caKey: \"ssm:///key\"}\n"+clusters)
	expect(2, "--dir", "init")
	w.write("etc/etcdboot/config.yaml", "version: 1\npki: [\n")
	expect(2, "config.yaml", "init")
}
