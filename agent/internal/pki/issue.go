package pki

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Request asks for one certificate that the agent will not look after.
type Request struct {
	Name, Organization string
	// Hosts make it a member's certificate, for serving too, and covering loopback.
	Hosts []string
	// Outsider leaves loopback out after all, and so what opens the peer ports.
	Outsider bool
	// Peer has the peer CA sign it.
	Peer     bool
	Validity time.Duration
	// Cert and Key are paths that this process can open. A key that is there is kept.
	Cert, Key string
}

// Issue writes the certificate, and returns when it ends.
func (m *Manager) Issue(ctx context.Context, r Request) (time.Time, error) {
	ca := m.clientCA
	if r.Peer {
		ca = m.peerCA
	}
	_, signer, err := m.loadCA(ctx, ca)
	if err != nil {
		return time.Time{}, err
	}
	if old, err := readBundle(r.Cert); err == nil && isCA(old[0]) {
		return time.Time{}, fmt.Errorf("%s is a CA, which is never overwritten; choose another name or directory", r.Cert)
	} else if _, unread := errors.AsType[*fs.PathError](err); unread && !errors.Is(err, fs.ErrNotExist) {
		return time.Time{}, fmt.Errorf("cannot tell whether %s is a CA, which is never overwritten: %w; make it readable, or choose another name or directory", r.Cert, hostfs.Cause(err))
	}
	p := profile{commonName: r.Name}
	switch {
	case r.Outsider:
		if p = serverProfile(r.Name, r.Hosts, nil); slices.Contains(p.addresses, netip.MustParseAddr(etcd.PeerMark)) {
			return time.Time{}, fmt.Errorf("a certificate for %s opens the peer ports, and none of its hosts is a member's; leave that address out, or add --peer if it is for a member", etcd.PeerMark)
		}
	case len(r.Hosts) > 0:
		p = memberProfile(r.Name, r.Hosts, nil)
	}
	p.organization = r.Organization
	now, validity := m.now(), cmp.Or(r.Validity, m.config.Validity)
	issued, err := signer.issue(r.Key, p, now, validity)
	if err != nil {
		return time.Time{}, err
	}
	return now.Add(validity), issued.write(r.Cert, r.Key)
}
