package pki

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
)

// DefaultValidity is the life of a certificate unless pki.validity says otherwise.
const DefaultValidity = 365 * 24 * time.Hour

// agentName is the common name with which the agent calls etcd.
const agentName = "etcdboot"

// Subject is what a member's certificates must cover, besides loopback and pki.extraSANs.
type Subject struct {
	Member string
	// Hosts are DNS names or literal addresses.
	Hosts     []string
	Addresses []netip.Addr
}

// Files are the host paths of what etcd serves clients with, what it talks to peers with,
// and what the agent calls etcd with.
type Files struct {
	Server, Peer, Client etcd.TLSFiles
}

// authority is where a CA comes from, and the host path of the copy of its bundle that etcd reads.
type authority struct {
	cert, key, copy string
}

// leaf is one certificate on disk.
type leaf struct {
	config.KeyPair
	authority authority
	preIssued bool
	profile   profile
}

// Manager keeps one cluster's certificates on this node. It is safe for concurrent use.
type Manager struct {
	root    hostfs.Root
	config  config.PKI
	sources *sources
	now     func() time.Time

	clientCA, peerCA authority

	ensuring sync.Mutex
	// settled is the input for which Ensure last succeeded.
	settled string
	// settledFrom and settledUntil bound the time in which that still holds.
	settledFrom, settledUntil time.Time

	clientTLS, peerTLS tlsCache
}

// New does no I/O. fetch may be nil if no CA is a URL.
func New(root hostfs.Root, c config.PKI, fetch Fetch) *Manager {
	c.Validity = cmp.Or(c.Validity, DefaultValidity)
	if c.PeerCACert == "" {
		c.PeerCACert, c.PeerCAKey = c.CACert, cmp.Or(c.PeerCAKey, c.CAKey)
	}
	c.Peer, c.Client = cmp.Or(c.Peer, c.Server), cmp.Or(c.Client, c.Server)
	m := &Manager{
		root: root, config: c, now: time.Now,
		clientCA: authority{c.CACert, c.CAKey, path.Join(c.Dir, "client-ca.crt")},
		peerCA:   authority{c.PeerCACert, c.PeerCAKey, path.Join(c.Dir, "peer-ca.crt")},
	}
	m.sources = &sources{root: root, fetch: fetch, now: func() time.Time { return m.now() }, fetched: map[string]*fetched{}}
	return m
}

// own returns the member's three certificates.
func (m *Manager) own(s Subject) (server, peer, client leaf) {
	place := func(name string, given config.KeyPair, ca authority, p profile) leaf {
		if given.Cert != "" {
			return leaf{given, ca, true, p}
		}
		base := path.Join(m.config.Dir, name)
		return leaf{config.KeyPair{Cert: base + ".crt", Key: base + ".key"}, ca, false, p}
	}
	member := memberProfile(cmp.Or(s.Member, agentName), slices.Concat(s.Hosts, m.config.ExtraSANs), s.Addresses)
	return place("server", m.config.Server, m.clientCA, member),
		place("peer", m.config.Peer, m.peerCA, member),
		place("client", m.config.Client, m.clientCA, profile{commonName: agentName})
}

func (m *Manager) ownLeaves(s Subject) []leaf {
	server, peer, client := m.own(s)
	return []leaf{server, peer, client}
}

func (m *Manager) allLeaves(s Subject) []leaf {
	leaves := m.ownLeaves(s)
	for _, c := range m.config.Clients {
		leaves = append(leaves, leaf{c.KeyPair, m.clientCA, false, profile{commonName: c.Name, organization: c.Organization}})
	}
	return leaves
}

// Files does no I/O; the files exist once Ensure has succeeded.
func (m *Manager) Files() Files {
	files := func(l leaf) etcd.TLSFiles { return etcd.TLSFiles{CA: l.authority.copy, Cert: l.Cert, Key: l.Key} }
	server, peer, client := m.own(Subject{})
	return Files{files(server), files(peer), files(client)}
}

