package lab

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
	"github.com/etcdboot/etcdboot/units"
)

const (
	machineLog = "/var/log/lab.log"
	machineEnv = "/run/lab.env"
	// agentDropIn sends the agent's lines to the node's log, and gives it an environment for one run.
	agentDropIn = "[Service]\nStandardOutput=append:" + machineLog + "\nEnvironmentFile=-" + machineEnv + "\n" +
		"EnvironmentFile=-" + machineEnv + ".once\nExecStopPost=rm -f " + machineEnv + ".once\n"
)

// debian is a node that boots systemd, with the units that the packages install. The agent's unit is not
// enabled, so that Start means the same on every node. systemd restarts an agent that dies.
type debian struct {
	*Node
	machine *nspawn.Machine
}

func (d *debian) plugIn() {
	c := d.cluster
	c.t.Helper()
	d.machine = c.machines.Machine(d.Name)
	// The machine's own clean-up would otherwise come first, and leave nothing to report.
	c.t.Cleanup(c.switchOff)
	d.Root = string(d.machine.Root)
	d.machine.Options = []string{"--bind=" + c.Shared + ":" + SharedDir, "--bind=" + d.logFile() + ":" + machineLog}
	d.note("boots systemd")
	var err error
	d.network, err = os.Open(d.machine.Namespace())
	c.must(err)
}

func (d *debian) wipeRoot() {
	d.machine.Reimage()
	for _, f := range units.Files(units.Vendor, units.Binary) {
		d.machine.Write(f.Path, string(f.Data), 0o644)
	}
	d.machine.Write("/etc/systemd/system/"+units.Agent+".d/lab.conf", agentDropIn, 0o644)
	d.useAgent()
}

func (d *debian) startInit() (int, error) {
	d.machine.Boot()
	return d.machine.Init(), nil
}

func (d *debian) halt() error {
	d.machine.CutPower()
	if d.agent != nil {
		<-d.agent.done
	}
	return nil
}

func (d *debian) shutDown() { d.machine.PowerOff() }

func (d *debian) useAgent() { d.Install(d.program, units.Binary) }

func (d *debian) command(arguments []string) *exec.Cmd {
	return exec.Command(units.Binary, arguments...)
}

func (d *debian) startAgent(env []string) *Process {
	d.PowerOn()
	d.WriteFile(machineEnv, strings.Join(slices.Concat(d.cluster.Env, d.Env), "\n"))
	d.WriteFile(machineEnv+".once", strings.Join(env, "\n"))
	// The first returns once the agent runs, and the second when it is stopped.
	// A command that stands in for a killed agent keeps it out until it ends, so this tries again as Restart= does.
	d.Shell(`for try in $(seq 120); do systemctl start "$1" && exit; sleep 0.5; done; exit 1`, units.Agent)
	return d.spawn(exec.Command("systemctl", "start", "--wait", units.Agent))
}

func (d *debian) stopAgent() { d.Shell(`systemctl stop "$1"`, units.Agent) }

// killAgent does nothing to an agent that is dead already.
func (d *debian) killAgent() { d.Shell(`systemctl kill --signal=KILL "$1" || true`, units.Agent) }

func (d *debian) isEtcd(pid int) bool {
	if d.boot == nil {
		return false
	}
	// The unit's other processes prepare its start.
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); !strings.HasPrefix(string(name), "etcd") {
		return false
	}
	own, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", pid))
	if nodes, _ := os.Readlink(d.boot.proc("ns", "pid")); own != nodes {
		return false
	}
	cgroups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return strings.Contains(string(cgroups), "/etcdboot-etcd@")
}

func (d *debian) etcdLogs() []string {
	journal, _ := d.machine.Try("journalctl", "--no-pager", "--output=cat", "--lines=200", "--unit=etcdboot-etcd@*")
	return []string{journal}
}
