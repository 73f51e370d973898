package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// handMadeEtcd runs a plain etcd with no TLS, on etcd's default peer address.
func handMadeEtcd(t *testing.T, n *lab.Node, dataDir string) (stop func()) {
	t.Helper()
	p := n.Spawn(need.Etcd(t, "3.6.17"), "--data-dir="+n.Root+dataDir,
		"--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://"+n.Address+":2379")
	n.WaitLog("ready to serve client requests")
	return func() {
		p.Signal(syscall.SIGTERM)
		p.Wait()
	}
}

func TestNoClusterIsFoundedBesideAHandMadeEtcd(t *testing.T) {
	t.Parallel()
	t.Run("running, and then stopped", func(t *testing.T) {
		t.Parallel()
		c := lab.New(t, lab.Options{Members: 2})
		a, b := c.Node("a"), c.Node("b")
		stop := handMadeEtcd(t, b, "/srv/anywhere")
		c.Start()
		expectStuck(t, b, "refuse", "another etcd", "etcdboot adopt")
		expectStuck(t, a, "wait", "on b another etcd")
		// The agent tells of the trace before it has stored it.
		c.Eventually("b has stored the trace", func() error { return b.TryShell(`test -e "$ROOT/var/lib/etcdboot/main/trace.txt"`) })

		stop()
		b.PowerCut()
		b.Start()
		expectNoEtcd(t, c, a, b)
		expectStuck(t, b, "wait", "another etcd", "trace.txt")

		b.Shell(`rm "$ROOT/var/lib/etcdboot/main/trace.txt"`)
		c.WaitHealthy()
	})
	t.Run("stopped", func(t *testing.T) {
		t.Parallel()
		c := lab.New(t, lab.Options{Members: 1})
		a := c.Node("a")
		handMadeEtcd(t, a, "/var/lib/etcd")()
		a.Start()
		expectStuck(t, a, "refuse", "/var/lib/etcd holds the data of an etcd", "etcdboot adopt")
		expectNoEtcd(t, c, a)

		a.MustRun("recover", "--empty", "--yes")
		c.WaitHealthy()
	})
}

func TestANewRootDiskWithAWrongDataDirFindsTheDataOnItsVolume(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	mistake(c, "dataDir: "+lab.MountPoint+"/other")()
	a.ReplaceRootDisk()
	a.Start()
	expectStuck(t, a, "refuse", c.DataDir()+" shows a member")
	expectPutRight(t, c, before)
}

func TestALoneFounderThatIsCalledByAClusterMakesNoneOfItsOwn(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		store      bool
		silentPort int
	}{
		"by its agents":                     {false, 2380},
		"by its etcds":                      {false, 2378},
		"with a snapshot that it could use": {true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 3})
			before, a := upWithAnOldSnapshot(t, c), c.Node("a")
			a.Reimage()
			a.WriteFile(lab.ConfigFile, c.Configuration(a))
			if !test.store {
				a.WriteFile("/etc/etcdboot/config.d/20-recovery.yaml", "")
			}
			a.Filter(fmt.Sprintf("ip saddr != %s tcp dport %d reject with tcp reset", a.Address, test.silentPort))
			a.Start()
			expectStuck(t, a, "wait", fmt.Sprintf("has connected as a member of cluster %x", before.ClusterID))
			expectNoEtcd(t, c, a)

			c.Heal()
			c.SetMembers(c.Nodes...)
			expectHealed(t, c, before, a)
		})
	}
}

func TestALoneFounderIsNotHeldUpByBlankCallers(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 2})
	a, b := c.Node("a"), c.Node("b")
	a.WriteFile(lab.ConfigFile, c.Configuration(a))
	b.Start()
	b.WaitLog("a is silent")
	a.Start()
	c.WaitHealthy()
}

func TestFoundersWithDifferentMinorsOfEtcdWait(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Etcd: "3.6.17", Loopback: true})
	odd := c.Node("c")
	odd.Install(need.Etcd(t, "3.5.36"), lab.EtcdBinary)
	c.Start()
	for _, n := range c.Nodes {
		expectStuck(t, n, "wait", "a has 3.6.17 while c has 3.5.36")
	}
	expectNoEtcd(t, c, c.Nodes...)

	odd.Install(need.Etcd(t, "3.6.17"), lab.EtcdBinary)
	c.WaitHealthy()
}

func TestAgentsOfTheLastReleaseFoundWithThisOneAndAreHeardByIt(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	a := c.Node("a")
	for _, n := range c.Others(a) {
		n.SetAgent(need.Released(t))
	}
	c.Start()
	before := c.WaitHealthy()

	a.Reimage()
	a.WriteFile(lab.ConfigFile, c.Configuration(a))
	a.Filter(fmt.Sprintf("tcp dport %d reject with tcp reset", c.PeerPort))
	a.Start()
	expectStuck(t, a, "wait", fmt.Sprintf("has connected as a member of cluster %x", before.ClusterID))
	expectNoEtcd(t, c, a)
}
