package boot

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

func TestUnderSystemdAKeptEtcdRunsAndAnUpgradeIsTriedRevertedAndMade(t *testing.T) {
	t.Parallel()
	n := nspawn.NewNetwork(t)
	disk, ca := n.Disk(1024), newCA(t)
	bakeImage(t, n, "platform: none\n")
	m := n.Machine("a")
	m.Options = []string{attach(disk, dataDevice)}
	m.Copy(ca, clientDir)
	m.Copy(ca, "/etc/etcdboot/pki")
	m.Copy(need.Etcd(t, "3.6.17"), "/opt/etcd")
	m.Write("/etc/etcdboot/config.yaml", configuration("none", m.Address), 0o644)
	setEtcd := func(settings string) {
		m.Write("/etc/etcdboot/config.d/etcd.yaml", "clusters: [{name: main, etcd: {"+settings+"}}]\n", 0o644)
	}
	awaitLog := func(text string) { m.Await(text, "journalctl", "--no-pager", "--boot", "--unit=etcdboot") }
	expectRunning := func(program string) {
		t.Helper()
		if process := m.Run("ps", "-o", "user=,args=", "-p", property(m, etcdUnit, "MainPID")); !strings.HasPrefix(process, "etcd ") || !strings.Contains(process, program) {
			t.Fatalf("the unit runs %q, want %s as user etcd", process, program)
		}
		expectKeys(t, m)
	}
	setEtcd("binary: /opt/etcd")
	m.Boot()
	members := voters(t, m, "a")
	writeKeys(t, m)
	awaitLog("keeping this etcd")

	t.Log("a package puts another minor in its place, which systemd must never restart the unit with")
	m.Copy(need.Etcd(t, "3.7.4"), "/opt/etcd.new")
	m.Run("mv", "/opt/etcd.new", "/opt/etcd")
	awaitLog("etcd is back and votes")
	expectRunning("/etcdboot/bin/etcd-3.6.17")

	t.Log("an etcd that fails on the real data is reverted")
	m.Write("/opt/treacherous", "#!/bin/sh\ncase \"$*\" in --version|*/.trial-*) exec /opt/etcd \"$@\"; esac\necho 'panic: not on this data' >&2; exit 2\n", 0o755)
	setEtcd(`binary: /opt/treacherous, version: "3.7"`)
	awaitLog("has failed: the restarted etcd keeps exiting")
	expectVoters(t, m, members)
	expectRunning("/etcdboot/bin/etcd-3.6.17")

	t.Log("the built-in etcd takes over, and a new agent then leaves it alone")
	setEtcd(`version: "3.7"`)
	awaitLog("version=3.7.4")
	expectRunning("etcdboot-etcd-3.7.4")
	etcd := property(m, etcdUnit, "MainPID")
	m.Run("systemctl", "stop", "etcdboot")
	m.Run("etcdboot", "run", "--once")
	if now := property(m, etcdUnit, "MainPID"); now != etcd {
		t.Errorf("etcd is process %s instead of %s", now, etcd)
	}
	expectVoters(t, m, members)
}
