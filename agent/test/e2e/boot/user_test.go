package boot

import (
	"fmt"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// handMade boots a machine with the README's configuration, and runs 'make install' with this agent.
func handMade(t *testing.T, agent, clusterSettings string) *nspawn.Machine {
	m, ca := nspawn.NewNetwork(t).Machine("a"), newCA(t)
	m.Copy(ca, clientDir)
	m.Copy(ca, "/etc/etcdboot/pki")
	m.Write("/etc/etcdboot/config.yaml", fmt.Sprintf(`version: 1
platform: none
pki: {caCert: /etc/etcdboot/pki/ca.crt, caKey: /etc/etcdboot/pki/ca.key}
clusters: [{name: main, members: [{name: a, address: %s}], %s}]
`, m.Address, clusterSettings), 0o644)
	m.Boot()
	m.Await("", "systemctl", "start", "multi-user.target")
	m.Copy(agent, "/root/etcdboot")
	m.Run("/root/etcdboot", "install")
	return m
}

// swapAgent replaces only the program, and restarts the agent.
func swapAgent(m *nspawn.Machine, agent string) {
	m.Copy(agent, "/usr/bin/etcdboot.new")
	m.Run("mv", "/usr/bin/etcdboot.new", "/usr/bin/etcdboot")
	m.Run("systemctl", "restart", "etcdboot")
}

// awaitUser waits until the agent has nothing left to change, and returns etcd's process if this user runs it.
func awaitUser(t *testing.T, m *nspawn.Machine, user string) (pid string) {
	t.Helper()
	awaitStatus(m, "voting")
	m.Run("systemctl", "stop", "etcdboot")
	m.Run("etcdboot", "run", "--once")
	m.Run("systemctl", "start", "etcdboot")
	awaitStatus(m, "voting")
	pid = property(m, etcdUnit, "MainPID")
	if got := m.Run("ps", "-o", "user=", "-p", pid); got != user {
		t.Fatalf("etcd runs as %s, want %s", got, user)
	}
	return pid
}

func TestAfterTheREADMEsStepsEtcdIsUnprivileged(t *testing.T) {
	t.Parallel()
	m := handMade(t, need.Agent(t), "ports: {peer: 380}")
	if _, err := m.Try("id", "etcd"); err != nil {
		t.Errorf("install made no user: %v", err)
	}
	m.Run("systemctl", "start", "etcdboot")
	awaitUser(t, m, "etcd")
}

func TestANewAgentMakesTheUserAndRollsRootsMemberOverToIt(t *testing.T) {
	t.Parallel()
	m := handMade(t, need.Released(t), "")
	m.Run("systemctl", "start", "etcdboot")
	members := voters(t, m, "a")
	writeKeys(t, m)
	awaitUser(t, m, "root")
	swapAgent(m, need.Agent(t))
	awaitUser(t, m, "etcd")
	expectVoters(t, m, members)
	expectKeys(t, m)
}

func TestAMemberThatRanAsRootGetsItsUserOnceThatCannotStopIt(t *testing.T) {
	t.Parallel()
	m := handMade(t, need.Released(t), "etcd: {flags: {log-outputs: /var/log/etcd/etcd.log}}")
	m.Run("mkdir", "/var/log/etcd")
	m.Run("systemctl", "start", "etcdboot")
	members := voters(t, m, "a")
	writeKeys(t, m)
	awaitUser(t, m, "root")

	t.Log("a log that only root may write keeps etcd running as root, also after a reboot with the user made")
	swapAgent(m, need.Agent(t))
	m.Await("chown", "etcdboot", "status")
	m.Run("systemd-sysusers")
	m.PowerOff()
	m.Boot()
	awaitUser(t, m, "root")
	m.Await("/var/log/etcd/etcd.log", "etcdboot", "status")

	t.Log("so does a host on which no user can be made, and a new agent does not restart etcd to try again")
	m.Run("systemctl", "stop", "etcdboot")
	m.Run("sh", "-ec", "userdel etcd; chmod a+w /var/log/etcd/etcd.log; chmod a-x /usr/bin/systemd-sysusers /usr/sbin/useradd")
	m.Run("systemctl", "start", "etcdboot")
	m.Await("useradd", "etcdboot", "status")
	if first, second := awaitUser(t, m, "root"), awaitUser(t, m, "root"); first != second {
		t.Errorf("etcd was process %s, and is %s", first, second)
	}

	t.Log("with nothing in the way, the agent makes the user and gives it root's data")
	m.Run("chmod", "a+x", "/usr/sbin/useradd")
	m.Run("systemctl", "stop", etcdUnit)
	awaitUser(t, m, "etcd")
	expectVoters(t, m, members)
	expectKeys(t, m)
}
