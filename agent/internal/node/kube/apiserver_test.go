package kube_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// apiServer is a real kube-apiserver on loopback. Its directory serves as the agent's root,
// and holds /admin.conf and /nobody.conf.
type apiServer struct{ dir, kubectlPath string }

func startAPIServer(t *testing.T) apiServer {
	t.Helper()
	s := apiServer{t.TempDir(), need.Program(t, "kubectl")}
	etcd, server := need.Etcd(t, "3.7.4"), need.Program(t, "kube-apiserver")
	port := need.Ports(t, 1)[0]
	write(t, filepath.Join(s.dir, "tokens.csv"), "admin-secret,admin,1,system:masters\nnobody-secret,nobody,2\n")
	for _, user := range []string{"admin", "nobody"} {
		write(t, filepath.Join(s.dir, user+".conf"), fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
			contexts: [{name: c, context: {cluster: k, user: u}}],
			clusters: [{name: k, cluster: {server: "https://127.0.0.1:%d", certificate-authority: certs/apiserver.crt}}],
			users: [{name: u, user: {token: %s-secret}}]}`, port, user))
	}
	client := fmt.Sprintf("http://127.0.0.1:%d", need.Ports(t, 1)[0])
	s.spawn(t, etcd, "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls="+client, "--advertise-client-urls="+client,
		"--listen-peer-urls=http://127.0.0.1:0")
	s.spawn(t, server, "--etcd-servers="+client, "--bind-address=127.0.0.1", "--advertise-address=192.0.2.1",
		"--endpoint-reconciler-type=none", fmt.Sprintf("--secure-port=%d", port), "--cert-dir=certs",
		"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/24",
		// The serving key, which it makes first, will do for service accounts.
		"--service-account-issuer=test", "--service-account-key-file=certs/apiserver.key",
		"--service-account-signing-key-file=certs/apiserver.key")
	eventually(t, func() error {
		_, err := s.try("", "get", "--raw=/readyz")
		return err
	})
	return s
}

func (s apiServer) spawn(t *testing.T, program string, args ...string) {
	t.Helper()
	var output strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = s.dir, &output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if log := output.String(); t.Failed() {
			t.Logf("%s:\n%s", program, log[max(0, len(log)-2000):])
		}
	})
}

func (s apiServer) try(input string, args ...string) (string, error) {
	cmd := exec.Command(s.kubectlPath, append([]string{"--kubeconfig=admin.conf", "--cache-dir=cache"}, args...)...)
	cmd.Dir, cmd.Stdin = s.dir, strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("kubectl %s: %w\n%s", strings.Join(args, " "), err, out)
	}
	return string(out), nil
}

func (s apiServer) kubectl(t *testing.T, input string, args ...string) string {
	t.Helper()
	out, err := s.try(input, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(300 * time.Millisecond)
	}
}
