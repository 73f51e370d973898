package boot

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// awaitRestarts waits until systemd has started etcd so many more times.
func awaitRestarts(t *testing.T, m *nspawn.Machine, more int) {
	t.Helper()
	count := func() int {
		n, err := strconv.Atoi(property(m, etcdUnit, "NRestarts"))
		must(t, err)
		return n
	}
	want := count() + more
	nspawn.Eventually(t, func() error {
		if have := count(); have < want {
			return fmt.Errorf("systemd has restarted etcd %d times, want %d", have, want)
		}
		return nil
	})
}

func TestUnderSystemdOnlyDamagedDataCostsAMemberItsPlace(t *testing.T) {
	t.Parallel()
	n := nspawn.NewNetwork(t)
	ca := newCA(t)
	bakeImage(t, n, "platform: none\n")
	machines := []*nspawn.Machine{n.Machine("a"), n.Machine("b"), n.Machine("c")}
	for _, m := range machines {
		m.Options = []string{attach(n.Disk(diskSize), dataDevice)}
		m.Copy(ca, clientDir)
		m.Copy(ca, "/etc/etcdboot/pki")
		m.Write("/etc/systemd/system/"+etcdUnit+".d/hold.conf", "[Service]\nExecStartPre=+sh -c 'while [ -e /run/hold ]; do sleep 0.1; done'\n", 0o644)
		m.Boot()
		// The agent looks at the mount of a `volume` itself. One that is made for it shows faults only through etcd.
		m.Run("sh", "-ec", `mkfs.ext4 -qF "$0"; mkdir -p "$1"; mount "$0" "$1"`, dataDevice, mountPoint)
		withoutVolume, _, _ := strings.Cut(configuration("none", addresses(machines)...), "volume:")
		m.Write("/etc/etcdboot/config.yaml", withoutVolume+"dataDir: "+mountPoint+"/data\n", 0o644)
		m.Run("systemctl", "restart", "etcdboot")
	}
	a, c := machines[0], machines[2]
	members := voters(t, a, "a", "b", "c")
	writeKeys(t, a)
	agentLog := []string{"journalctl", "--no-pager", "--boot", "--unit=etcdboot"}
	c.Await("keeping this etcd", agentLog...)

	c.Write("/etc/systemd/system/squatter.socket", "[Socket]\nListenStream="+c.Address+":2380\n", 0o644)
	c.Write("/etc/systemd/system/squatter.service", "[Service]\nExecStart=sleep infinity\n", 0o644)
	c.Write("/root/broken.conf", "[Service]\nEnvironment=ETCD_ELECTION_TIMEOUT=never\n", 0o644)
	c.Run("mkdir", "-p", "/run/systemd/system/"+etcdUnit+".d")
	// harm kills etcd, and runs a script before systemd starts it again.
	harm := func(script string) {
		c.Run("sh", "-ec", `touch /run/hold; kill -KILL "$(systemctl show --value -p MainPID "$0")"`, etcdUnit)
		c.Await("start-pre", "systemctl", "show", "--property=SubState", etcdUnit)
		c.Run("sh", "-ec", script+"; rm /run/hold")
	}
	// etcd would free, or use, the log file that it had set aside.
	const fill = "cd " + mountPoint + `; rm -f data/member/wal/*.tmp; sync -f .; : >filler
		for step in 64M 1M 4K; do while fallocate -o "$(stat -c %s filler)" -l $step filler; do :; done; done`
	for _, fault := range []struct{ name, begin, says, end string }{
		{"its port is taken", "systemctl start squatter.socket", "etcd has exited", "systemctl stop squatter.socket squatter.service"},
		{"its disk is full", fill, "the disk is full", "rm " + mountPoint + "/filler"},
		// The kernel refuses for as long as the agent has a file open for writing.
		{"its filesystem is read-only", "timeout 60 sh -c 'until mount -o remount,ro " + mountPoint + "; do sleep 0.2; done'", "is read-only", "mount -o remount,rw " + mountPoint},
		{"its unit is broken", "cp /root/broken.conf /run/systemd/system/" + etcdUnit + ".d && systemctl daemon-reload", "no damage was found",
			"rm /run/systemd/system/" + etcdUnit + ".d/broken.conf && systemctl daemon-reload"},
	} {
		t.Logf("c stays a member although %s for a while", fault.name)
		harm(fault.begin)
		// A full disk ends etcd only when its database has to grow.
		callEtcd[struct{}](t, a, "kv/put", fmt.Sprintf(`{"key":%q,"value":%q}`, encode("/large"), encode(strings.Repeat("x", 90<<10))))
		awaitRestarts(t, c, 6)
		if log := c.Run(agentLog...); strings.Contains(log, "action=replace") {
			t.Fatalf("the agent wants to replace its member:\n%s", log)
		}
		c.Await(fault.says, agentLog...)
		c.Run("sh", "-c", fault.end)
		expectKeys(t, c)

		expectContains(t, c.Run("etcdboot", "plan", "--json"), `"action": "restart"`)
		c.Run("systemctl", "restart", "etcdboot")
		awaitStatus(c, "voting")
		expectVoters(t, a, members)
	}

	t.Log("c is replaced by itself once its database is ruined")
	harm("head -c 16384 /dev/zero | tr '\\0' x | dd conv=notrunc of=" + mountPoint + "/data/member/snap/db")
	nspawn.Eventually(t, func() error {
		if now := voters(t, a, "a", "b", "c"); now["c"] == members["c"] {
			return fmt.Errorf("c is still member %s", now["c"])
		}
		return nil
	})
	expectKeys(t, c)
}
