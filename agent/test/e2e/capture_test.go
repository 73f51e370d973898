//go:build capture

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/provider/aws/awsfake"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// These make the files in lab/released from what $ETCDBOOT_BIN writes. Its README says how to run them.

func keepCaptured(t *testing.T, name, content string) {
	t.Helper()
	path := filepath.Join("../lab/released/testdata", need.Release, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

// catchState reads until it meets a text, which may be there only for a moment. What it returns waits for that.
func catchState(t *testing.T, c *lab.Cluster, name, text string, read func() string) (wait func()) {
	caught := make(chan string, 1)
	go func() {
		for ; t.Context().Err() == nil; time.Sleep(2 * time.Millisecond) {
			if content := read(); strings.Contains(content, text) {
				caught <- content
				return
			}
		}
	}()
	return func() {
		t.Helper()
		c.Eventually(name+" is caught", func() error {
			if len(caught) == 0 {
				return fmt.Errorf("no %s in %s", text, read())
			}
			return nil
		})
		keepCaptured(t, name, <-caught)
	}
}

func fileReader(n *lab.Node, hostPath string) func() string {
	path := n.Path(hostPath)
	return func() string {
		data, _ := os.ReadFile(path)
		return string(data)
	}
}

func messageReader(c *lab.Cluster, n *lab.Node) func() string {
	config := c.TLS.Clone()
	// The name picks the cluster, and is in no certificate.
	config.ServerName, config.InsecureSkipVerify = "main.etcdboot", true
	client := http.Client{Transport: &http.Transport{DialContext: c.Dial, TLSClientConfig: config}, Timeout: time.Second}
	return func() string {
		response, err := client.Get(fmt.Sprintf("https://%s:%d/v1/facts", n.Address, c.AgentPort))
		if err != nil {
			return ""
		}
		defer func() { _ = response.Body.Close() }()
		data, _ := io.ReadAll(response.Body)
		return string(data)
	}
}

// catchKeys watches the agent's keys in etcd. What it returns stores the last value of each.
func catchKeys(t *testing.T, c *lab.Cluster, name string) (keep func()) {
	var mutex sync.Mutex
	keys := map[string]string{}
	changes := c.Client().Watch(t.Context(), "/etcdboot/", clientv3.WithPrefix(), clientv3.WithRev(1), clientv3.WithFilterDelete())
	go func() {
		for response := range changes {
			mutex.Lock()
			for _, event := range response.Events {
				keys[string(event.Kv.Key)] = string(event.Kv.Value)
			}
			mutex.Unlock()
		}
	}()
	return func() {
		time.Sleep(quietPeriod)
		mutex.Lock()
		defer mutex.Unlock()
		data, _ := json.MarshalIndent(keys, "", "  ")
		keepCaptured(t, name, string(data)+"\n")
	}
}

func TestCaptureALife(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Etcd: "3.7.4", Config: "clusters: [{name: main, backup: {store: 'file:///shared'}}]\n"})
	a, b, last := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	state := c.DataDir() + "/etcdboot/"
	const machine = "/var/lib/etcdboot/main/machine.json"
	keepCaptured(t, "record-founded.json", a.ReadFile(state+"record.json"))
	keepCaptured(t, "etcd-working.json", a.ReadFile(state+"etcd.json"))
	keepCaptured(t, "last-good-small.json", a.ReadFile("/var/lib/etcdboot/last-good.json"))
	a.MustRun("snapshot", "save")
	catchState(t, c, "message-voting.json", `"marks"`, messageReader(c, a))()

	keepKeys := catchKeys(t, c, "keys.json")
	installTreacherousEtcd(t, c, "3.7.4")
	onTrial := catchState(t, c, "etcd-trial.json", `"trial"`, fileReader(a, state+"etcd.json"))
	busy := catchState(t, c, "message-restarting.json", `"busy"`, messageReader(c, a))
	setEtcd("binary: /opt/treacherous, flags: {snapshot-count: 5000}", a)
	catchState(t, c, "message-halted.json", `"halted"`, messageReader(c, a))()
	catchState(t, c, "etcd-failed.json", `"failure"`, fileReader(a, state+"etcd.json"))()
	onTrial()
	busy()
	setEtcd("", a)
	waitKept(c)

	last.MustRun("leave")
	catchState(t, c, "record-left.json", `"left"`, fileReader(last, state+"record.json"))()
	keepCaptured(t, "request-leave.json", last.ReadFile(state+"request.json"))
	keepKeys()
	last.PowerCut()
	c.SetMembers(a, b)
	spare := c.AddNode("d")
	c.SetMembers(a, b, spare)
	joining := catchState(t, c, "record-joining.json", `"joining"`, func() string {
		data, _ := os.ReadFile(filepath.Join(spare.Root, state, "record.json"))
		return string(data)
	})
	spare.Start()
	joining()
	before = c.WaitHealthy()

	b.PowerCut()
	spare.Reimage()
	spare.Start()
	catchState(t, c, "message-waiting.json", `"blank"`, messageReader(c, spare))()
	order := catchState(t, c, "record-order.json", `"order"`, fileReader(a, state+"record.json"))
	ordering := catchState(t, c, "message-order.json", `"order"`, messageReader(c, a))
	open := catchState(t, c, "request-open.json", `"recover"`, fileReader(a, state+"request.json"))
	a.MustRun("recover", "--yes", "--lost", "b")
	order()
	ordering()
	open()
	b.Wipe()
	b.Start()
	expectRecovered(t, c, before)
	keepCaptured(t, "record-recovered.json", a.ReadFile(state+"record.json"))
	keepCaptured(t, "request-closed.json", a.ReadFile(state+"request.json"))
	keepCaptured(t, "history.jsonl", a.ReadFile(state+"history.jsonl"))
	a.MustRun("snapshot", "save")

	// The key is thrown away: an encrypted snapshot's listing and checksum need none.
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	c.Layer("20-age", fmt.Sprintf("clusters: [{name: main, backup: {ageRecipients: [%s]}}]\n", identity.Recipient()))
	a.MustRun("snapshot", "save")
	// The root disk notes the index only as the log grows.
	load := c.StartLoad()
	catchState(t, c, "machine.json", `"index"`, fileReader(a, machine))()
	load.Stop()
	c.PowerCut()
	for file := range strings.Lines(c.Shell(`cd "$1"; find . -type f ! -name '.*'`, c.Shared)) {
		data, err := os.ReadFile(filepath.Join(c.Shared, strings.TrimSpace(file)))
		if err != nil {
			t.Fatal(err)
		}
		keepCaptured(t, filepath.Join("store", strings.TrimSpace(file)), string(data))
	}
}

