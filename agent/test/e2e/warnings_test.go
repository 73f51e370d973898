package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const serveMetrics = "metrics: {listen: ':2377'}\n"

// waitMetrics waits until each of the agent's metrics, given as "name value", has a value that begins so.
func waitMetrics(c *lab.Cluster, n *lab.Node, wanted ...string) {
	client := http.Client{Transport: &http.Transport{DialContext: c.Dial, DisableKeepAlives: true}}
	c.Eventually(fmt.Sprintf("%s has the metrics %q", n.Name, wanted), func() error {
		response, err := client.Get("http://" + net.JoinHostPort(n.Address, "2377") + "/metrics")
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		body, err := io.ReadAll(response.Body)
		for _, want := range wanted {
			if !strings.Contains(string(body), "\netcdboot_"+strings.Replace(want, " ", `{etcd_cluster="main"} `, 1)) {
				return fmt.Errorf("%s is not in\n%s", want, body)
			}
		}
		return err
	})
}

func waitNoWarningInStatus(c *lab.Cluster, n *lab.Node) {
	c.Eventually("status warns of nothing", func() error {
		if result := n.Run("status"); result.Code != 0 || strings.Contains(result.Stdout, "Warning:") {
			return errors.New(result.String())
		}
		return nil
	})
}

// etcd 3.5 does not say its quota, and words its refusals differently.
func TestEarlyWarningsComeAndGo(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 3, Volumes: true, Etcd: "3.5.36",
		Config: serveMetrics + "clusters: [{name: main, replaceAfter: 3s, etcd: {flags: {quota-backend-bytes: 16777216}}}]"})
	a, b, last := c.Node("a"), c.Node("b"), c.Node("c")
	aside := filepath.Join(c.DataDir(), "etcdboot/quarantine/20300101T000000.000Z")
	b.Shell(`mkdir -p "$ROOT$1" && fallocate -l 450M "$ROOT$1/db"`, aside)
	waitStatus(c, a, 0, "old data that was set aside takes 450 MiB")
	waitMetrics(c, b, "quarantine_bytes 4.7")
	b.MustRun("quarantine", "purge", "--yes")
	waitNoWarningInStatus(c, a)

	b.WriteFile("/etc/etcdboot/config.d/odd.yaml", "clusters: [{name: main, recovery: auto}]")
	waitStatus(c, a, 0, "differ between nodes: recovery (a, c | b);")
	waitMetrics(c, a, "settings_differing 1")
	b.WriteFile("/etc/etcdboot/config.d/odd.yaml", "clusters: [{name: main}]")
	waitNoWarningInStatus(c, a)

	// etcd times only what it does, so there must be writes between two of the agent's samples.
	waitAgent(c, a, "it has timed writes", func(s decide.Status) bool {
		c.WriteKeys(1)
		return s.Vitals.Latency.Fsync > 0
	})
	waitMetrics(c, a, "wal_fsync_p99_seconds ", "backend_commit_p99_seconds ", "peer_round_trip_p99_seconds ")
	waitMetrics(c, a, "settings_differing 0", "failures_tolerated 1", "dead_machines 0", "locked_out 0", "nospace_alarm 0", "database_quota_bytes 1.6777216e+07")

	last.MustRun("maintenance", "begin")
	waitStatus(c, a, 0, "c: voting, and in maintenance for")
	waitMetrics(c, last, "maintenance_start_timestamp_seconds 1.")
	last.PowerCut()
	waitStatus(c, a, 1, "2 of 3 voters answer", "the machine of c seems dead", "run 'etcdboot maintenance end c', then replace the machine")
	waitMetrics(c, a, "failures_tolerated 0", "dead_machines 1")
	a.MustRun("maintenance", "end", "c")
	waitStatus(c, a, 1, "under its name, or run 'etcdboot leave c'")
	a.MustRun("leave", "c", "--yes")
	c.SetMembers(a, b)
	waitStatus(c, a, 0, "the cluster has two voters and needs both")

	for i := 0; a.Status().DbSize < 13<<20; i++ {
		c.Try("the database grows", func(ctx context.Context) error {
			_, err := c.Client().Put(ctx, fmt.Sprint(ballast, "large/", i), strings.Repeat("x", 100<<10))
			return err
		})
	}
	waitStatus(c, a, 0, "% of its quota", "of 16 MiB")
	fillToTheQuota(c)
	waitMetrics(c, b, "nospace_alarm 1")
}

