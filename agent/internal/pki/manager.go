package pki

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// DefaultValidity is the life of a certificate unless pki.validity says otherwise.
const DefaultValidity = 365 * 24 * time.Hour

// minValidity leaves the agent time to renew a certificate before it ends.
const minValidity = 30 * time.Second

// agentName is the common name with which the agent calls etcd.
const agentName = "etcdboot"

// Subject is what a member's certificates must cover, besides loopback and pki.extraSANs.
type Subject struct {
	Member string
	// Hosts are DNS names or literal addresses.
	Hosts     []string
	Addresses []netip.Addr
	// Spare addresses are covered too, but a new one is no reason to reissue.
	Spare []netip.Addr
	// InCluster makes Ensure keep working certificates until the members are known to accept others.
	InCluster bool
	// Demands stay as they were unless DemandsKnown.
	Demands      decide.Demands
	DemandsKnown bool
}

// Files are the host paths of what etcd serves clients with, what it talks to peers with,
// and what the agent calls etcd with.
type Files struct {
	Server, Peer, Client etcd.TLSFiles
}

// authority is where a CA comes from, and the name of the copy of its bundle that etcd reads.
type authority struct {
	cert, key, copy string
}

// leaf is one certificate on disk.
type leaf struct {
	config.KeyPair
	authority authority
	// given is the pre-issued pair of which this is a copy. etcd reads a certificate
	// at every handshake, so a wrong one at that place would take effect unchecked.
	given   config.KeyPair
	profile profile
	// other is true for another program's, under pki.clients.
	other bool
}

func (l leaf) preIssued() bool { return l.given.Cert != "" }

// Manager keeps one cluster's certificates on this node. It is safe for concurrent use.
type Manager struct {
	root    hostfs.Root
	config  config.PKI
	now     func() time.Time
	sources sources

	clientCA, peerCA authority

	ensuring sync.Mutex
	// settled is the input for which Ensure last succeeded.
	settled string
	// settledFrom and settledUntil bound the time in which that still holds.
	settledFrom, settledUntil time.Time

	clientTLS, peerTLS tlsCache
	// callAs are the hosts that a client certificate in memory covers.
	callAs []string

	memory  memory
	inquiry inquiry
}

// New does no I/O. fetch may be nil if no CA is a URL.
func New(root hostfs.Root, c config.PKI, fetch Fetch) *Manager {
	c.Validity = cmp.Or(c.Validity, DefaultValidity)
	if c.PeerCACert == "" {
		c.PeerCACert, c.PeerCAKey = c.CACert, cmp.Or(c.PeerCAKey, c.CAKey)
	}
	c.Peer, c.Client = cmp.Or(c.Peer, c.Server), cmp.Or(c.Client, c.Server)
	return &Manager{
		root: root, config: c, now: time.Now,
		sources:  sources{fetch: fetch, fetched: map[string]*fetched{}},
		inquiry:  inquiry{questions: map[authority]question{}, answers: map[authority]answer{}},
		clientCA: authority{c.CACert, c.CAKey, "client-ca.crt"},
		peerCA:   authority{c.PeerCACert, c.PeerCAKey, "peer-ca.crt"},
	}
}

// ForCluster is New for a member's node, where the manager remembers what has worked from one run to the next.
func ForCluster(root hostfs.Root, c config.Cluster, fetch Fetch) *Manager {
	m := New(root, c.PKI, fetch).Calling(c.Etcd.Flags)
	m.memory.path = root.Path(hostfs.StateDir, c.Name, "certificates.json")
	return m
}

// dir is where the files in use are. That is pki.dir, once they have been moved there.
func (m *Manager) dir() string { return cmp.Or(m.memory.get().Dir, m.config.Dir) }

func (m *Manager) copyOf(ca authority) string { return path.Join(m.dir(), ca.copy) }

// held reads the CAs that are trusted now.
func (m *Manager) held(ca authority) (bundle, error) { return readBundle(m.root.Path(m.copyOf(ca))) }

