package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestLeaveAsksOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 4})
	a := c.Node("a")
	onTerminal := func(arguments, typed string) lab.Result {
		cmd := exec.Command(need.Program(t, "script"), "-qec", need.Agent(t)+" --root $ROOT leave "+arguments, os.DevNull)
		cmd.Stdin = strings.NewReader(typed)
		return a.Exec(cmd)
	}

	expectExit(t, onTerminal("d", "no\n"), 1, "d, a voter that answers", "1 more may fail (voters left: 3", "nothing was changed")
	expectHealed(t, c, before)

	expectExit(t, onTerminal("d", "yes\n"), 0, "Type yes", "d has left")
	c.WaitHealthy(c.Nodes[:3]...)
	expectExit(t, onTerminal("c", "\n"), 1, "none: the next failure stops the cluster (voters left: 2")

	expectExit(t, onTerminal("c --yes", "no\n"), 0, "c has left")
	c.WaitHealthy(c.Nodes[:2]...)

	expectExit(t, a.Run("leave", "b"), 0, "b has left")
	c.WaitHealthy(a)
	c.CheckKeys(a)
}
