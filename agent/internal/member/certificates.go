package member

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/network"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

const (
	// certPause lies between checks: each verifies signatures, and may call a CA that is out of reach.
	certPause = 2 * time.Second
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
}

// keepCertificates runs on every turn, so that a renewal needs no quorum and no timer of its own.
func (m *Member) keepCertificates(ctx context.Context, v *View) {
	// etcd checks a peer's certificate against the address that it dials from, which may be any.
	addresses, _ := network.LocalAddresses()
	addresses = slices.DeleteFunc(addresses, netip.Addr.IsLinkLocalUnicast)
	subject := pki.Subject{Member: v.Facts.Self.Name, Hosts: []string{v.Address}, Addresses: append(addresses, v.own...)}
	key := fmt.Sprint(subject, m.Cluster.PKI)
	if key == m.certs.subject && time.Since(m.certs.at) < certPause {
		return
	}

	unusable := m.PKI.Usable()
	if unusable == nil && v.Facts.Self.Disk == decide.Intact && !v.Facts.Self.Running {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, startPatience)
		defer cancel()
	}
	renewed, err := m.PKI.Ensure(ctx, subject)
	if renewed {
		m.log.Info("issued certificates", "dir", m.Cluster.PKI.Dir)
	}
	if renewed || err != nil || unusable != nil {
		unusable = m.PKI.Usable()
	}
	m.certs = certMemory{at: time.Now(), subject: key, renewal: err, unusable: unusable}
	m.warnErr("certificates", m.ExplainCertificates(err))

	warning := ""
	m.certs.leafEnd, m.certs.caEnd, err = m.PKI.Expiry()
	if err == nil && time.Until(m.certs.caEnd) < caWarning {
		warning = fmt.Sprintf("the CA ends on %s; rotate it before then, as docs/certificates.md shows", m.certs.caEnd.Format(time.DateOnly))
	}
	m.warn("ca", warning)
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
