package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// marked is the test that etcd makes of a peer's certificate under etcd.Spec.PeersOnly.
func marked(cert *x509.Certificate) bool { return cert.VerifyHostname(etcd.PeerMark) == nil }

// PeersOnly reports whether the peer and agent ports are closed to clients' certificates.
func (m *Manager) PeersOnly() bool { return m.memory.get().PeersOnly }

// SetPeersOnly takes effect on the agent's port at once.
func (m *Manager) SetPeersOnly(closed bool) error {
	return m.memory.change(func(r *remembered) { r.PeersOnly = closed })
}

func (m *Manager) admit(state tls.ConnectionState) error {
	if m.PeersOnly() && (len(state.PeerCertificates) == 0 || !marked(state.PeerCertificates[0])) {
		return errors.New("that is not a member's certificate: it does not cover " + etcd.PeerMark)
	}
	return nil
}

// ShutsOut reports whether ports that are closed as this member's are would turn down the certificate in a file.
func (m *Manager) ShutsOut(certFile string) bool {
	chain, err := readBundle(m.root.Path(certFile))
	return err == nil && m.PeersOnly() && !marked(chain[0])
}

// GateFacts are this member's own part of what decide.Gate needs.
func (m *Manager) GateFacts() (decide.GateFacts, error) {
	_, peer, _ := m.own(Subject{})
	clients, clientErr := m.held(m.clientCA)
	peers, peerErr := m.held(m.peerCA)
	chain, leafErr := readBundle(m.root.Path(peer.Cert))
	if err := errors.Join(clientErr, peerErr, leafErr); err != nil {
		return decide.GateFacts{}, err
	}
	return decide.GateFacts{
		SharedCA:  slices.ContainsFunc(peers.ids(), clients.has) || pair{chain: clients}.issuerIn(peers) != nil,
		PreIssued: peer.preIssued() || !marked(chain[0]),
	}, nil
}
