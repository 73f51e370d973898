package kube_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func TestAKubeconfigsCertificatesAreReadUnderTheRoot(t *testing.T) {
	root := t.TempDir()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"type":"ADDED","object":{"metadata":{"uid":"seen","labels":{%q:""}}}}`, role)
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	write(t, filepath.Join(root, "both.crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	write(t, filepath.Join(root, "both.key"), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	write(t, filepath.Join(root, "conf"), fmt.Sprintf(`{current-context: c, contexts: [{name: c, context: {cluster: k, user: u}}],
		clusters: [{name: k, cluster: {server: %q, certificate-authority: /both.crt}}],
		users: [{name: u, user: {client-certificate: both.crt, client-key: /both.key}}]}`, server.URL))
	keep(t, root, config.Kubernetes{Kubeconfig: "/conf"}, "a")
	awaitFile(t, filepath.Join(root, "/var/lib/etcdboot/kubernetes-node.json"), true, "seen")
}
