package systemd

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/fixture"
)

func TestExitsCountFromTheFirstLook(t *testing.T) {
	if onMachine(t, installUnits) != nil {
		return
	}
	m := fixture.New(t, "/")
	m.Found()
	start(t, m)
	r := agent(t, m)
	_, err := r.State(t.Context())
	fixture.Must(t, err)
	for i, signal := range []syscall.Signal{syscall.SIGABRT, syscall.SIGKILL} {
		fixture.Must(t, syscall.Kill(mainPID(t), signal))
		fixture.Eventually(t, func() error {
			if state, err := r.State(t.Context()); err != nil || state.Exits != i+1 {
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
