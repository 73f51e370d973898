package adopttest

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"testing"
	"time"
)

// Resign returns a certificate for the same key and names that ends at another time.
func (ca CA) Resign(t testing.TB, certificate string, end time.Time) string {
	t.Helper()
	n := Node{T: t}
	signer, err := tls.X509KeyPair([]byte(ca.Cert), []byte(ca.Key))
	n.must(err)
	block, _ := pem.Decode([]byte(certificate))
	leaf, err := x509.ParseCertificate(block.Bytes)
	n.must(err)
	leaf.NotBefore, leaf.NotAfter = end.AddDate(-1, 0, 0), end
	block.Bytes, err = x509.CreateCertificate(rand.Reader, leaf, signer.Leaf, leaf.PublicKey, signer.PrivateKey)
	n.must(err)
	return string(pem.EncodeToMemory(block))
}
