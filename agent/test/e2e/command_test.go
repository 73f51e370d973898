package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestSecondAgentOnOneRootIsRefused(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	expectExit(t, c.Node("a").Run("run"), 1, "another")
	expectHealed(t, c, before)
}

func TestBadUsageExitsTwo(t *testing.T) {
	t.Parallel()
	a := lab.New(t, lab.Options{Members: 1, Loopback: true}).Node("a")
	expectExit(t, a.Run("runn"), 2, "run")
	expectExit(t, a.Run("plan", "--jsno"), 2, "--jsno")
	expectExit(t, a.Run("plan", "--cluster", "mian"), 2, "main")
	expectExit(t, a.Run("run", "--once"), 2, "process")
	expectExit(t, a.Run("version"), 0, "etcd")
}

func TestWrongConfigurationExitsTwoWithEveryProblemAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	c.Layer("20-typos", "clusters:\n  - name: main\n    recovry: auto\n    etcd: {version: vv3.7.4}\n")
	before := fileStamps(t, a, "/run")
	for _, command := range []string{"run", "plan", "status", "validate"} {
		expectExit(t, a.Run(command), 2, "20-typos.yaml:3", "recovery", "20-typos.yaml:4", "vv3.7.4")
	}
	expectSameFiles(t, before, fileStamps(t, a, "/run"))
}

func TestIntactMemberStartsOnItsLastGoodConfiguration(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	a.PowerCut()
	a.WriteFile(lab.ConfigFile, "clusters: [unclosed\n")
	a.Start()
	expectHealed(t, c, before)
	a.WaitLog("config.yaml:")
}

func TestPlanChangesNothingWithOrWithoutAnAgent(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	blank := fileStamps(t, a)
	if plan := a.WaitPlan("found"); plan.Name != "main" || plan.Member != "a" || plan.Reason == "" {
		t.Errorf("the plan is %+v", plan)
	}
	expectExit(t, a.Run("plan"), 0, "found")
	expectSameFiles(t, blank, fileStamps(t, a))

	a.Start()
	c.WaitHealthy()
	a.WaitPlan("restart")
	a.Stop()
	stopped := fileStamps(t, a)
	a.WaitPlan("restart")
	expectSameFiles(t, stopped, fileStamps(t, a))
}

func TestStatusExitsZeroOnlyWhileEveryMemberIsHealthy(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	a := c.Node("a")
	var ids []string
	for _, id := range membership.IDs {
		ids = append(ids, fmt.Sprintf("%x", id))
	}
	for _, command := range [][]string{{"status"}, {"status", "--json"}} {
		var result lab.Result
		// During an election it is right to exit 1.
		c.Eventually("status exits 0", func() error {
			if result = a.Run(command...); result.Code != 0 {
				return fmt.Errorf("got %s", result)
			}
			return nil
		})
		expectExit(t, result, 0, ids...)
	}

	c.Node("b").PowerCut()
	expectExit(t, a.Run("status"), 1, ids...)
}

func TestRunWithNothingChangedRewritesNoFileAndRestartsNothing(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	a := c.Node("a")
	a.WaitLog("keeping this etcd")
	waitIdle(c, a)
	a.Stop()
	etcdFiles := c.DataDir() + "/member"
	before := fileStamps(t, a, "/run", "/var/log", etcdFiles)

	agent := a.Start()
	expectHealed(t, c, membership)
	etcd := a.EtcdPIDs()
	agent.Signal(syscall.SIGHUP)
	c.Consistently(quietPeriod, "etcd is left alone", func() error {
		if now := a.EtcdPIDs(); !slices.Equal(now, etcd) {
			return fmt.Errorf("its processes are %d, were %d", now, etcd)
		}
		return nil
	})

	after := fileStamps(t, a, "/run", "/var/log", etcdFiles)
	expectSameFiles(t, before, after)
}

