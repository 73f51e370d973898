package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const day = 24 * time.Hour

var memberA = Subject{Member: "a", Hosts: []string{"A.example.com.", "10.0.0.11"}, Addresses: addresses("192.0.2.7", "fe80::1%eth0")}

func addresses(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

// node is a root with a CA in /ca, and a clock that the test sets.
type node struct {
	t      *testing.T
	root   hostfs.Root
	config config.PKI
	fetch  Fetch
	offset time.Duration
}

func newNode(t *testing.T) *node {
	n := &node{t: t, root: hostfs.Root(t.TempDir()), config: config.PKI{CACert: "/ca/ca.crt", CAKey: "/ca/ca.key", Dir: "/leaves"}}
	must(t, Init(n.root.Path("/ca")))
	return n
}

func (n *node) manager() *Manager {
	m := New(n.root, n.config, n.fetch)
	m.now = func() time.Time { return time.Now().Add(n.offset) }
	return m
}

func (n *node) read(path string) string {
	n.t.Helper()
	data, err := os.ReadFile(n.root.Path(path))
	must(n.t, err)
	return string(data)
}

func (n *node) write(path, text string) {
	n.t.Helper()
	_, err := hostfs.WriteFile(n.root.Path(path), []byte(text), 0o600)
	must(n.t, err)
}

func (n *node) cert(path string) *x509.Certificate {
	n.t.Helper()
	block, _ := pem.Decode([]byte(n.read(path)))
	cert, err := x509.ParseCertificate(block.Bytes)
	must(n.t, err)
	return cert
}

func (n *node) ensure(m *Manager, s Subject, wantChanged bool) {
	n.t.Helper()
	changed, err := m.Ensure(n.t.Context(), s)
	must(n.t, err)
	must(n.t, m.Usable())
	if changed != wantChanged {
		n.t.Fatalf("changed = %v, want %v", changed, wantChanged)
	}
}

// writeCA puts a CA with this key at /ca/ca.crt.
func (n *node) writeCA(key crypto.Signer, from, to time.Duration) {
	n.t.Helper()
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "own CA"}, NotBefore: time.Now().Add(from), NotAfter: time.Now().Add(to),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(n.t, err)
	n.write("/ca/ca.crt", string(encodeCertificate(der)))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("error = %v, want one that mentions %q", err, part)
		}
	}
}

// handshake connects two ends over loopback, and returns the certificate that the server saw.
func handshake(t *testing.T, client, server *tls.Config, name string) (*x509.Certificate, error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	client.ServerName = name
	dialed := make(chan error, 1)
	go func() {
		conn, err := tls.Dial("tcp", listener.Addr().String(), client)
		if err == nil {
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.Close()
		}
		dialed <- err
	}()
	raw, err := listener.Accept()
	must(t, err)
	conn := tls.Server(raw, server)
	err = conn.Handshake()
	_ = conn.Close()
	if err = errors.Join(err, <-dialed); err != nil {
		return nil, err
	}
	return conn.ConnectionState().PeerCertificates[0], nil
}

func peerTLS(t *testing.T, m *Manager) *tls.Config {
	t.Helper()
	c, err := m.PeerTLS()
	must(t, err)
	return c
}
