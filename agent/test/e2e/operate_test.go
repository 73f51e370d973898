package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// waitStatus waits for an exit code and texts, wherever the lines are broken.
func waitStatus(c *lab.Cluster, n *lab.Node, code int, mentions ...string) {
	c.Eventually(fmt.Sprintf("status exits %d and says %q", code, mentions), func() error {
		result := n.Run("status")
		missing := func(text string) bool {
			return !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), text)
		}
		if result.Code != code || slices.ContainsFunc(mentions, missing) {
			return fmt.Errorf("got %s", result)
		}
		return nil
	})
}

// waitHistory waits for texts, since the agent stores its decisions beside its loop.
func waitHistory(c *lab.Cluster, n *lab.Node, mentions ...string) {
	c.Eventually(fmt.Sprintf("history says %q", mentions), func() error {
		result := n.Run("history")
		for _, text := range mentions {
			if result.Code != 0 || !strings.Contains(result.Stdout, text) {
				return fmt.Errorf("got %s", result)
			}
		}
		return nil
	})
}

func TestStatusPlanHistoryAndEtcdctlOnALiveCluster(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 3, Loopback: true})
	membership, a, b := c.WaitHealthy(), c.Node("a"), c.Node("b")
	waitStatus(c, a, 0, "main: healthy", "leader", "364d")
	version := a.Status().Version
	c.Eventually("status --json shows every member", func() error {
		var out struct{ Clusters []status.Cluster }
		result := a.Run("status", "--json")
		if err := json.Unmarshal([]byte(result.Stdout), &out); err != nil || result.Code != 0 || len(out.Clusters[0].Members) != 3 {
			return fmt.Errorf("got %s", result)
		}
		for _, m := range out.Clusters[0].Members {
			if uint64(m.ID) != membership.IDs[m.Name] || !m.Healthy || m.Version != version || m.Agent == nil {
				return fmt.Errorf("got %+v", m)
			}
		}
		return nil
	})
	expectExit(t, a.Run("plan"), 0, "intact", "Facts", "b: disk intact")
	waitHistory(c, a, "main/a: found", "main/a: restart")

	a.MustRun("etcdctl", "put", "greeting", "hello")
	expectExit(t, a.Run("etcdctl", "get", "greeting", "--endpoints", fmt.Sprintf("https://%s:%d", b.Address, c.ClientPort)), 0, "hello")
	if got := a.Shell(`eval "$1"; exec "$2" get greeting`, a.MustRun("etcdctl", "--env"), need.Program(t, "etcdctl")); !strings.Contains(got, "hello") {
		t.Errorf("with the exported variables, etcdctl prints %q", got)
	}
	expectExit(t, a.Run("etcdctl"), 2, "--env")

	// script gives the command a terminal.
	for env, want := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false} {
		line := fmt.Sprintf("%s TERM=xterm %s --root %s --member a status", env, need.Agent(t), a.Root)
		if got := a.Exec(exec.Command(need.Program(t, "script"), "-qc", line, os.DevNull)); strings.Contains(got.Stdout, "\x1b[3") != want || !strings.Contains(got.Stdout, "MEMBER") {
			t.Errorf("with %s, got %q", env, got.Stdout)
		}
	}

	watch := a.Spawn(need.Agent(t), "--root", a.Root, "--member", "a", "status", "--watch")
	a.WaitLog("main: healthy")
	b.PowerCut()
	a.WaitLog("the etcd of b does not answer")
	a.WaitLog("2 of 3 voters answer, so one more failure loses quorum")
	if watch.Signal(syscall.SIGINT); watch.Wait() != 1 {
		t.Error("an interrupted watch of a sick cluster must exit 1")
	}
	// b has no agent now, and can still ask the others.
	waitStatus(c, b, 1, "silent", "leader", "systemctl start etcdboot")
	a.MustRun("leave", "b", "--yes")
	waitStatus(c, a, 0, "b has left")
}

func TestPlanShowsTheManifestThatWouldBeWritten(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true, Config: "clusters: [{name: main, etcd: {runtime: static-pod, version: 3.7.4}}]\n"})
	a := c.Node("a")
	a.WriteFile("/etc/kubernetes/manifests/etcd.yaml", "stale: true\n")
	before := fileStamps(t, a)
	expectExit(t, a.Run("plan"), 0, "+++ /etc/kubernetes/manifests/etcd.yaml", "-stale: true", "--name=a")
	expectExit(t, a.Run("status"), 1, "NO QUORUM")
	expectExit(t, a.Run("history"), 0, "No decision")
	expectSameFiles(t, before, fileStamps(t, a))
}