func TestEveryPortDemandsAClientCertificateAndKeysStayPrivate(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1})
	a := c.Node("a")
	for line := range strings.Lines(a.Shell(`ss -Hltn`)) {
		address := strings.Fields(line)[3]
		if strings.HasPrefix(address, "127.") {
			continue
		}
		conn, err := c.Dial(context.Background(), "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(lab.Patience))
		client := tls.Client(conn, &tls.Config{ServerName: "main.etcdboot", InsecureSkipVerify: true})
		if _, err := client.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "certificate required") {
			t.Errorf("%s answered a client without a certificate with: %v", address, err)
		}
		_ = conn.Close()
	}

	keys, _ := filepath.Glob(a.Path("/var/lib/etcdboot/main/pki/*.key"))
	if len(keys) == 0 {
		t.Fatal("no keys were issued")
	}
	for _, key := range keys {
		if info, err := os.Stat(key); err != nil || info.Mode() != 0o600 {
			t.Errorf("%s: %v, %v", key, info.Mode(), err)
		}
	}
	if strings.Contains(a.Log(), "PRIVATE KEY") {
		t.Error("a key is in the log")
	}
}

// openDir holds the agent and a tmp for any user. The test's own temporary directory is closed to them.
func openDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "etcdboot-user-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	if out, err := exec.Command("sh", "-ec", `chmod 755 "$2"; install "$1" "$2/etcdboot"; mkdir -m 777 "$2/tmp"`,
		"sh", need.Agent(t), dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func runWithoutRoot(dir string, arguments ...string) lab.Result {
	ctx, cancel := context.WithTimeout(context.Background(), lab.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(dir, "etcdboot"), arguments...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, []string{"TMPDIR=" + dir + "/tmp"}, time.Second
	if os.Geteuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	out, _ := cmd.CombinedOutput()
	return lab.Result{Stdout: string(out), Code: cmd.ProcessState.ExitCode()}
}

func TestAnOrdinaryUserIsToldToRunAsRootAndNotToMendTheDisk(t *testing.T) {
	t.Parallel()
	need.Root(t)
	dir := openDir(t)
	const configuration = `{version: 1, platform: none, pki: {caCert: /closed/ca.crt, caKey: /closed/ca.key},
  clusters: [{name: main, dataDir: /closed/data, members: [{name: a, address: 127.89.0.1}]}]}`
	if err := errors.Join(os.Mkdir(dir+"/closed", 0o700), os.WriteFile(dir+"/config.yaml", []byte(configuration), 0o644)); err != nil {
		t.Fatal(err)
	}
	for command, code := range map[string]int{"plan": 0, "status": 1} {
		result := runWithoutRoot(dir, "--root", dir, "--config", "/config.yaml", command, "--json")
		expectExit(t, result, code, "run this as root")
		if strings.Contains(result.Stdout, "move it away") || strings.Contains(result.Stdout, "attach") {
			t.Errorf("%s blames the disk: %s", command, result)
		}
	}
	for _, command := range [][]string{{"begin"}, {"end"}, {"end", "b"}} {
		result := runWithoutRoot(dir, append([]string{"--root", dir, "--config", "/config.yaml", "maintenance"}, command...)...)
		expectExit(t, result, 1, "as root")
		if strings.Contains(result.Stdout, "no agent") || strings.Contains(result.Stdout, "no quorum") {
			t.Errorf("maintenance %s blames the agent or the cluster: %s", command, result)
		}
	}
}

func TestDemoNeedsNoRootAndCleansUp(t *testing.T) {
	t.Parallel()
	dir := openDir(t)

	expectExit(t, runWithoutRoot(dir, "demo"), 0, "found", "replace", "keys")

	if left, _ := os.ReadDir(dir + "/tmp"); len(left) > 0 {
		t.Errorf("it left %s behind", left[0].Name())
	}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if command, _ := os.ReadFile(path); strings.Contains(string(command), dir) {
			t.Errorf("it left %q running", command)
		}
	}
}
