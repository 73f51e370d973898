package adopt

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

// keyBeside returns the key that lies beside a CA's certificate, or "".
func keyBeside(root hostfs.Root, cert string) string {
	base := strings.TrimSuffix(cert, path.Ext(cert))
	for _, key := range []string{base + ".key", base + "-key.pem"} {
		if exists(root, key) {
			return key
		}
	}
	return ""
}

// issuingKey returns the key with which the agent may replace a certificate, or "".
func issuingKey(root hostfs.Root, file, caFile string) (string, error) {
	c := decide.AdoptedCertificate{File: file, CAFile: caFile, Key: keyBeside(root, caFile)}
	if file == "" || !exists(root, file) {
		return decide.IssuingKey(c)
	}
	chain, err := pki.ReadCertificates(root.Path(file))
	if err != nil {
		return "", fmt.Errorf("%w; repair it with the old tool", err)
	}
	cas, err := pki.ReadCertificates(root.Path(caFile))
	if err != nil {
		return "", fmt.Errorf("%w; repair it with the old tool", err)
	}
	var key []byte
	if c.Key != "" {
		if key, err = os.ReadFile(root.Path(c.Key)); err != nil {
			return "", err
		}
	}
	// Dates do not count: a certificate that has ended may be replaced.
	c.Trusted, c.OfKey = decide.No, decide.No
	for _, ca := range cas {
		if slices.ContainsFunc(chain, func(cert *x509.Certificate) bool { return cert.Equal(ca) || cert.CheckSignatureFrom(ca) == nil }) {
			c.Trusted = decide.Yes
		}
		_, mismatch := tls.X509KeyPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw}), key)
		if mismatch == nil && chain[0].CheckSignatureFrom(ca) == nil {
			c.OfKey = decide.Yes
		}
	}
	return decide.IssuingKey(c)
}