func TestHistoryWaitsForTheVolume(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	a.Detach(lab.Device)
	a.Start()
	// status says the same before the agent has decided anything.
	a.WaitLog("lsblk")
	waitStatus(c, a, 1, "rule no-disk", "lsblk")
	expectExit(t, a.Run("history"), 1, "on its volume")
	if _, err := os.Stat(a.Path(c.DataDir(), "etcdboot", "history.jsonl")); err == nil {
		t.Error("the history is on the root disk")
	}
	a.Attach(a.Disk, lab.Device)
	c.WaitHealthy()
	waitHistory(c, a, "wait (rule no-disk)", "found (rule all-blank)")
}

func TestStatusOnAMachineOfAnotherRole(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1})
	worker := c.AddNode("w")
	waitStatus(c, worker, 0, "main: healthy", "leader")
	worker.WriteFile("/etc/etcdboot/config.d/platform.yaml", "platform: cloud-init\n")
	worker.WriteFile("/var/lib/cloud/instance/user-data.txt", "")
	worker.WriteFile("/run/cloud-init/instance-data.json", `{"v1": {"instance_id": "w"}, "ds": {"meta_data": {"tags": {"etcdboot:role": "worker"}}}}`)
	expectExit(t, worker.Run("plan"), 0, "role does not run etcd")
	waitStatus(c, worker, 0, "main: healthy", "leader")
}

func TestMetricsOutwaitATakenPortAndFollowTheConfiguration(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true, Config: "clusters: [{name: main, backup: {store: 'file:///backup'}}]\n"})
	a := c.Node("a")
	first, second := net.JoinHostPort(a.Address, fmt.Sprint(c.AgentPort+5)), net.JoinHostPort(a.Address, fmt.Sprint(c.AgentPort+6))
	client := http.Client{Transport: &http.Transport{DialContext: a.Dial, DisableKeepAlives: true}}
	expect := func(address, path string, code int, text string) {
		c.Eventually(path+" says "+text, func() error {
			response, err := client.Get("http://" + address + path)
			if err != nil {
				return err
			}
			defer func() { _ = response.Body.Close() }()
			if body, _ := io.ReadAll(response.Body); response.StatusCode != code || !strings.Contains(string(body), text) {
				return fmt.Errorf("got %s %s", response.Status, body)
			}
			return nil
		})
	}
	squatter := a.Listen(first)
	c.Layer("metrics", "metrics: {listen: '"+first+"'}\n")
	a.Start()
	waitStatus(c, a, 0, "metrics are not served", "s ago")
	_ = squatter.Close()
	expect(first, "/metrics", 200, `etcdboot_warnings{etcd_cluster="main"} 0`)
	expect(first, "/metrics", 200, `etcdboot_last_snapshot_timestamp_seconds{etcd_cluster="main"} 1.`)

	c.Layer("metrics", "metrics: {listen: '"+second+"'}\n")
	expect(second, "/readyz", 200, "main: voting")
	_ = a.Listen(first).Close()
	a.SignalEtcd(syscall.SIGSTOP)
	expect(second, "/healthz", 503, "not ready")
	expect(second, "/metrics", 200, `etcdboot_quorum{etcd_cluster="main"} 0`)
	a.SignalEtcd(syscall.SIGCONT)
	expect(second, "/healthz", 200, "ok")
}

// TestQuotaRunbook follows "Full disk" in docs/operate/runbooks.md.
func TestQuotaRunbook(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true, Config: "clusters: [{name: main, etcd: {flags: {quota-backend-bytes: 16777216}}}]\n"})
	a := c.Node("a")
	fillToTheQuota(c)
	waitStatus(c, a, 1, "alarm NOSPACE")
	a.MustRun("etcdctl", "compact", "--physical", "--command-timeout=10m", fmt.Sprint(a.Revision()))
	waitStatus(c, a, 0, "main: healthy")
	a.MustRun("etcdctl", "put", "small", "x")
}
