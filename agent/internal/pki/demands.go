package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"reflect"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

const rsaBits = 2048

func newKey(kind decide.KeyKind) (crypto.Signer, error) {
	if kind == decide.RSAKey {
		return rsa.GenerateKey(rand.Reader, rsaBits)
	}
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// isOfKind counts Ed25519 as ECDSA, whose cipher suites it uses.
func isOfKind(key crypto.PublicKey, kind decide.KeyKind) bool {
	_, isRSA := key.(*rsa.PublicKey)
	return kind == decide.AnyKey || isRSA == (kind == decide.RSAKey)
}

// FirstSubject is that of a member whose etcd has yet to be started by the agent.
func FirstSubject(c config.Cluster, member, host string) Subject {
	f := decide.DemandFacts{Member: member, ExtraSANs: c.PKI.ExtraSANs, Wanted: c.Etcd.Flags}
	for _, m := range c.Members {
		f.Members = append(f.Members, decide.ConfiguredMember(m))
	}
	return Subject{Member: member, Hosts: []string{host}, Demands: decide.DemandsOf(f), DemandsKnown: true}
}

// Calling makes a certificate that ClientTLS issues in memory fit an etcd with these flags. Call it before any other method.
func (m *Manager) Calling(flags map[string]string) *Manager {
	m.callAs = decide.DemandsOf(decide.DemandFacts{ExtraSANs: m.config.ExtraSANs, Wanted: flags}).ClientHosts
	return m
}

// rememberDemands lets commands, and an agent that cannot see its volume, issue as the agent last did.
func (m *Manager) rememberDemands(s Subject) error {
	former := m.memory.get().Demands
	demands := s.Demands.After(former)
	if !s.DemandsKnown || reflect.DeepEqual(demands, former) {
		return nil
	}
	return m.memory.change(func(r *remembered) { r.Demands = demands })
}
