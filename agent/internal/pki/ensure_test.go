package pki

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestLeavesCoverTheMemberAndAreWrittenOnce(t *testing.T) {
	n := newNode(t)
	n.config.ExtraSANs = []string{"*.etcd.test"}
	m := n.manager()
	subject := memberA
	subject.Hosts = append([]string{"hôte", "(none)"}, subject.Hosts...)
	n.ensure(m, subject, true)
	for _, name := range []string{"a.example.com", "10.0.0.11", "192.0.2.7", "fe80::1", "localhost", "127.0.0.1", "::1", "x.etcd.test"} {
		if _, err := handshake(t, peerTLS(t, m), peerTLS(t, m), name); err != nil {
			t.Errorf("peer %s: %v", name, err)
		}
		must(t, n.cert(m.Files().Server.Cert).VerifyHostname(name))
	}
	if _, err := handshake(t, peerTLS(t, m), peerTLS(t, m), "10.0.0.12"); err == nil {
		t.Error("the certificate covers another member's address")
	}
	if _, isECDSA := n.cert(m.Files().Peer.Cert).PublicKey.(*ecdsa.PublicKey); !isECDSA {
		t.Error("the leaf's key is not ECDSA")
	}
	for _, key := range []string{"/ca/ca.key", m.Files().Server.Key, m.Files().Peer.Key, m.Files().Client.Key} {
		if info, err := os.Stat(n.root.Path(key)); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: %v, %v", key, info, err)
		}
	}
	before := m.inputs(subject)
	n.ensure(m, subject, false)
	n.ensure(n.manager(), subject, false)
	if m.inputs(subject) != before {
		t.Error("a run with nothing to do rewrote a file")
	}
}

func TestWhenALeafIsReissued(t *testing.T) {
	const cert = "/leaves/peer.crt"
	for name, test := range map[string]struct {
		change  func(*node, *Subject)
		reissue bool
	}{
		"before two thirds":        {func(n *node, _ *Subject) { n.offset = 242 * day }, false},
		"after two thirds":         {func(n *node, _ *Subject) { n.offset = 244 * day }, true},
		"expired while off":        {func(n *node, _ *Subject) { n.offset = 800 * day }, true},
		"clock was two hours fast": {func(n *node, _ *Subject) { n.offset = -2 * time.Hour }, false},
		"clock was a month fast":   {func(n *node, _ *Subject) { n.offset = -30 * day }, true},
		"an address vanished":      {func(_ *node, s *Subject) { s.Addresses = nil }, false},
		"a second interface":       {func(_ *node, s *Subject) { s.Addresses = addresses("198.51.100.1") }, true},
		"a new name":               {func(_ *node, s *Subject) { s.Hosts = []string{"b.example.com"} }, true},
		"another member's image":   {func(_ *node, s *Subject) { s.Member = "b" }, true},
		"missing":                  {func(n *node, _ *Subject) { must(n.t, os.Remove(n.root.Path(cert))) }, true},
		"cut short":                {func(n *node, _ *Subject) { n.write(cert, n.read(cert)[:200]) }, true},
		"beside another's key":     {func(n *node, _ *Subject) { n.write(cert, n.read("/leaves/server.crt")) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			n, subject := newNode(t), memberA
			m := n.manager()
			n.ensure(m, subject, true)
			key := n.read("/leaves/peer.key")
			test.change(n, &subject)
			n.ensure(m, subject, test.reissue)
			n.ensure(n.manager(), subject, false)
			if n.read("/leaves/peer.key") != key {
				t.Error("the key changed, so etcd could have read it beside the old certificate")
			}
		})
	}
}

func TestAShortValidityRenewsOnTime(t *testing.T) {
	n := newNode(t)
	n.config.Validity = time.Hour
	m := n.manager()
	n.ensure(m, memberA, true)
	n.offset = 30 * time.Minute
	n.ensure(m, memberA, false)
	n.offset = 41 * time.Minute
	n.ensure(m, memberA, true)
}

