// Package pki issues and renews a member's certificates, or checks pre-issued ones.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// DefaultCADir is the host directory in which `pki init` puts a CA.
const DefaultCADir = "/etc/etcdboot/pki"

const (
	caValidity = 10 * 365 * 24 * time.Hour
	// caBackdate lets a node whose clock starts at its image's build date accept the CA.
	caBackdate = 365 * 24 * time.Hour
)

// Init writes a new CA to ca.crt and ca.key in dir, a path that this process can open.
// It never overwrites: if the certificate exists, the error wraps fs.ErrExist.
func Init(dir string) error {
	return InitFiles(filepath.Join(dir, "ca.crt"), filepath.Join(dir, "ca.key"))
}

// InitFiles is Init for any two paths. A key with no certificate, as a killed run leaves it, gets one.
func InitFiles(certPath, keyPath string) error {
	unlock, err := lockDir(filepath.Dir(certPath))
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(certPath); err == nil {
		return fmt.Errorf("%s: %w, and a CA is never overwritten; for a second CA run 'etcdboot pki init --dir DIR'", certPath, fs.ErrExist)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	key, err := readKey(keyPath)
	if errors.Is(err, fs.ErrNotExist) {
		key, err = newKey(decide.ECDSAKey)
	}
	if err != nil {
		return err
	}
	now := time.Now()
	template := &x509.Certificate{
		// The suffix tells the two CAs of a rotation apart.
		Subject:               pkix.Name{CommonName: "etcdboot CA " + rand.Text()[:8]},
		NotBefore:             now.Add(-caBackdate),
		NotAfter:              now.Add(caValidity),
		KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature,
		IsCA:                  true,
		MaxPathLenZero:        true,
		BasicConstraintsValid: true,
	}
	ca, err := signer{cert: template, key: key}.create(template, key)
	if err != nil {
		return fmt.Errorf("create the CA: %w", err)
	}
	return ca.write(certPath, keyPath)
}

// signer is the one CA of a bundle whose key is at hand.
type signer struct {
	cert *x509.Certificate
	key  crypto.Signer
	// chain follows each leaf. It is empty for a root.
	chain bundle
}

func (s signer) create(template *x509.Certificate, key crypto.Signer) (pair, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, s.cert, key.Public(), s.key)
	if err != nil {
		return pair{}, err
	}
	chain, err := x509.ParseCertificates(der)
	return pair{append(chain, s.chain...), key}, err
}

// pickSigner finds the CA that belongs to key. Of several, it prefers the valid one that lasts longest.
func pickSigner(trusted bundle, key crypto.Signer, from authority, now time.Time) (*signer, error) {
	var best *x509.Certificate
	problem := fmt.Errorf("the key %s belongs to none of the %d certificates in %s; put its CA certificate into that file",
		from.key, len(trusted), from.cert)
	for _, cert := range trusted {
		if !sameKey(cert, key) {
			continue
		}
		if !isCA(cert) {
			problem = fmt.Errorf("%q in %s is not a CA; run 'etcdboot pki init --dir DIR' to make one", cert.Subject.CommonName, from.cert)
		} else if err := checkDates(cert, now); err != nil {
			problem = fmt.Errorf("the CA in %s: %w", from.cert, err)
		} else if best == nil || cert.NotAfter.After(best.NotAfter) {
			best = cert
		}
	}
	if best == nil {
		return nil, problem
	}
	return &signer{best, key, trusted.intermediates(best)}, nil
}

func checkDates(cert *x509.Certificate, now time.Time) error {
	format := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	switch {
	case now.Before(cert.NotBefore):
		return fmt.Errorf("%q is not valid until %s, and this machine's clock says %s; check the clock with 'timedatectl'",
			cert.Subject.CommonName, format(cert.NotBefore), format(now))
	case now.After(cert.NotAfter):
		return fmt.Errorf("%q expired at %s, and this machine's clock says %s; if the clock is right, replace it (docs/operate/certificates.md)",
			cert.Subject.CommonName, format(cert.NotAfter), format(now))
	}
	return nil
}
