package pki

import (
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// leafBackdate lets peers whose clocks are behind accept a new certificate.
const leafBackdate = 24 * time.Hour

// profile is what a certificate must say.
type profile struct {
	commonName, organization string
	// serves adds server usage to the client usage that every certificate has.
	serves    bool
	names     []string
	addresses []netip.Addr
	// spare addresses are put in, and not insisted on.
	spare []netip.Addr
	key   decide.KeyKind
}

func clientProfile(name, organization string, hosts []string) profile {
	p := serverProfile(name, hosts, nil)
	p.organization, p.serves = organization, false
	return p
}

// memberProfile covers loopback, hosts (names or literal addresses) and addresses.
func memberProfile(name string, hosts []string, addresses []netip.Addr) profile {
	return serverProfile(name, append([]string{"localhost", etcd.PeerMark, "::1"}, hosts...), addresses)
}

func serverProfile(name string, hosts []string, addresses []netip.Addr) profile {
	p := profile{commonName: name, serves: true}
	all := slices.Clone(addresses)
	for _, host := range hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			all = append(all, address)
		} else if ValidHost(host) { // an odd hostname must not cost the member its certificate
			p.names = append(p.names, strings.ToLower(strings.TrimSuffix(host, ".")))
		}
	}
	for _, address := range all {
		if address.IsValid() {
			p.addresses = append(p.addresses, address.WithZone("").Unmap())
		}
	}
	slices.Sort(p.names)
	slices.SortFunc(p.addresses, netip.Addr.Compare)
	p.names, p.addresses = slices.Compact(p.names), slices.Compact(p.addresses)
	return p
}

// ValidHost reports whether host is an address, a DNS name or a wildcard that a certificate can hold.
func ValidHost(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	for label := range strings.SplitSeq(strings.TrimPrefix(strings.TrimSuffix(host, "."), "*."), ".") {
		if label == "" || strings.Trim(strings.ToLower(label), "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return true
}

func (p profile) usages() []x509.ExtKeyUsage {
	if p.serves {
		return []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	return []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
}

// metBy reports whether cert says all that p asks. It may say more: an address that vanished is no reason to reissue.
func (p profile) metBy(cert *x509.Certificate) bool {
	for _, address := range p.addresses {
		if !slices.ContainsFunc(cert.IPAddresses, net.IP(address.AsSlice()).Equal) {
			return false
		}
	}
	named := cert.Subject.CommonName == p.commonName && strings.Join(cert.Subject.Organization, ",") == p.organization
	return named && isOfKind(cert.PublicKey, p.key) && containsAll(cert.DNSNames, p.names) && containsAll(cert.ExtKeyUsage, p.usages())
}

func containsAll[T comparable](have, want []T) bool {
	return !slices.ContainsFunc(want, func(w T) bool { return !slices.Contains(have, w) })
}

// renewAt is two thirds of the way from a certificate's issue to its end.
func renewAt(cert *x509.Certificate) time.Time {
	issued := cert.NotBefore.Add(leafBackdate)
	if !issued.Before(cert.NotAfter) {
		issued = cert.NotBefore
	}
	return issued.Add(cert.NotAfter.Sub(issued) / 3 * 2)
}

func (s *signer) sign(p profile, key crypto.Signer, now time.Time, validity time.Duration) (pair, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: p.commonName},
		NotBefore:             now.Add(-leafBackdate),
		NotAfter:              now.Add(validity),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           p.usages(),
		BasicConstraintsValid: true,
		DNSNames:              p.names,
	}
	if _, isRSA := key.(*rsa.PrivateKey); isRSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	if p.organization != "" {
		template.Subject.Organization = []string{p.organization}
	}
	for _, address := range slices.Concat(p.addresses, p.spare) {
		if ip := net.IP(address.AsSlice()); !slices.ContainsFunc(template.IPAddresses, ip.Equal) {
			template.IPAddresses = append(template.IPAddresses, ip)
		}
	}
	issued, err := s.create(template, key)
	if err != nil {
		return pair{}, fmt.Errorf("issue a certificate for %q: %w", p.commonName, err)
	}
	// A CA with name or usage constraints signs anything; only verifying shows them.
	if err := issued.verify(bundle{s.cert}, now, p.usages()...); err != nil {
		return pair{}, fmt.Errorf("the CA cannot vouch for a new certificate: %w", err)
	}
	return issued, nil
}

// issue signs the key that is there, and makes a key only if there is none of the right kind.
// A renewal is thus one rename, and no reader ever sees a certificate beside another's key.
func (s *signer) issue(keyPath string, p profile, now time.Time, validity time.Duration) (pair, error) {
	key, err := readKey(keyPath)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errMalformed) || err == nil && !isOfKind(key.Public(), p.key) {
		key, err = newKey(p.key)
	}
	if err != nil {
		return pair{}, err
	}
	return s.sign(p, key, now, validity)
}

// write leaves a key file alone if it holds the pair's key.
func (p pair) write(certPath, keyPath string) error {
	if key, err := readKey(keyPath); err != nil || !sameKey(p.leaf(), key) {
		der, err := x509.MarshalPKCS8PrivateKey(p.key)
		if err == nil {
			err = replaceFile(keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600)
		}
		if err != nil {
			return err
		}
	}
	return replaceFile(certPath, p.chain.encode(), 0o644)
}

// pair is a certificate, any intermediates, and its key.
type pair struct {
	chain bundle
	key   crypto.Signer
}

func (m *Manager) readPair(files config.KeyPair) (pair, error) {
	certPath, keyPath := m.root.Path(files.Cert), m.root.Path(files.Key)
	chain, err := readBundle(certPath)
	if err != nil {
		return pair{}, err
	}
	key, err := readKey(keyPath)
	if err != nil {
		return pair{}, err
	}
	if !sameKey(chain[0], key) {
		return pair{}, fmt.Errorf("%s is not the key of %s", keyPath, certPath)
	}
	return pair{chain, key}, nil
}

func (p pair) exists() bool { return len(p.chain) > 0 }

func (p pair) leaf() *x509.Certificate { return p.chain[0] }

// verify checks the pair as a TLS peer would, for each usage.
func (p pair) verify(trusted bundle, now time.Time, usages ...x509.ExtKeyUsage) error {
	if err := checkDates(p.leaf(), now); err != nil {
		return err
	}
	for _, usage := range usages {
		_, err := p.leaf().Verify(x509.VerifyOptions{
			Roots: trusted.pool(), Intermediates: p.chain[1:].pool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage},
		})
		if err != nil {
			if issuer := p.issuerIn(trusted); issuer != nil && checkDates(issuer, now) != nil {
				return fmt.Errorf("its CA %w", checkDates(issuer, now))
			}
			return fmt.Errorf("%q, issued by %q: %w", p.leaf().Subject.CommonName, p.leaf().Issuer.CommonName, err)
		}
	}
	return nil
}

func (p pair) forTLS() tls.Certificate {
	out := tls.Certificate{PrivateKey: p.key, Leaf: p.leaf()}
	for _, cert := range p.chain {
		out.Certificate = append(out.Certificate, cert.Raw)
	}
	return out
}
