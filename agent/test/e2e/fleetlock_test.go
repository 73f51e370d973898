package e2e

import (
	"fmt"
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

func TestThreeFleetLockClientsThatAskDuringAnUpgradeGoOneAtATime(t *testing.T) {
	t.Parallel()
	c := expectTurnsDuringAnUpgrade(t, fleetLockOn, func(n *lab.Node) *lab.Process { return n.Spawn("curl", fleetLockCall(n.Name, "pre-reboot")...) })
	for _, n := range c.Nodes {
		askFleetLock(t, n, n.Name, "steady-state")
	}

	t.Log("a client that restarts before its reboot gives back its own lock, and not an operator's")
	a, b := c.Node("a"), c.Node("b")
	askFleetLock(t, a, "a", "pre-reboot")
	expectExit(t, a.Run("maintenance", "end"), 1, "an updater still holds the lock")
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