func TestCaptureAnAdoption(t *testing.T) {
	s := newOldSite(t, "3.6.17")
	for _, n := range s.Nodes {
		s.runKubeadm(n)
	}
	s.waitHealthy()
	keepKeys := catchKeys(t, s.Cluster, "keys-adopt.json")
	s.mustAdopt(s.Nodes[0], "--from", "kubeadm")
	keepCaptured(t, "adopt.json", s.Nodes[0].ReadFile("/var/lib/etcdboot/adopt.json"))
	keepKeys()
}

func TestCaptureAStack(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.create()
	a := s.instances["a"]
	keepCaptured(t, "aws.json", a.ReadFile("/var/lib/etcdboot/aws.json"))
	keepCaptured(t, "last-good-user-data.json", a.ReadFile("/var/lib/etcdboot/last-good.json"))
	catchState(t, s.Cluster, "aws-signal.json", "format", fileReader(a.Node, "/run/etcdboot/aws/signal.json"))()
}

// TestCaptureEveryKey runs on the fake cloud, and moves the configuration's own URLs to the node's loopback.
func TestCaptureEveryKey(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{})
	cloud := awsfake.New(t, awsfake.Options{Listen: c.Listen})
	n := c.AddNode("a")
	n.Env = cloud.Launch(awsfake.Machine{Zone: awsfake.Region + "a", Address: n.Address, Root: n.Root, TagsInMetadata: true}).Env()
	full, err := os.ReadFile("../../internal/config/testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	local := strings.NewReplacer("10.0.0.2:", "127.0.0.1:", "s3.example.com", "127.0.0.1:9000", "10.0.0.1", "192.0.2.10")
	n.WriteFile(lab.ConfigFile, local.Replace(string(full)))
	n.Start()
	catchState(t, c, "last-good-every-key.json", "Clusters", fileReader(n, "/var/lib/etcdboot/last-good.json"))()
}

func TestCaptureANodesMarks(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Config: apiServerClient})
	a := c.Nodes[0]
	api := startKubeAPI(t, c, a)
	c.Try("the Node is made", func(ctx context.Context) error {
		body, err := api.call(ctx, http.MethodPost, "/api/v1/nodes", `{"metadata": {"name": "a",
			"labels": {"node-role.kubernetes.io/control-plane": ""}, "annotations": {"kubeadm.alpha.kubernetes.io/cri-socket": "unix:///run/cri.sock"}},
			"spec": {"taints": [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]}}`)
		if err == nil {
			err = body.Close()
		}
		return err
	})
	a.WriteFile("/k8s/ca.crt", api.node.ReadFile("/k8s/apiserver.crt"))
	a.WriteFile("/k8s/admin.conf", `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: k, user: u}}],
		clusters: [{name: k, cluster: {server: "https://127.0.0.1:6443", certificate-authority: ca.crt}}], users: [{name: u, user: {token: admin-secret}}]}`)
	// The API server listens on its own node's loopback.
	listener := a.Listen("127.0.0.1:6443")
	go func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			if out, err := api.node.Dial(t.Context(), "tcp", "127.0.0.1:6443"); err == nil {
				go func() { _, _ = io.Copy(out, in) }()
				go func() { _, _ = io.Copy(in, out) }()
			}
		}
	}()
	c.Layer("20-kubernetes", "kubernetes: {kubeconfig: /k8s/admin.conf}\n")
	catchState(t, c, "kubernetes-node.json", "taints", fileReader(a, "/var/lib/etcdboot/kubernetes-node.json"))()
}
