package e2e

import (
	"bufio"
	"fmt"
	"os/exec"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestTheBuiltInEtcdctlBehavesAsTheProgramDoes(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	bare := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), need.Agent(t), args...)
		cmd.Env = []string{"PATH=" + t.TempDir()}
		return cmd
	}
	expectExit(t, a.Exec(bare("--root", t.TempDir(), "etcdctl", "--plain", "version")), 0, fmt.Sprint("etcdctl version: ", etcd.BuiltInVersion()))
	expectExit(t, a.Run("etcdctl", "--plain", "--env"), 2, "plain")
	expectExit(t, a.Run("etcdctl", "get"), 128, "needs one argument")
	// Only etcdctl's commands may be shortened.
	expectExit(t, a.Run("etcdctl", "mem", "li"), 0, "started, a")
	expectExit(t, a.Run("vers"), 2, "unknown command")

	a.MustRun("etcdctl", "put", "greeting", "hello")
	// watch looks for its own words in os.Args.
	watch := bare("--root", a.Root, "--member", "a", "etcdctl", "watch", "--rev=1", "greeting", "--", "/bin/sh", "-c", `echo "ran for $ETCD_WATCH_KEY"`)
	out, err := watch.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := watch.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(out); lines.Text() != `ran for "greeting"`; {
		if !lines.Scan() {
			t.Fatalf("the watch ended without running its command: %v", watch.Wait())
		}
	}
	if err := watch.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := watch.Wait(); fmt.Sprint(err) != "signal: terminated" {
		t.Errorf("after SIGTERM the watch ends with %v", err)
	}
}
