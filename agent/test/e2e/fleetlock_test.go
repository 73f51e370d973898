package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const fleetLockOn = `fleetLock: {listen: "127.0.0.1:2373"}`

// fleetLockCall is curl's command line in the example of Zincati's docs/development/fleetlock/protocol.md.
func fleetLockCall(id, endpoint string) []string {
	return []string{"--silent", "--show-error", "--fail-with-body", "--retry", "20", "--retry-delay", "1", "--retry-connrefused", "-H", "fleet-lock-protocol: true",
		"-d", fmt.Sprintf(`{"client_params": {"group": "workers", "id": %q}}`, id), "http://127.0.0.1:2373/v1/" + endpoint}
}

func askFleetLock(t *testing.T, n *lab.Node, id, endpoint string) {
	t.Helper()
	expectExit(t, n.Exec(exec.Command("curl", fleetLockCall(id, endpoint)...)), 0)
}

func TestThreeFleetLockClientsAskAtOnceAndRebootInTurn(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 3, Config: fleetLockOn})
	before, load := c.WaitHealthy(), c.StartLoad()
	asking := map[*lab.Node]*lab.Process{}
	for _, n := range c.Others() {
		asking[n] = n.Spawn("curl", fleetLockCall(n.Name, "pre-reboot")...)
	}
	for len(asking) > 0 {
		var next *lab.Node
		someoneMayGo := func() error {
			for n, p := range asking {
				if p.Exited() {
					next = n
					return nil
				}
			}
			return errors.New("all still wait")
		}
		c.Eventually("a node may go down", someoneMayGo)
		going := next
		if code := asking[going].Wait(); code != 0 {
			t.Fatalf("%s's client exited %d", going.Name, code)
		}
		delete(asking, going)
		writes := 0
		// Each write has one try, through each member that stays.
		othersWaitAndServe := func() error {
			if someoneMayGo() == nil {
				return fmt.Errorf("%s was answered too", next.Name)
			}
			for _, n := range c.Others(going) {
				writes++
				ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
				_, err := c.Client(n).Put(ctx, "/probe", fmt.Sprint(writes))
				if cancel(); err != nil {
					return fmt.Errorf("a write through %s: %w", n.Name, err)
				}
			}
			return nil
		}
		if c.Leader() == going {
			t.Errorf("%s may go down, but leads", going.Name)
		}
		c.Consistently(quietPeriod, "the others wait and serve before the reboot", othersWaitAndServe)
		going.Stop()
		going.PowerCut()
		c.Consistently(quietPeriod, "the others wait and serve during the reboot", othersWaitAndServe)
		going.Start()
		askFleetLock(t, going, going.Name, "steady-state")
	}
	load.Stop()
	if after := c.WaitHealthy(); !maps.Equal(after.IDs, before.IDs) {
		t.Errorf("the members are %v, were %v", after.IDs, before.IDs)
	}
	c.CheckKeys()

	t.Log("a client that restarts before its reboot gives back its own lock, and not an operator's")
	a, b := c.Node("a"), c.Node("b")
	askFleetLock(t, a, "a", "pre-reboot")
	askFleetLock(t, a, "a", "steady-state")
	b.MustRun("maintenance", "begin")
	askFleetLock(t, b, "b", "steady-state")
	expectExit(t, b.Exec(exec.Command("curl", append(fleetLockCall("b", "pre-reboot"), "--retry", "0")...)), 22, `"kind":"failed_lock"`, "maintenance end")
	expectExit(t, a.Run("maintenance", "begin", "--timeout", "2s"), 1)
}

func TestAMachineOfAnotherRoleMayAlwaysReboot(t *testing.T) {
	t.Parallel()
	n := lab.New(t, lab.Options{Members: 1, Systemd: true, Config: fleetLockOn + "\nplatform: cloud-init"}).Node("a")
	n.WriteFile("/var/lib/cloud/instance/user-data.txt", "")
	n.Shell(`mkdir -p /run/cloud-init; echo "$1" >/run/cloud-init/instance-data.json`,
		`{"v1": {"instance_id": "w"}, "ds": {"meta_data": {"tags": {"etcdboot:role": "worker"}}}}`)
	n.Start()
	n.WaitLog("nothing to do")
	askFleetLock(t, n, "w", "steady-state")
	askFleetLock(t, n, "w", "pre-reboot")
}