func TestOneCommandLetsALockedOutAgentIn(t *testing.T) {
	t.Parallel()
	const password = "correct horse"
	c, before := upWithKeys(t, lab.Options{Members: 1, Config: serveMetrics + rareBackups})
	a := c.Node("a")
	setUp := func(input string, flags ...string) lab.Result {
		script := `input=$1; shift; echo "$input" | "$@"`
		return a.Exec(exec.Command("sh", append([]string{"-c", script, "sh", input, need.Agent(t), "--root", a.Root, "auth", "setup"}, flags...)...))
	}
	administer := func(what string, request func(context.Context, *clientv3.Client) error) {
		c.Try(what, func(ctx context.Context) error {
			err := request(ctx, c.Client())
			// A try that timed out may still have taken effect.
			if errors.Is(err, rpctypes.ErrUserAlreadyExist) || errors.Is(err, rpctypes.ErrUserNotFound) {
				return nil
			}
			return err
		})
	}
	dropUser := func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.UserDelete(ctx, "etcdboot")
		return err
	}
	// Before authentication is on, it takes no password.
	a.MustRun("auth", "setup")
	for _, user := range []string{"root", "guest"} {
		administer(user+" has a password", func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.UserAdd(ctx, user, password)
			return err
		})
	}
	enableAuthentication(c)
	a.MustRun("snapshot", "save")

	administer("the agent's user is deleted", dropUser)
	waitStatus(c, a, 0, `no user "etcdboot" with the root role; run 'etcdboot auth setup'`)
	expectExit(t, a.Run("snapshot", "save"), 1, "authentication is on", "etcdboot auth setup")
	waitMetrics(c, a, "locked_out 1")
	locked := plainSnapshot(t, c)

	expectExit(t, a.Run("auth", "setup"), 2, "--password-file")
	expectExit(t, setUp("wrong", "--password-file", "-"), 1, "does not accept that password")
	expectExit(t, setUp(password, "--password-file", "-", "--user", "guest"), 1, "that one lacks it")
	for _, result := range []lab.Result{a.Run("auth", "setup", "--user", "root:"+password), a.Run("auth", "setup", "--password-file", password), setUp(password, "-v", "--password-file", "-")} {
		if strings.Contains(result.Stdout+result.Stderr, password) {
			t.Errorf("the password is in %s", result)
		}
	}
	waitMetrics(c, a, "locked_out 0")
	expectExit(t, a.Run("auth", "setup"), 0, `"etcdboot" has the root role`)
	a.MustRun("snapshot", "save")

	administer("the agent's user is deleted again", dropUser)
	dir := t.TempDir()
	a.MustRun("pki", "issue", "root", "--out", dir)
	a.MustRun("auth", "setup", "--cert", filepath.Join(dir, "root.crt"), "--key", filepath.Join(dir, "root.key"))

	fixed := filepath.Join(dir, "fixed.db")
	expectExit(t, a.Run("recover", "--yes", "--snapshot", locked), 1, "etcdboot auth setup --snapshot")
	a.MustRun("auth", "setup", "--snapshot", locked, "--out", fixed)
	expectExit(t, a.Run("auth", "setup", "--snapshot", locked, "--out", fixed), 1, "file exists")
	a.MustRun("recover", "--yes", "--snapshot", fixed)
	expectRecovered(t, c, before)
	a.MustRun("snapshot", "save")
	if users := a.MustRun("etcdctl", "user", "get", "etcdboot"); !regexp.MustCompile(`Roles: root\b`).MatchString(users) {
		t.Errorf("etcd says %q", users)
	}
}