func (m *Manager) readLeaf(l leaf) (pair, error) {
	return readPair(m.root.Path(l.Cert), m.root.Path(l.Key))
}

// check reads a leaf and verifies it against trusted.
func (m *Manager) check(l leaf, trusted bundle) (pair, error) {
	p, err := m.readLeaf(l)
	if err != nil {
		return pair{}, err
	}
	usages := l.profile.usages()
	if l.preIssued && l.profile.serves && l.KeyPair != m.config.Peer {
		// Only etcd's HTTP gateway dials with the server certificate, so a server-only one will do.
		usages = usages[:1]
	}
	if err := p.verify(trusted, m.now(), usages...); err != nil {
		return pair{}, fmt.Errorf("%s: %w", l.Cert, err)
	}
	return p, nil
}

// Usable returns nil if etcd can start on the files that are there now, whatever Ensure last said.
func (m *Manager) Usable() error {
	for _, l := range m.ownLeaves(Subject{}) {
		trusted, err := readBundle(m.root.Path(l.authority.copy))
		if err != nil {
			return err
		}
		if _, err := m.check(l, trusted); err != nil {
			return err
		}
	}
	return nil
}

// Expiry returns when the first of the certificates ends, pki.clients included,
// and when the first of the CAs that signed them does.
func (m *Manager) Expiry() (leaf, ca time.Time, err error) {
	earlier := func(a, b time.Time) time.Time {
		if a.IsZero() || b.Before(a) {
			return b
		}
		return a
	}
	for _, l := range m.allLeaves(Subject{}) {
		chain, leafErr := readBundle(m.root.Path(l.Cert))
		trusted, caErr := readBundle(m.root.Path(l.authority.copy))
		if err := cmp.Or(leafErr, caErr); err != nil {
			return time.Time{}, time.Time{}, err
		}
		issuer := pair{chain: chain}.issuerIn(trusted)
		if issuer == nil {
			return time.Time{}, time.Time{}, fmt.Errorf("no CA in %s signed %s", l.authority.cert, l.Cert)
		}
		leaf, ca = earlier(leaf, chain[0].NotAfter), earlier(ca, issuer.NotAfter)
	}
	return leaf, ca, nil
}

// TrustDigest identifies the CAs in the bundles that etcd is given, in whatever order.
// etcd reads them only when it starts, so it needs a restart when this changes.
func (m *Manager) TrustDigest() (string, error) {
	var entries []string
	for i, ca := range []authority{m.clientCA, m.peerCA} {
		trusted, err := readBundle(m.root.Path(ca.copy))
		if err != nil {
			return "", err
		}
		for _, cert := range trusted {
			entries = append(entries, fmt.Sprintf("%d:%x", i, sha256.Sum256(cert.Raw)))
		}
	}
	slices.Sort(entries)
	sum := sha256.Sum256(fmt.Append(nil, slices.Compact(entries)))
	return fmt.Sprintf("%x", sum[:8]), nil
}

// loadCA reads a CA from its source. With no key configured the signer is nil.
// The bundle is returned even if the key fails.
func (m *Manager) loadCA(ctx context.Context, ca authority) (bundle, *signer, error) {
	data, err := m.sources.read(ctx, ca.cert)
	if err != nil {
		return nil, nil, err
	}
	trusted, err := parseBundle(ca.cert, data)
	if err != nil || ca.key == "" {
		return trusted, nil, err
	}
	if data, err = m.sources.read(ctx, ca.key); err != nil {
		return trusted, nil, err
	}
	key, err := parseKey(ca.key, data)
	if err != nil {
		return trusted, nil, err
	}
	s, err := pickSigner(trusted, key, ca, m.now())
	return trusted, s, err
}

var errNoCAKey = errors.New("no CA key is configured; set pki.caKey, or name pre-issued certificates")

func (m *Manager) loadSigner(ctx context.Context, ca authority) (bundle, *signer, error) {
	trusted, s, err := m.loadCA(ctx, ca)
	if err == nil && s == nil {
		err = errNoCAKey
	}
	return trusted, s, err
}