// own returns the member's three certificates.
func (m *Manager) own(s Subject) (server, peer, client leaf) {
	place := func(name string, given config.KeyPair, ca authority, p profile) leaf {
		base := path.Join(m.dir(), name)
		files := config.KeyPair{Cert: base + ".crt", Key: base + ".key"}
		if given.Cert == files.Cert {
			files = given
		}
		return leaf{KeyPair: files, authority: ca, given: given, profile: p}
	}
	d := m.memory.get().Demands
	member := func(name string, hosts []string) profile {
		p := memberProfile(cmp.Or(name, s.Member, agentName), slices.Concat(s.Hosts, m.config.ExtraSANs, hosts), s.Addresses)
		p.spare, p.key = s.Spare, d.Key
		return p
	}
	// etcd's HTTP gateway calls the client port with the server's certificate.
	return place("server", m.config.Server, m.clientCA, member("", d.ClientHosts)),
		place("peer", m.config.Peer, m.peerCA, member(d.PeerName, d.PeerHosts)),
		place("client", m.config.Client, m.clientCA, clientProfile(agentName, "", d.ClientHosts))
}

func (m *Manager) ownLeaves(s Subject) []leaf {
	server, peer, client := m.own(s)
	return []leaf{server, peer, client}
}

func (m *Manager) allLeaves(s Subject) []leaf {
	leaves := m.ownLeaves(s)
	for _, c := range m.config.Clients {
		p := clientProfile(c.Name, c.Organization, m.memory.get().Demands.ClientHosts)
		leaves = append(leaves, leaf{KeyPair: c.KeyPair, authority: m.clientCA, profile: p, other: true})
	}
	return leaves
}

// Files exist once Ensure has succeeded.
func (m *Manager) Files() Files {
	files := func(l leaf) etcd.TLSFiles { return etcd.TLSFiles{CA: m.copyOf(l.authority), Cert: l.Cert, Key: l.Key} }
	server, peer, client := m.own(Subject{})
	return Files{files(server), files(peer), files(client)}
}

// inUse reads a leaf and its trusted CAs as etcd would, and verifies it.
func (m *Manager) inUse(l leaf) (bundle, pair, error) {
	trusted, err := m.held(l.authority)
	if err != nil {
		return nil, pair{}, err
	}
	p, err := m.check(l.KeyPair, l, trusted)
	return trusted, p, err
}

// check reads a pair and verifies it for the use of l. A pair that could be read is returned even if it fails.
func (m *Manager) check(files config.KeyPair, l leaf, trusted bundle) (pair, error) {
	p, err := m.readPair(files)
	if err != nil {
		return pair{}, err
	}
	if err := p.verify(trusted, m.now(), m.usages(l)...); err != nil {
		return p, fmt.Errorf("%s: %w", files.Cert, err)
	}
	return p, nil
}

// usages are those that a leaf cannot do without.
func (m *Manager) usages(l leaf) []x509.ExtKeyUsage {
	usages := l.profile.usages()
	if l.authority == m.clientCA {
		// Only etcd's HTTP gateway dials with the server certificate, so a server-only one will do.
		return usages[:1]
	}
	return usages
}

// Usable returns nil if etcd can start on the files that are there now, whatever Ensure last said.
func (m *Manager) Usable() error {
	for _, l := range m.ownLeaves(Subject{}) {
		if _, _, err := m.inUse(l); err != nil {
			return err
		}
	}
	return nil
}

// Expiry returns when the first of the certificates ends, pki.clients included,
// and when the first of the CAs that signed them does.
func (m *Manager) Expiry() (leaf, ca time.Time, err error) {
	var leaves, issuers bundle
	for _, l := range m.allLeaves(Subject{}) {
		chain, leafErr := readBundle(m.root.Path(l.Cert))
		trusted, caErr := m.held(l.authority)
		issuer := pair{chain: chain}.issuerIn(trusted)
		switch err := cmp.Or(leafErr, caErr); {
		case issuer == nil && l.other:
			// Ensure names it, and it must not hide the member's own dates.
			continue
		case err != nil:
			return time.Time{}, time.Time{}, err
		case issuer == nil:
			return time.Time{}, time.Time{}, fmt.Errorf("no CA in %s signed %s", l.authority.cert, l.Cert)
		}
		leaves, issuers = append(leaves, chain[0]), append(issuers, issuer)
	}
	return leaves.firstEnd(), issuers.firstEnd(), nil
}

// TrustDigest identifies the CAs in the bundles that etcd is given, in whatever order.
// etcd reads them only when it starts, so it needs a restart when this changes.
func (m *Manager) TrustDigest() (string, error) {
	var entries []string
	for i, ca := range []authority{m.clientCA, m.peerCA} {
		trusted, err := m.held(ca)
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
