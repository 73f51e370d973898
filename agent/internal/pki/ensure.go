package pki

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
)

const (
	// recheckAfter bounds how long Ensure trusts unchanged files without looking into them.
	recheckAfter = 15 * time.Second
	// patience is how long a member with valid certificates waits for a CA at a URL.
	patience = 300 * time.Millisecond
)

// Ensure copies the trust bundles and issues whatever is missing, due or wrong.
// After an error, Usable says whether etcd can run nevertheless.
func (m *Manager) Ensure(ctx context.Context, s Subject) (changed bool, err error) {
	m.ensuring.Lock()
	defer m.ensuring.Unlock()
	now := m.now().Round(0) // the wall clock, which can be corrected
	if m.inputs(s) == m.settled && !now.Before(m.settledFrom) && now.Before(m.settledUntil) {
		return false, nil
	}
	sourcesBefore := m.sourceStamp()
	wait, usable := fetchTimeout, m.Usable() == nil
	if usable {
		wait = patience
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m.settled, m.settledFrom, m.settledUntil = "", now, now.Add(recheckAfter)
	written, err := m.converge(ctx, s, false)
	if err == nil && sourcesBefore == m.sourceStamp() {
		m.settled = m.inputs(s)
	}
	return len(written) > 0, err
}

// Renew reissues every certificate that the agent issued, due or not, for the names that it has now.
// It returns the host paths that it wrote.
func (m *Manager) Renew(ctx context.Context) (written []string, err error) {
	m.ensuring.Lock()
	defer m.ensuring.Unlock()
	if !slices.ContainsFunc(m.allLeaves(Subject{}), func(l leaf) bool { return !l.preIssued }) {
		return nil, errors.New("every certificate is pre-issued; make new ones where the CA key is, with 'etcdboot pki issue --host HOST NAME'")
	}
	var s Subject
	server, peer, _ := m.own(s)
	for _, l := range []leaf{server, peer} {
		if l.preIssued {
			continue
		}
		chain, err := readBundle(m.root.Path(l.Cert))
		if err != nil {
			return nil, fmt.Errorf("no certificate to renew: %w; 'etcdboot run' issues the first ones", err)
		}
		s.Member, s.Hosts = chain[0].Subject.CommonName, append(s.Hosts, chain[0].DNSNames...)
		for _, ip := range chain[0].IPAddresses {
			address, _ := netip.AddrFromSlice(ip)
			s.Addresses = append(s.Addresses, address)
		}
	}
	return m.converge(ctx, s, true)
}

func (m *Manager) sourceStamp() string {
	var paths []string
	for _, location := range []string{m.clientCA.cert, m.clientCA.key, m.peerCA.cert, m.peerCA.key} {
		if location != "" && !IsURL(location) {
			paths = append(paths, m.root.Path(location))
		}
	}
	return stamp(paths...)
}

func (m *Manager) inputs(s Subject) string {
	paths := []string{m.root.Path(m.clientCA.copy), m.root.Path(m.peerCA.copy)}
	for _, l := range m.allLeaves(s) {
		paths = append(paths, m.root.Path(l.Cert), m.root.Path(l.Key))
	}
	return fmt.Sprint(s, m.sourceStamp(), stamp(paths...))
}

func (m *Manager) converge(ctx context.Context, s Subject, force bool) (written []string, err error) {
	var problems []error
	for _, ca := range []authority{m.clientCA, m.peerCA} {
		leaves := slices.DeleteFunc(m.allLeaves(s), func(l leaf) bool { return l.authority != ca })
		paths, err := m.convergeCA(ctx, ca, leaves, force)
		written = append(written, paths...)
		// One CA usually serves both sides, and its fault is told once.
		if err != nil && (len(problems) == 0 || problems[0].Error() != err.Error()) {
			problems = append(problems, err)
		}
	}
	return written, cmp.Or(errors.Join(problems...), m.checkPreIssuedNames(s))
}

func (m *Manager) convergeCA(ctx context.Context, ca authority, leaves []leaf, force bool) (written []string, err error) {
	trusted, signer, caErr := m.loadCA(ctx, ca)
	if caErr != nil {
		if errors.Is(caErr, errFetching) && !force && m.noneDue(ca, leaves) {
			m.settledUntil = m.settledFrom
			return nil, nil
		}
		// Without the key, a new bundle is taken only if the present certificates verify against it.
		if trusted == nil {
			return nil, caErr
		}
	}
	var due []leaf
	for _, l := range leaves {
		p, err := m.check(l, trusted)
		switch {
		case err != nil && l.preIssued:
			return nil, fmt.Errorf("pre-issued certificate: %w", err)
		case l.preIssued:
			m.recheckBy(p.leaf().NotAfter)
		case signer == nil && (err != nil || force || m.isDue(l, p.leaf())):
			return nil, fmt.Errorf("cannot issue certificates: %w", cmp.Or(caErr, errNoCAKey))
		case err != nil || force || m.isDue(l, p.leaf()) || signer != nil && p.leaf().CheckSignatureFrom(signer.cert) != nil:
			due = append(due, l)
		default:
			m.recheckBy(renewAt(p.leaf()))
		}
	}

	unlock, err := lockDir(m.root.Path(m.config.Dir))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if changed, err := replaceFile(m.root.Path(ca.copy), trusted.encode(), 0o644); err != nil {
		return nil, err
	} else if changed {
		written = append(written, ca.copy)
	}
	problems := []error{caErr}
	for _, l := range due {
		if err := signer.issueTo(m.root.Path(l.Cert), m.root.Path(l.Key), l.profile, m.now(), m.config.Validity); err != nil {
			problems = append(problems, err)
			continue
		}
		written = append(written, l.Cert)
		m.recheckBy(m.now().Add(m.config.Validity / 2))
	}
	return written, errors.Join(problems...)
}

func (m *Manager) isDue(l leaf, cert *x509.Certificate) bool {
	return !l.profile.metBy(cert) || !m.now().Before(renewAt(cert))
}

// noneDue reports whether the leaves need nothing, going by the copy of the bundle.
func (m *Manager) noneDue(ca authority, leaves []leaf) bool {
	trusted, err := readBundle(m.root.Path(ca.copy))
	return err == nil && !slices.ContainsFunc(leaves, func(l leaf) bool {
		p, err := m.check(l, trusted)
		return err != nil || !l.preIssued && m.isDue(l, p.leaf())
	})
}

func (m *Manager) recheckBy(t time.Time) {
	if t.Before(m.settledUntil) {
		m.settledUntil = t
	}
}

// checkPreIssuedNames catches another member's certificate, which every peer would reject.
func (m *Manager) checkPreIssuedNames(s Subject) error {
	server, peer, _ := m.own(s)
	for _, l := range []leaf{server, peer} {
		if !l.preIssued || len(s.Hosts) == 0 {
			continue
		}
		chain, err := readBundle(m.root.Path(l.Cert))
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(s.Hosts, func(host string) bool { return chain[0].VerifyHostname(host) == nil }) {
			return fmt.Errorf("pre-issued certificate %s covers %v and %v, but this member is %s; make one with 'etcdboot pki issue --host %[4]s %s'",
				l.Cert, chain[0].DNSNames, chain[0].IPAddresses, s.Hosts[0], s.Member)
		}
	}
	return nil
}
