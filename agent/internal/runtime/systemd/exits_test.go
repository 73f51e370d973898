package systemd

import (
	"fmt"
	"os"
	"path"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/runtime/internal/fixture"
)

func TestExitsCountFromTheFirstLookAndSayWhetherEtcdWasKilled(t *testing.T) {
	if onMachine(t, installUnits) != nil {
		return
	}
	m := fixture.New(t, "/")
	m.Found()
	// systemd knows how a process ended only until it starts the next.
	dropIns := path.Dir(dropInPath(m.Cluster.Name))
	fixture.Must(t, os.MkdirAll(dropIns, 0o755))
	fixture.Must(t, os.WriteFile(path.Join(dropIns, "slow.conf"), []byte("[Service]\nRestartSec=5\n"), 0o644))
	start(t, m)
	r := agent(t, m)
	_, err := r.State(t.Context())
	fixture.Must(t, err)
	for i, signal := range []syscall.Signal{syscall.SIGABRT, syscall.SIGKILL} {
		fixture.Must(t, syscall.Kill(mainPID(t), signal))
		fixture.Eventually(t, func() error {
			if state, err := r.State(t.Context()); err != nil || state.Exits != i+1 || state.Killed != (signal == syscall.SIGKILL) {
				return fmt.Errorf("after %s the state is %+v, %v", signal, state, err)
			}
			return nil
		})
		m.AwaitServing()
	}
	if state, err := agent(t, m).State(t.Context()); err != nil || state.Exits != 0 {
		t.Errorf("a later agent finds the state %+v, %v", state, err)
	}
}
