package pki

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// recheckAfter bounds how long Ensure trusts unchanged files without looking into them.
	recheckAfter = 15 * time.Second
	// timeout is how long a member with valid certificates waits for a CA at a URL.
	timeout = 300 * time.Millisecond
)

// Ensure copies the trust bundles and issues whatever is missing, due or wrong, as far as decide.Trust allows.
// After an error, Usable says whether etcd can run nevertheless.
func (m *Manager) Ensure(ctx context.Context, s Subject) (changed bool, err error) {
	m.ensuring.Lock()
	defer m.ensuring.Unlock()
	now := m.now().Round(0) // the wall clock, which can be corrected
	if m.inputs(s) == m.settled && !now.Before(m.settledFrom) && now.Before(m.settledUntil) {
		return false, nil
	}
	sourcesBefore := m.stamp()
	wait, usable := fetchTimeout, m.Usable() == nil
	if usable {
		wait = timeout
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m.settled, m.settledFrom, m.settledUntil = "", now, now.Add(recheckAfter)
	recallErr, moveErr, demandsErr := m.memory.recall(), m.move(), m.rememberDemands(s)
	written, err := m.converge(ctx, s, false)
	if err = errors.Join(recallErr, moveErr, demandsErr, err, m.rememberDir(), m.checkValidity()); err == nil && !m.Asks() && sourcesBefore == m.stamp() {
		m.settled = m.inputs(s)
	}
	return len(written) > 0, err
}

// Renew reissues every certificate that the agent issued, due or not, for the names that it has now.
// It returns the host paths that it wrote.
func (m *Manager) Renew(ctx context.Context) (written []string, err error) {
	m.ensuring.Lock()
	defer m.ensuring.Unlock()
	if !slices.ContainsFunc(m.allLeaves(Subject{}), func(l leaf) bool { return !l.preIssued() }) {
		return nil, errors.New("every certificate is pre-issued; make new ones where the CA key is, with 'etcdboot pki issue --host HOST NAME'")
	}
	s := Subject{InCluster: true}
	server, peer, _ := m.own(s)
	for _, l := range []leaf{server, peer} {
		if l.preIssued() {
			continue
		}
		chain, err := readBundle(m.root.Path(l.Cert))
		if err != nil {
			return nil, fmt.Errorf("no certificate to renew: %w; 'etcdboot run' issues the first ones", err)
		}
		s.Member, s.Hosts = cmp.Or(s.Member, chain[0].Subject.CommonName), append(s.Hosts, chain[0].DNSNames...)
		for _, ip := range chain[0].IPAddresses {
			address, _ := netip.AddrFromSlice(ip)
			s.Addresses = append(s.Addresses, address)
		}
	}
	return m.converge(ctx, s, true)
}

// sourceFiles are the host paths that the agent reads and never writes.
func (m *Manager) sourceFiles() []string {
	c := m.config
	all := []string{c.CACert, c.CAKey, c.PeerCACert, c.PeerCAKey, c.Server.Cert, c.Server.Key, c.Peer.Cert, c.Peer.Key, c.Client.Cert, c.Client.Key}
	return slices.DeleteFunc(all, func(location string) bool { return location == "" || IsURL(location) })
}

func (m *Manager) inputs(s Subject) string { return fmt.Sprint(s, m.stamp(m.allLeaves(s)...)) }

// stamp changes whenever a source file does, or one of the leaves or their trusted CAs.
func (m *Manager) stamp(leaves ...leaf) string {
	var b strings.Builder
	for _, file := range append(m.sourceFiles(), m.filesOf(leaves)...) {
		if info, err := os.Stat(m.root.Path(file)); err == nil {
			fmt.Fprint(&b, info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano(), info.Size(), info.Mode())
		}
		b.WriteByte(';')
	}
	return b.String()
}

func (m *Manager) converge(ctx context.Context, s Subject, force bool) (written []string, err error) {
	var problems []error
	for _, ca := range []authority{m.clientCA, m.peerCA} {
		side := side{Manager: m, ca: ca, subject: s, force: force}
		side.converge(ctx)
		written = append(written, side.written...)
		for _, problem := range side.problems {
			// One CA usually serves both sides, and its fault is told once.
			if !slices.ContainsFunc(problems, func(told error) bool { return told.Error() == problem.Error() }) {
				problems = append(problems, problem)
			}
		}
	}
	return written, errors.Join(problems...)
}

func (m *Manager) recheckBy(t time.Time) {
	if t.Before(m.settledUntil) {
		m.settledUntil = t
	}
}

func (m *Manager) checkValidity() error {
	if m.config.Validity < minValidity {
		return fmt.Errorf("pki.validity is %s, in which no certificate could be renewed in time, so they last %s; set one such as 365d", m.config.Validity, minValidity)
	}
	return nil
}