func TestCAKeysInEveryEncoding(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	ecKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	encode := func(kind string, der []byte, err error) string {
		must(t, err)
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	pkcs8, pkcs8Err := x509.MarshalPKCS8PrivateKey(rsaKey)
	sec1, sec1Err := x509.MarshalECPrivateKey(ecKey)
	for name, test := range map[string]struct {
		key  crypto.Signer
		text string
	}{
		"PKCS#1":            {rsaKey, encode("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey), nil)},
		"PKCS#8":            {rsaKey, encode("PRIVATE KEY", pkcs8, pkcs8Err)},
		"SEC1 from openssl": {ecKey, encode("EC PARAMETERS", []byte{6, 0}, nil) + encode("EC PRIVATE KEY", sec1, sec1Err)},
		"BOM and CRLF":      {ecKey, "\ufeff" + strings.ReplaceAll(encode("EC PRIVATE KEY", sec1, nil), "\n", "\r\n")},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.writeCA(test.key, -day, 3000*day)
			n.write("/ca/ca.key", test.text)
			n.ensure(n.manager(), memberA, true)
		})
	}
}

func TestABadCAIsNamedAndWorkingLeavesStay(t *testing.T) {
	redate := func(from, to time.Duration) func(*node) {
		return func(n *node) {
			key, err := readKey(n.root.Path("/ca/ca.key"))
			must(n.t, err)
			n.writeCA(key, from, to)
		}
	}
	for want, spoil := range map[string]func(*node){
		"is not valid until":       redate(day, 2*day),
		"expired at":               redate(-2*day, -day),
		"belongs to none":          func(n *node) { n.write("/ca/ca.key", n.read("/leaves/peer.key")) },
		"expected a PEM private":   func(n *node) { n.write("/ca/ca.key", n.read("/ca/ca.key")[:100]) },
		"expected 2 or more whole": func(n *node) { n.write("/ca/ca.crt", n.read("/ca/ca.crt")+n.read("/ca/ca.crt")[:200]) },
		"'etcdboot pki init' once": func(n *node) { must(n.t, os.RemoveAll(n.root.Path("/ca"))) },
		"has a passphrase": func(n *node) {
			n.write("/ca/ca.key", strings.ReplaceAll(n.read("/ca/ca.key"), "PRIVATE", "ENCRYPTED PRIVATE"))
		},
		"in /ca/ca.crt is not a CA": func(n *node) {
			n.write("/ca/ca.crt", n.read("/leaves/peer.crt"))
			n.write("/ca/ca.key", n.read("/leaves/peer.key"))
		},
	} {
		t.Run(want, func(t *testing.T) {
			n := newNode(t)
			m := n.manager()
			n.ensure(m, memberA, true)
			secret := strings.Split(n.read("/ca/ca.key"), "\n")[1]
			spoil(n)
			_, err := m.Ensure(t.Context(), memberA)
			wantError(t, err, want)
			if strings.Contains(err.Error(), secret[:20]) {
				t.Error("the error quotes the key")
			}
			must(t, m.Usable())
		})
	}
}

func TestSeparateCAsKeepClientsOffThePeerPort(t *testing.T) {
	n := newNode(t)
	must(t, Init(n.root.Path("/peers")))
	n.config.PeerCACert, n.config.PeerCAKey = "/peers/ca.crt", "/peers/ca.key"
	m := n.manager()
	n.ensure(m, memberA, true)
	must(t, n.cert(m.Files().Peer.Cert).CheckSignatureFrom(n.cert("/peers/ca.crt")))
	must(t, n.cert(m.Files().Server.Cert).CheckSignatureFrom(n.cert("/ca/ca.crt")))
	client, err := m.ClientTLS()
	must(t, err)
	client.RootCAs = peerTLS(t, m).RootCAs
	_, err = handshake(t, client, peerTLS(t, m), "localhost")
	wantError(t, err, "unknown authority")
}

func TestNeighboursOneRotationStepApartStillTalk(t *testing.T) {
	a, b, fresh := newNode(t), newNode(t), newNode(t)
	oldCert, oldKey, newCert, newKey := a.read("/ca/ca.crt"), a.read("/ca/ca.key"), fresh.read("/ca/ca.crt"), fresh.read("/ca/ca.key")
	var digests []string
	for i, step := range [][2]string{{oldCert, oldKey}, {newCert + oldCert, oldKey}, {oldCert + newCert, newKey}, {newCert, newKey}} {
		for _, n := range []*node{a, b} {
			n.write("/ca/ca.crt", step[0])
			n.write("/ca/ca.key", step[1])
			n.ensure(n.manager(), memberA, true)
			if i > 0 {
				_, err := handshake(t, peerTLS(t, a.manager()), peerTLS(t, b.manager()), "localhost")
				must(t, err)
			}
		}
		if signedByNew := a.cert("/leaves/client.crt").CheckSignatureFrom(fresh.cert("/ca/ca.crt")) == nil; signedByNew != (i >= 2) {
			t.Errorf("step %d: signed by the new CA = %v", i, signedByNew)
		}
		digest, err := a.manager().TrustDigest()
		must(t, err)
		digests = append(digests, digest)
	}
	if digests[0] == digests[1] || digests[1] != digests[2] || digests[2] == digests[3] {
		t.Errorf("digests %v should change exactly when the set of CAs does", digests)
	}
}

func TestARemoteCAIsFetchedOnceAndItsKeyNeverStored(t *testing.T) {
	n := newNode(t)
	key := n.read("/ca/ca.key")
	both := n.read("/ca/ca.crt") + key
	must(t, os.RemoveAll(n.root.Path("/ca")))
	n.config.CACert, n.config.CAKey = "ssm:///ca", "ssm:///ca"
	var calls atomic.Int32
	n.fetch = func(context.Context, string) ([]byte, error) { calls.Add(1); return []byte(both), nil }
	m := n.manager()
	n.ensure(m, memberA, true)
	n.offset = time.Minute
	n.ensure(m, memberA, false)
	if calls.Load() != 1 {
		t.Errorf("fetched %d times", calls.Load())
	}
	files, err := filepath.Glob(n.root.Path("/leaves") + "/*")
	must(t, err)
	for _, file := range files {
		if strings.Contains(n.read("/leaves/"+filepath.Base(file)), key) {
			t.Errorf("%s holds the CA's key", file)
		}
	}

	// The next boot, with a source that hangs, and then with one that fails.
	release := make(chan struct{})
	defer close(release)
	n.fetch = func(context.Context, string) ([]byte, error) { <-release; return nil, errors.New("late") }
	n.ensure(n.manager(), memberA, false)
	n.fetch = func(context.Context, string) ([]byte, error) { return nil, errors.New("403") }
	n.offset = 300 * day
	m = n.manager()
	_, err = m.Ensure(t.Context(), memberA)
	wantError(t, err, "ssm:///ca")
	must(t, m.Usable())
	peerTLS(t, m)
}

func TestAChangeAtTheURLIsNoticed(t *testing.T) {
	n, other := newNode(t), newNode(t)
	var served atomic.Pointer[string]
	first := n.read("/ca/ca.crt")
	second := first + other.read("/ca/ca.crt")
	served.Store(&first)
	n.config.CACert = "s3://bucket/ca.crt"
	n.fetch = func(context.Context, string) ([]byte, error) { return []byte(*served.Load()), nil }
	m := n.manager()
	n.ensure(m, memberA, true)
	served.Store(&second)
	n.offset = refetchAfter + time.Minute
	_, err := m.Ensure(t.Context(), memberA)
	must(t, err)
	<-m.sources.fetched[n.config.CACert].done
	n.offset += time.Minute
	_, err = m.Ensure(t.Context(), memberA)
	must(t, err)
	if n.read(m.Files().Peer.CA) != second {
		t.Error("the new bundle was not copied")
	}
}

func TestACorrectionAtTheURLIsNoticedSoon(t *testing.T) {
	n := newNode(t)
	var served atomic.Pointer[string]
	served.Store(new(strings.ReplaceAll(n.read("/ca/ca.crt"), "\n", " ")))
	n.config.CACert = "s3://bucket/ca.crt"
	n.fetch = func(context.Context, string) ([]byte, error) { return []byte(*served.Load()), nil }
	m := n.manager()
	if _, err := m.Ensure(t.Context(), memberA); err == nil {
		t.Fatal("a certificate without its line breaks was taken")
	}
	served.Store(new(n.read("/ca/ca.crt")))
	n.offset = 30 * time.Second
	_, _ = m.Ensure(t.Context(), memberA) // This only begins the fetch.
	<-m.sources.fetched[n.config.CACert].done
	n.offset += time.Minute
	_, err := m.Ensure(t.Context(), memberA)
	must(t, err)
}

func TestPreIssuedCertificatesAreCheckedAndNeverWritten(t *testing.T) {
	n := newNode(t)
	_, err := n.manager().Issue(t.Context(), Request{Name: "a", Hosts: []string{"10.0.0.11"}, Cert: n.root.Path("/a.crt"), Key: n.root.Path("/a.key")})
	must(t, err)
	issued := n.read("/a.crt")
	n.config.CAKey, n.config.Server = "", config.KeyPair{Cert: "/a.crt", Key: "/a.key"}
	m := n.manager()
	n.ensure(m, memberA, true)
	_, err = handshake(t, peerTLS(t, m), peerTLS(t, m), "10.0.0.11")
	must(t, err)
	_, err = m.Ensure(t.Context(), Subject{Member: "b", Hosts: []string{"10.0.0.12"}})
	wantError(t, err, "/a.crt covers", "pki issue --host 10.0.0.12 b")
	_, err = m.Renew(t.Context())
	wantError(t, err, "pre-issued")
	n.offset = 300 * day
	n.ensure(m, memberA, false)
	n.offset = 400 * day
	_, err = m.Ensure(t.Context(), memberA)
	wantError(t, err, "/a.crt", "expired at")
	wantError(t, m.Usable(), "expired at")
	if n.read("/a.crt") != issued {
		t.Error("a pre-issued certificate was rewritten")
	}
}

func TestClientsAreRenewedAndCountTowardsExpiry(t *testing.T) {
	n := newNode(t)
	n.config.Clients = []config.ClientCert{{Name: "kube-apiserver", Organization: "masters", KeyPair: config.KeyPair{Cert: "/k8s/c.crt", Key: "/k8s/c.key"}}}
	m := n.manager()
	n.ensure(m, memberA, true)
	n.offset = 300 * day
	n.ensure(m, memberA, true)
	cert := n.cert("/k8s/c.crt")
	if cert.Subject.String() != "CN=kube-apiserver,O=masters" || time.Until(cert.NotAfter) < 600*day || len(cert.ExtKeyUsage) != 1 {
		t.Errorf("got %s until %s for %v", cert.Subject, cert.NotAfter, cert.ExtKeyUsage)
	}
	_, err := m.Issue(t.Context(), Request{Name: "kube-apiserver", Validity: day, Cert: n.root.Path("/k8s/c.crt"), Key: n.root.Path("/k8s/c.key")})
	must(t, err)
	leaf, ca, err := m.Expiry()
	must(t, err)
	if !leaf.Equal(n.cert("/k8s/c.crt").NotAfter) || !ca.Equal(n.cert("/ca/ca.crt").NotAfter) {
		t.Errorf("Expiry = %s, %s", leaf, ca)
	}
}

func TestRenewKeepsNamesAndOwnersAndReachesOpenClients(t *testing.T) {
	need.Root(t)
	n := newNode(t)
	m := n.manager()
	n.ensure(m, memberA, true)
	must(t, os.Chown(n.root.Path("/leaves/peer.crt"), 1234, 5678))
	longLived := peerTLS(t, m)
	written, err := n.manager().Renew(t.Context())
	if err != nil || len(written) != 3 {
		t.Fatalf("Renew = %v, %v", written, err)
	}
	n.ensure(m, memberA, false)
	info, err := os.Stat(n.root.Path("/leaves/peer.crt"))
	must(t, err)
	if owner := info.Sys().(*syscall.Stat_t); owner.Uid != 1234 || owner.Gid != 5678 {
		t.Errorf("owner = %d:%d", owner.Uid, owner.Gid)
	}
	seen, err := handshake(t, longLived, peerTLS(t, m), "a.example.com")
	must(t, err)
	if !seen.Equal(n.cert("/leaves/peer.crt")) {
		t.Error("a client made before the renewal still presents the old certificate")
	}
}

func TestCommandsGetACertificateWithoutWritingOne(t *testing.T) {
	n := newNode(t)
	m := n.manager()
	client, err := m.ClientTLS()
	must(t, err)
	_, err = handshake(t, client, peerTLS(t, m), "127.0.0.1")
	must(t, err)
	if _, err := os.Stat(n.root.Path("/leaves")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the leaves' directory: %v", err)
	}
}

func TestACAIsNeverOverwritten(t *testing.T) {
	n := newNode(t)
	cert, key := n.read("/ca/ca.crt"), n.read("/ca/ca.key")
	if err := Init(n.root.Path("/ca")); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a second Init: %v", err)
	}
	_, err := n.manager().Issue(t.Context(), Request{Name: "ca", Cert: n.root.Path("/ca/ca.crt"), Key: n.root.Path("/ca/ca.key")})
	wantError(t, err, "never overwritten")
	// This link fails every read, for root too.
	must(t, os.Symlink("unread.crt", n.root.Path("/ca/unread.crt")))
	_, err = n.manager().Issue(t.Context(), Request{Name: "ca", Cert: n.root.Entry("/ca/unread.crt"), Key: n.root.Path("/ca/ca.key")})
	wantError(t, err, "cannot tell whether")
	if n.read("/ca/ca.crt") != cert {
		t.Error("the certificate changed")
	}
	// As a kill between the two files leaves it.
	must(t, os.Remove(n.root.Path("/ca/ca.crt")))
	must(t, Init(n.root.Path("/ca")))
	n.ensure(n.manager(), memberA, true)
	if n.read("/ca/ca.key") != key {
		t.Error("the key changed")
	}
}
