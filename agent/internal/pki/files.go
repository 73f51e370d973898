package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// errMalformed marks a file that could be read but holds no usable PEM.
var errMalformed = errors.New("malformed")

// bundle is the certificates of one PEM file, in order.
type bundle []*x509.Certificate

func pemBlocks(data []byte) []*pem.Block {
	var blocks []*pem.Block
	rest := bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	for {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return blocks
		}
		blocks = append(blocks, block)
	}
}

// notPEM says what a file must look like, and quotes none of it.
func notPEM(name, expected, label string) error {
	return fmt.Errorf("%s is %w: expected %s: plain text between markers such as -----BEGIN %s----- and -----END %[4]s-----, which are on lines of their own and not indented; "+
		"convert DER with openssl, and decode a file that is base64 as a whole", name, errMalformed, expected, label)
}

func parseBundle(name string, data []byte) (bundle, error) {
	var certs bundle
	for _, block := range pemBlocks(data) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s is %w: %w", name, errMalformed, err)
		}
		certs = append(certs, cert)
	}
	// pem skips a block that is cut short, which would silently drop a CA from a half-written bundle.
	if begun := bytes.Count(data, []byte("-----BEGIN CERTIFICATE-----")); len(certs) == 0 || begun != len(certs) {
		return nil, notPEM(name, fmt.Sprint(max(begun, 1), " or more whole PEM certificates"), "CERTIFICATE")
	}
	return certs, nil
}

func readBundle(path string) (bundle, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseBundle(path, data)
}

// ReadCertificates returns those of a PEM file: one at least.
func ReadCertificates(path string) ([]*x509.Certificate, error) { return readBundle(path) }

// encode yields certificates only, so a key kept in the same file is never copied.
func (b bundle) encode() []byte {
	var out []byte
	for _, cert := range b {
		out = append(out, encodeCertificate(cert.Raw)...)
	}
	return out
}

func (b bundle) holdsAll(other bundle) bool {
	return !slices.ContainsFunc(other, func(cert *x509.Certificate) bool { return !slices.ContainsFunc(b, cert.Equal) })
}

// firstEnd is when the first of the certificates ends, or zero if there is none.
func (b bundle) firstEnd() (first time.Time) {
	for _, cert := range b {
		if first.IsZero() || cert.NotAfter.Before(first) {
			first = cert.NotAfter
		}
	}
	return first
}

func (b bundle) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range b {
		pool.AddCert(cert)
	}
	return pool
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// parseKey reads PKCS#1, PKCS#8 or SEC1. Its errors never quote the key.
func parseKey(name string, data []byte) (crypto.Signer, error) {
	for _, block := range pemBlocks(data) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["DEK-Info"] != "" {
			return nil, fmt.Errorf("%s has a passphrase; remove it with 'openssl pkey'", name)
		}
		if key, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
			if signer, ok := key.(crypto.Signer); ok {
				return signer, nil
			}
		}
		if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
	}
	return nil, notPEM(name, "a PEM private key (PKCS#1, PKCS#8 or SEC1)", "PRIVATE KEY")
}

func readKey(path string) (crypto.Signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseKey(path, data)
}

func sameKey(cert *x509.Certificate, key crypto.Signer) bool {
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(cert.PublicKey)
}

// replaceFile keeps a file's owner, because etcd may run as its own user.
func replaceFile(path string, data []byte, mode fs.FileMode) error {
	changed, err := hostfs.WriteOwned(path, data, mode)
	if changed && err == nil {
		crashpoint.Pass("writing " + filepath.Base(path))
	}
	return err
}

// lockDir keeps the agent and a command from each pairing their own new key with the other's certificate.
func lockDir(dir string) (unlock func(), err error) {
	if err := hostfs.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if err := lock.Lock(); err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, err)
	}
	return func() { _ = lock.Close() }, nil
}
