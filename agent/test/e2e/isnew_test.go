package e2e

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const externalMembership = "clusters: [{name: main, membership: external}]\n"

func TestANodeIsNewOnlyOnceItsVolumeIsMounted(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1, Volumes: true, Config: externalMembership})
	a := c.Node("a")
	a.PowerOn()
	expectExit(t, a.Run("is-new", "--timeout=10s"), 1, "cannot tell", "is not mounted")

	// The guard beneath the mount point is no sign that etcd has run.
	a.Detach(lab.Device)
	a.Start()
	expectStuck(t, a, "wait", lab.Device)
	expectExit(t, a.Run("is-new", "--timeout=10s"), 1, "cannot tell", lab.Device)

	waiting := a.Spawn(need.Agent(t), "--root", a.Root, "is-new")
	a.Attach(a.Disk, lab.Device)
	if code := waiting.Wait(); code != 0 {
		t.Errorf("is-new exits %d after the volume has arrived", code)
	}
	a.Shell(`mountpoint -q "$ROOT$1"`, lab.MountPoint)
}

func TestAnEtcdThatKubeadmKeepsElsewhereIsNamedAndIsNotNew(t *testing.T) {
	t.Parallel()
	c := lab.Up(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	a.PowerCut()
	a.Shell(`rm -rf "$ROOT/var/lib/etcdboot" "$ROOT/run/etcdboot"`)
	a.WriteFile(staticPodDir+"/etcd.yaml", "spec:\n  containers:\n  - command:\n    - etcd\n    - --data-dir="+c.DataDir()+"\n")
	c.Layer("external", "clusters: [{name: main, membership: external, dataDir: /srv/etcd}]\n")

	a.Start()
	expectStuck(t, a, "wait", c.DataDir(), "etcd.local.dataDir")
	expectExit(t, a.Run("is-new"), 1, "not new")

	a.Shell(`rm "$ROOT$1"; mkdir "$ROOT$1"`, staticPodDir+"/etcd.yaml")
	expectExit(t, a.Run("is-new"), 1, "cannot tell", "etcd.yaml")
}
