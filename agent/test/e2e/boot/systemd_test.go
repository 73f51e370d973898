package boot

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/need"
	"github.com/etcdboot/etcdboot/agent/test/lab/nspawn"
)

// generate runs `etcdboot ignition` or `etcdboot cloud-config`.
func generate(t *testing.T, command, ca, configuration string, flags ...string) string {
	t.Helper()
	return run(t, append([]string{need.Agent(t), command, tempFile(t, configuration), "--ca-dir", ca, "--embed-ca-key"}, flags...)...)
}

func TestThreeMachinesFromOneImageAreConfiguredByCloudInit(t *testing.T) {
	t.Parallel()
	n := nspawn.NewNetwork(t)
	disks, ca := []string{n.Disk(diskSize), n.Disk(diskSize), n.Disk(diskSize)}, newCA(t)
	bakeImage(t, n, "platform: cloud-init\n")
	machines := []*nspawn.Machine{n.Machine("one"), n.Machine("two"), n.Machine("three")}
	userData := generate(t, "cloud-config", ca, configuration("cloud-init", addresses(machines)...))
	for i, m := range machines {
		m.Options = []string{attach(disks[i], dataDevice)}
		m.Copy(ca, clientDir)
		m.Seed("i-"+m.Name, userData)
	}
	a, c := machines[0], machines[2]

	t.Log("a machine boots to the end without its peers, and says whom it waits for")
	a.Boot()
	a.Await("running", "systemctl", "is-system-running", "--wait")
	awaitStatus(a, "wait")
	a.Run("systemctl", "start", "--no-block", "etcdboot-ready.target")
	if state := property(a, "etcdboot-ready.target", "ActiveState"); state != "inactive" {
		t.Fatalf("etcdboot-ready.target is %s without quorum", state)
	}

	t.Log("with its peers it forms a cluster")
	machines[1].Boot()
	c.Boot()
	members := voters(t, a, "a", "b", "c")
	a.Await("active", "systemctl", "is-active", "etcdboot-ready.target")
	a.Await("", "etcdboot", "status")
	// However late provisioning asks, this boot is the first.
	a.Run("etcdboot", "is-new")
	etcd := property(a, etcdUnit, "MainPID")
	if user := a.Run("ps", "-o", "user=", "-p", etcd); user != "etcd" {
		t.Errorf("etcd runs as %q", user)
	}

	t.Log("restarting, killing and reinstalling the agent leave etcd alone")
	a.Copy(artifact(t, "deb"), "/root/etcdboot.deb")
	for _, command := range []string{"systemctl restart etcdboot", "systemctl kill --signal=KILL etcdboot", "dpkg --install /root/etcdboot.deb"} {
		before := property(a, "etcdboot", "InvocationID")
		a.Run(strings.Fields(command)...)
		a.Await("", "sh", "-c", `[ "$(systemctl show --value -p InvocationID etcdboot)" != "$0" ]`, before)
		awaitStatus(a, "voting")
		if now := property(a, etcdUnit, "MainPID"); now != etcd {
			t.Fatalf("after %s, etcd is process %s instead of %s", command, now, etcd)
		}
	}

	t.Log("a power cut loses no acknowledged write and no member")
	writeKeys(t, a)
	for _, m := range machines {
		m.CutPower(mountPoint)
	}
	for _, m := range machines {
		m.Boot()
	}
	for _, m := range machines {
		expectVoters(t, m, members)
		expectKeys(t, m)
		if out, err := m.Try("etcdboot", "is-new"); err == nil {
			t.Errorf("on its second boot %s is %s", m.Name, out)
		}
		if journal := m.Run("journalctl", "--no-pager"); strings.Contains(journal, "ordering cycle") {
			t.Errorf("%s has an ordering cycle:\n%s", m.Name, journal)
		}
	}

	t.Log("without its volume a member starts no etcd, even by hand; it starts when the volume comes")
	c.PowerOff()
	c.Options = []string{attach(disks[2], "/dev/late")}
	c.Boot()
	awaitStatus(c, dataDevice)
	c.Run("systemctl", "stop", "etcdboot")
	if out, err := c.Try("systemctl", "start", etcdUnit); err == nil && property(c, etcdUnit, "MainPID") != "0" {
		t.Errorf("etcd started without its volume: %s", out)
	}
	c.Run("systemctl", "start", "etcdboot")
	awaitStatus(c, dataDevice)
	if entries, _ := os.ReadDir(c.Root.Path(mountPoint)); len(entries) > 0 {
		t.Errorf("the root disk holds %v under the mount point", entries)
	}
	c.Run("ln", "-s", "late", dataDevice)
	expectVoters(t, c, members)
	expectKeys(t, c)

	t.Log("a root that has been a member is no image")
	out, err := a.Try("etcdboot", "install", "--check")
	if err == nil {
		t.Error("install --check passed")
	}
	expectContains(t, out, "/var/lib/etcdboot/main", "etcd-main.env", "10-etcdboot.conf", mountPoint+"/data/member", "/etc/machine-id")

	t.Log("removing the package stops the agent and spares etcd")
	a.Run("dpkg", "--remove", "etcdboot")
	if state := property(a, "etcdboot", "ActiveState"); state != "inactive" {
		t.Errorf("the agent is %s", state)
	}
	expectKeys(t, a)
}

func TestAMachineIsConfiguredByIgnition(t *testing.T) {
	t.Parallel()
	n := nspawn.NewNetwork(t)
	disk, ca := n.Disk(diskSize), newCA(t)
	m := n.Machine("a")
	m.Options = []string{attach(disk, dataDevice)}
	m.Copy(ca, clientDir)
	agent, listener := need.Agent(t), n.Listen(80)
	go func() { _ = http.Serve(listener, http.FileServer(http.Dir(filepath.Dir(agent)))) }()
	m.Write("/root/config.ign", generate(t, "ignition", ca, configuration("none", m.Address),
		"--binary-url=http://"+nspawn.Gateway+"/"+filepath.Base(agent),
		fmt.Sprintf("--sha256=%x", sha256.Sum256([]byte(read(t, agent))))), 0o600)
	m.Provision("sh", "-ec", `
		ln -s /usr/lib/dracut/modules.d/30ignition/ignition /tmp/ignition-apply
		/tmp/ignition-apply /root/config.ign
		echo uninitialized >/etc/machine-id`)

	// As on Flatcar, it is systemd's first boot that applies Ignition's presets.
	m.Boot()
	members := voters(t, m, "a")
	writeKeys(t, m)
	m.PowerOff()
	m.Boot()
	expectVoters(t, m, members)
	expectKeys(t, m)
}
