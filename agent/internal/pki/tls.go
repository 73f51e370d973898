package pki

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"sync"
	"time"
)

// transientValidity is the life of a certificate that exists in one process's memory only.
const transientValidity = time.Hour

type tlsCache struct {
	mu     sync.Mutex
	stamp  string
	config *tls.Config
}

// ClientTLS is for calling etcd's client port. It writes nothing: if the certificate on disk
// is missing or invalid and the CA key can be read, one is issued in memory.
// The caller owns the result. Its client certificate follows renewals; its CAs are those of now.
func (m *Manager) ClientTLS() (*tls.Config, error) {
	_, _, client := m.own(Subject{})
	client.profile = clientProfile(agentName, "", slices.Concat(m.memory.get().Demands.ClientHosts, m.callAs))
	return m.tlsConfig(&m.clientTLS, client)
}

// PeerTLS is ClientTLS for the peer CA, and serves both ends of a connection between agents.
// While PeersOnly holds, its VerifyConnection turns down what is not a member's certificate.
func (m *Manager) PeerTLS() (*tls.Config, error) {
	_, peer, _ := m.own(Subject{})
	config, err := m.tlsConfig(&m.peerTLS, peer)
	if err == nil {
		config.VerifyConnection = m.admit
	}
	return config, err
}

func (m *Manager) tlsConfig(cache *tlsCache, l leaf) (*tls.Config, error) {
	cache.mu.Lock()
	defer cache.mu.Unlock()
	current := m.stamp(l)
	if cache.config != nil && cache.stamp == current && checkDates(cache.config.Certificates[0].Leaf, m.now()) == nil {
		return cache.config.Clone(), nil
	}
	trusted, p, err := m.credentials(l)
	if err != nil {
		return nil, err
	}
	pool := trusted.pool()
	cache.stamp, cache.config = current, &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{p.forTLS()},
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			latest, err := m.tlsConfig(cache, l)
			if err != nil {
				return nil, err
			}
			return &latest.Certificates[0], nil
		},
	}
	return cache.config.Clone(), nil
}

func (m *Manager) credentials(l leaf) (bundle, pair, error) {
	if trusted, p, err := m.inUse(l); err == nil {
		return trusted, p, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	trusted, signer, caErr := m.loadCA(ctx, l.authority)
	if trusted == nil {
		return nil, pair{}, caErr
	}
	p, err := m.check(cmp.Or(l.given, l.KeyPair), l, trusted)
	if err == nil {
		return trusted, p, nil
	}
	if caErr != nil {
		return nil, pair{}, fmt.Errorf("no usable certificate (%w), and none can be issued: %w", err, caErr)
	}
	key, err := newKey(l.profile.key)
	if err != nil {
		return nil, pair{}, err
	}
	p, err = signer.sign(l.profile, key, m.now(), transientValidity)
	return trusted, p, err
}

// VerifyServer checks a server's certificate against its host, unless that is "", whatever the TLS server name was.
func VerifyServer(state tls.ConnectionState, host string, roots *x509.CertPool, now time.Time) error {
	chain := bundle(state.PeerCertificates)
	_, err := chain[0].Verify(x509.VerifyOptions{DNSName: host, Roots: roots, Intermediates: chain[1:].pool(), CurrentTime: now})
	return err
}
