package pki

import (
	"bytes"
	"crypto/x509"
	"slices"
)

func isRoot(cert *x509.Certificate) bool { return bytes.Equal(cert.RawIssuer, cert.RawSubject) }

// isCA takes a root of X.509 version 1 for one, as etcd does: it has no extensions in which to say so.
func isCA(cert *x509.Certificate) bool { return cert.IsCA || cert.Version == 1 && isRoot(cert) }

// issuerOf finds the longest-lasting CA that is cert or signed it, whatever the time is.
func (b bundle) issuerOf(cert *x509.Certificate) (issuer *x509.Certificate) {
	for _, ca := range b {
		signed := cert.Equal(ca) || bytes.Equal(cert.RawIssuer, ca.RawSubject) && cert.CheckSignatureFrom(ca) == nil
		if signed && (issuer == nil || ca.NotAfter.After(issuer.NotAfter)) {
			issuer = ca
		}
	}
	return issuer
}

// issuerIn finds the trusted CA that is nearest to the leaf. Two intermediates are two CAs, even below one trusted root.
func (p pair) issuerIn(trusted bundle) *x509.Certificate {
	for _, cert := range p.chain {
		if issuer := trusted.issuerOf(cert); issuer != nil {
			return issuer
		}
	}
	return nil
}

// intermediates are ca and those above it, short of the root: what a leaf must show to those who trust only the root.
func (b bundle) intermediates(ca *x509.Certificate) (chain bundle) {
	rest := slices.Clone(b)
	for ca != nil && !isRoot(ca) {
		chain, rest = append(chain, ca), slices.DeleteFunc(rest, ca.Equal)
		ca = rest.issuerOf(ca)
	}
	return chain
}

// signed reports whether a pair is as the signer would make it: of its CA, and with its intermediates.
func (s *signer) signed(p pair) bool {
	return bundle{s.cert}.issuerOf(p.leaf()) != nil && slices.EqualFunc(p.chain[1:], s.chain, (*x509.Certificate).Equal)
}
