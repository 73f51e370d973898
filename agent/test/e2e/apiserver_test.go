package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const configMaps = "/api/v1/namespaces/default/configmaps"

// kubeAPI is a real kube-apiserver on a machine of its own.
type kubeAPI struct {
	c    *lab.Cluster
	node *lab.Node
}

type kubeMetadata struct{ Name, ResourceVersion string }

// startKubeAPI runs it with the client certificate that the agent on a member has issued.
func startKubeAPI(t *testing.T, c *lab.Cluster, member *lab.Node) kubeAPI {
	t.Helper()
	k := kubeAPI{c, c.AddNode("control")}
	var servers []string
	for _, n := range c.Others() {
		servers = append(servers, fmt.Sprintf("https://%s:%d", n.Address, c.ClientPort))
	}
	for _, file := range []string{"/k8s/client.crt", "/k8s/client.key"} {
		k.node.WriteFile(file, member.ReadFile(file))
	}
	k.node.WriteFile("/k8s/tokens.csv", "admin-secret,admin,1,system:masters\n")
	dir := k.node.Root + "/k8s/"
	k.node.Spawn(need.Program(t, "kube-apiserver"), "--etcd-servers="+strings.Join(servers, ","),
		"--etcd-cafile="+k.node.Root+lab.CACertFile, "--etcd-certfile="+dir+"client.crt", "--etcd-keyfile="+dir+"client.key",
		"--bind-address=127.0.0.1", "--advertise-address="+k.node.Address, "--endpoint-reconciler-type=none", "--cert-dir="+dir,
		"--token-auth-file="+dir+"tokens.csv", "--authorization-mode=AlwaysAllow", "--service-cluster-ip-range=10.96.0.0/24",
		// The serving key, which it makes first, will do for service accounts.
		"--service-account-issuer=test", "--service-account-key-file="+dir+"apiserver.key", "--service-account-signing-key-file="+dir+"apiserver.key")
	// It serves before its start-up hooks are done, and exits if etcd fails a write of theirs.
	c.Try("the API server is ready", func(ctx context.Context) error {
		body, err := k.call(ctx, http.MethodGet, "/readyz", "")
		if err == nil {
			err = body.Close()
		}
		return err
	})
	return k
}

// call returns the body of a successful request. Any goroutine may use it.
func (k kubeAPI) call(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	serving, err := os.ReadFile(k.node.Root + "/k8s/apiserver.crt")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(serving)
	request, err := http.NewRequestWithContext(ctx, method, "https://127.0.0.1:6443"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {"Bearer admin-secret"}, "Content-Type": {"application/json"}}
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DialContext: k.node.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	// A conflict is a creation whose first answer was lost.
	if response.StatusCode >= 300 && response.StatusCode != http.StatusConflict {
		text, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		return nil, fmt.Errorf("HTTP %s: %s", response.Status, text)
	}
	return response.Body, nil
}

func (k kubeAPI) create(name string) {
	k.c.Try("the API server creates "+name, func(ctx context.Context) error {
		body, err := k.call(ctx, http.MethodPost, configMaps, fmt.Sprintf(`{"metadata": {"name": %q}}`, name))
		if err == nil {
			err = body.Close()
		}
		return err
	})
}

func (k kubeAPI) list(ctx context.Context) (names map[string]bool, version string, err error) {
	body, err := k.call(ctx, http.MethodGet, configMaps, "")
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = body.Close() }()
	var list struct {
		Metadata kubeMetadata
		Items    []struct{ Metadata kubeMetadata }
	}
	err = json.NewDecoder(body).Decode(&list)
	names = map[string]bool{}
	for _, item := range list.Items {
		names[item.Metadata.Name] = true
	}
	return names, list.Metadata.ResourceVersion, err
}

// informer follows the ConfigMaps as a controller does: it watches from where it was, and lists again only when told to.
type informer struct {
	mu    sync.Mutex
	names map[string]bool
}

func (i *informer) run(ctx context.Context, k kubeAPI) {
	for version := ""; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if version != "" {
			version = i.watch(ctx, k, version)
		} else if names, listed, err := k.list(ctx); err == nil {
			i.mu.Lock()
			i.names, version = names, listed
			i.mu.Unlock()
		}
	}
}

// watch returns the version to go on from, or "" if the server says that it is too old.
func (i *informer) watch(ctx context.Context, k kubeAPI, version string) string {
	body, err := k.call(ctx, http.MethodGet, configMaps+"?watch=1&resourceVersion="+version, "")
	if err != nil {
		return version
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   string
			Object struct{ Metadata kubeMetadata }
		}
		if events.Decode(&event) != nil {
			return version
		} else if event.Type == "ERROR" {
			return ""
		}
		i.mu.Lock()
		if i.names[event.Object.Metadata.Name] = true; event.Type == "DELETED" {
			delete(i.names, event.Object.Metadata.Name)
		}
		i.mu.Unlock()
		version = event.Object.Metadata.ResourceVersion
	}
}

// expect waits until both a fresh list and the informer hold exactly these names.
func (i *informer) expect(k kubeAPI, want ...string) {
	slices.Sort(want)
	k.c.Try(fmt.Sprint("the API server and its watcher have ", want), func(ctx context.Context) error {
		listed, _, err := k.list(ctx)
		i.mu.Lock()
		defer i.mu.Unlock()
		if err == nil && (!slices.Equal(slices.Sorted(maps.Keys(listed)), want) || !maps.Equal(listed, i.names)) {
			err = fmt.Errorf("the list has %v, and the watcher %v", listed, i.names)
		}
		return err
	})
}

func TestKubernetesKeepsItsObjectsThroughAReplacementAnUpgradeAndARestore(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Etcd: "3.6.17",
		Config: apiServerClient + `clusters: [{name: main, backup: {store: "file:///shared/backup", every: 24h}}]`})
	a, b := c.Node("a"), c.Node("b")
	k := startKubeAPI(t, c, a)
	k.create("first")
	var watcher informer
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	running.Go(func() { watcher.run(ctx, k) })
	defer running.Wait()
	defer cancel()
	watcher.expect(k, "first")

	b.Reimage()
	b.Start()
	before = expectHealed(t, c, before, b)
	k.create("replaced")
	watcher.expect(k, "first", "replaced")

	waitKept(c)
	setEtcd(installEtcd(t, "3.7.4", c.Others()...), c.Others()...)
	waitRolled(t, c, "3.7.4")
	k.create("upgraded")
	snapshot := saveToStore(t, a)
	k.create("too-late")
	watcher.expect(k, "first", "replaced", "upgraded", "too-late")

	a.MustRun("recover", "--yes", "--snapshot", snapshot)
	expectRecovered(t, c, before)
	watcher.expect(k, "first", "replaced", "upgraded")
	k.create("restored")
	watcher.expect(k, "first", "replaced", "upgraded", "restored")
}
