package member

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

const (
	// certPause lies between checks: each verifies signatures, and may call a CA that is out of reach.
	certPause = 2 * time.Second
	// sourcePatience keeps a dead DNS server from slowing the loop.
	sourcePatience = 300 * time.Millisecond
	// caWarning is how long before its end a CA is warned of.
	caWarning = 180 * 24 * time.Hour
)

// certMemory is the last check of the certificates.
type certMemory struct {
	at time.Time
	// subject is what they had to cover.
	subject string
	// renewal is why they could not be brought up to date, and unusable why etcd cannot start on them.
	renewal, unusable error
	leafEnd, caEnd    time.Time

	survey survey
}

// keepCertificates runs on every turn, so that a renewal needs no quorum and no timer of its own.
func (m *Member) keepCertificates(ctx context.Context, v *View) {
	subject := pki.Subject{Member: v.Facts.Self.Name, Hosts: []string{v.Address}, Addresses: v.own}
	if configured, ok := m.Cluster.Member(subject.Member); ok && configured.Address != v.Address {
		// The member is about to move there.
		subject.Hosts = append(subject.Hosts, configured.Address)
	}
	// Another tool's etcd takes up a new CA whatever the agent does, so there the agent follows.
	subject.InCluster = !v.Facts.External && (v.disk.hasRun() || v.Facts.Self.Disk == decide.Unavailable)
	key := fmt.Sprint(subject, m.Cluster.PKI, m.Cluster.Members)
	if answered := m.certs.survey.collect(); !answered && key == m.certs.subject && time.Since(m.certs.at) < certPause {
		return
	}

	unusable := m.PKI.Usable()
	starting := unusable == nil && v.Facts.Self.Disk == decide.Intact && !v.Facts.Self.Running
	if starting {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, startPatience)
		defer cancel()
	}
	subject.Addresses = slices.Concat(v.own, m.sourceAddresses(ctx, v, !starting))
	if !isFixed(v.Address) {
		// Such a member listens everywhere.
		subject.Spare = network.ServingAddresses()
	}
	renewed, err := m.PKI.Ensure(ctx, subject)
	if renewed {
		m.log.Info("issued certificates", "dir", m.Cluster.PKI.Dir)
	}
	if renewed || err != nil || unusable != nil {
		unusable = m.PKI.Usable()
	}
	m.certs.at, m.certs.subject, m.certs.renewal, m.certs.unusable = time.Now(), key, err, unusable
	files := m.PKI.Files()
	v.Spec.ClientTLS, v.Spec.PeerTLS = files.Server, files.Peer
	m.warnErr("certificates", m.ExplainCertificates(err))

	warning := ""
	m.certs.leafEnd, m.certs.caEnd, err = m.PKI.Expiry()
	if err == nil && time.Until(m.certs.caEnd) < caWarning {
		warning = fmt.Sprintf("the CA ends on %s; rotate it before then, as docs/certificates.md shows", m.certs.caEnd.Format(time.DateOnly))
	}
	m.warn("ca", warning)
}

// sourceAddresses are those from which this machine dials the members. etcd checks a peer's certificate against them.
func (m *Member) sourceAddresses(ctx context.Context, v *View, mayResolve bool) (sources []netip.Addr) {
	ctx, cancel := context.WithTimeout(ctx, sourcePatience)
	defer cancel()
	for _, t := range m.newTargets(v, nil, slices.Concat(v.Facts.Self.Record.Members, m.listed)) {
		host := hostOf(t.peerURL)
		if !mayResolve && !isFixed(host) {
			continue
		}
		// What is missed now is added on a later turn.
		addresses, _ := network.Resolve(ctx, m.root, host)
		for _, address := range addresses {
			if source, ok := network.SourceFor(address); ok {
				sources = append(sources, source)
			}
		}
	}
	return sources
}

// lackOfCertificates says why etcd could not start on them. A command counts those that the agent would issue.
func (m *Member) lackOfCertificates() error {
	if !m.daemon() {
		_, err := m.PKI.PeerTLS()
		return err
	}
	if m.certs.unusable == nil {
		return nil
	}
	return cmp.Or(m.certs.renewal, m.certs.unusable)
}
