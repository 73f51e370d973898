package imitation

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// keyBits is 4096 in the real one.
const keyBits = 2048

// Authority is a CA as kops keeps it: RSA, in two PEM files.
type Authority struct{ tls.Certificate }

// NewAuthority makes a CA.
func NewAuthority(name string) (Authority, error) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign}
	pair, err := sign(template, nil, 10)
	return Authority{pair}, err
}

// PEM returns the texts of the two files.
func (a Authority) PEM() (certificate, key []byte) { return encode(a.Certificate) }

func encode(pair tls.Certificate) (certificate, key []byte) {
	for _, der := range pair.Certificate {
		certificate = append(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return certificate, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(pair.PrivateKey.(*rsa.PrivateKey))})
}

func (a Authority) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	certificates, _ := a.PEM()
	pool.AppendCertsFromPEM(certificates)
	return pool
}

func sign(template *x509.Certificate, issuer *tls.Certificate, years int) (tls.Certificate, error) {
	key, err := rsa.GenerateKey(rand.Reader, keyBits)
	if err != nil {
		return tls.Certificate{}, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -2), time.Now().AddDate(years, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

// issue writes FILE.crt and FILE.key, for these names and addresses. The first is the common name too.
func (a Authority) issue(file string, usages []x509.ExtKeyUsage, hosts ...string) (tls.Certificate, error) {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: hosts[0]}, ExtKeyUsage: usages, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	pair, err := sign(template, &a.Certificate, 2)
	if err != nil {
		return pair, err
	}
	certificate, key := encode(pair)
	return pair, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file+".crt", certificate, 0o644), os.WriteFile(file+".key", key, 0o600))
}

// authorities are the three in the pod's PKI directory.
type authorities struct{ managers, peers, clients Authority }

func loadAuthorities() (all authorities, err error) {
	for name, a := range map[string]*Authority{"etcd-manager-ca": &all.managers, "etcd-peers-ca": &all.peers, "etcd-clients-ca": &all.clients} {
		if a.Certificate, err = tls.LoadX509KeyPair(filepath.Join(pkiDir, name+".crt"), filepath.Join(pkiDir, name+".key")); err != nil {
			return all, err
		}
		if _, is := a.PrivateKey.(*rsa.PrivateKey); !is {
			return all, errors.New(name + " has no RSA key")
		}
	}
	return all, nil
}

// issueLeaves gives the machine's address to the peer's certificate alone.
func (all authorities) issueLeaves(dir string, me node, address string) error {
	both := []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
	hosts := []string{me.Name, "127.0.0.1", "::1"}
	_, peerErr := all.peers.issue(dir+"/peers/me", both, slices.Concat(hosts, hostsOf(me.PeerURLs), []string{address})...)
	_, serverErr := all.clients.issue(dir+"/clients/server", both, slices.Concat(hosts, hostsOf(me.ClientURLs), hostsOf(me.PeerURLs))...)
	peerCA, _ := all.peers.PEM()
	clientCA, _ := all.clients.PEM()
	return errors.Join(peerErr, serverErr, os.WriteFile(dir+"/peers/ca.crt", peerCA, 0o644), os.WriteFile(dir+"/clients/ca.crt", clientCA, 0o644))
}

func hostsOf(urls []string) (hosts []string) {
	for _, text := range urls {
		if u, err := url.Parse(text); err == nil {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}
