package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestVolumeRolledBackToAnOldImageNeverVotesAgain(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	b := c.Node("b")
	b.PowerCut()
	old := b.Disk.Clone()
	b.Start()
	c.WriteKeys(50)
	c.CheckKeys()
	reached := b.Status().RaftIndex
	for _, n := range c.Others(b) {
		c.Eventually(n.Name+" has seen how far b is", func() error {
			message, err := agentSays(c, n)
			if mark := message.Acknowledged[record.ID(before.IDs["b"])]; err == nil && mark < reached {
				err = fmt.Errorf("it has seen %d of %d", mark, reached)
			}
			return err
		})
	}

	b.PowerCut()
	b.Attach(old, lab.Device)
	b.Start()

	expectHealed(t, c, before, b)
	b.WaitLog("the data is out of date")
}

// No peer's agent answers, and the image is from before any etcd was known to work on it.
func TestRolledBackVolumeIsCaughtByTheLeaderAlone(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"", "3.5.36"} {
		t.Run("etcd "+version, func(t *testing.T) {
			t.Parallel()
			// A new leader would know nothing of b.
			const config = "clusters: [{name: main, etcd: {flags: {" + noChanceElections + "}}}]"
			c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true, Etcd: version, Config: config})
			b := c.Others(c.Leader())[0]
			b.Stop()
			b.Shell(`cd "$ROOT$1"; rm etcdboot/etcd.json; sync -f .`, c.DataDir())
			b.PowerCut()
			old := b.Disk.Clone()
			for _, n := range c.Others(b) {
				n.Filter(fmt.Sprintf("tcp dport %d reject with tcp reset", c.AgentPort))
			}
			b.Start()
			c.WriteKeys(50)
			c.CheckKeys()

			b.ReplaceRootDisk()
			b.Attach(old, lab.Device)
			b.Start()

			expectHealed(t, c, before, b)
			b.WaitLog("the data is out of date")
		})
	}
}

// withStrangersDisk gives a, which is off, the volume of an unrelated cluster of one.
func withStrangersDisk(t *testing.T) (c *lab.Cluster, before lab.Membership, a *lab.Node) {
	t.Helper()
	stranger := lab.Up(t, lab.Options{Members: 1, Volumes: true})
	waitIdle(stranger, stranger.Node("a"))
	stranger.PowerCut()
	c, before = upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	a = c.Node("a")
	a.PowerCut()
	a.Attach(stranger.Node("a").Disk, lab.Device)
	return c, before, a
}

func expectRefusedUntilRecloned(t *testing.T, c *lab.Cluster, before lab.Membership, a *lab.Node) {
	t.Helper()
	expectStuck(t, a, "refuse", "unrelated cluster", "etcdboot reclone")
	if count := len(c.Members(c.Others(a)...)); count != 3 || quarantinedDatabases(t, c, a) != 0 {
		t.Fatalf("a refusal changed something: %d members", count)
	}
	for _, n := range c.Others(a) {
		waitIdle(c, n)
	}

	a.MustRun("reclone", "--yes")
	expectHealed(t, c, before, a)
	if count := quarantinedDatabases(t, c, a); count != 1 {
		t.Errorf("the quarantine holds %d databases, want the stranger's", count)
	}
}

func TestDiskOfAnUnrelatedClusterIsRefusedUntilRecloned(t *testing.T) {
	t.Parallel()
	c, before, a := withStrangersDisk(t)
	a.Start()
	expectRefusedUntilRecloned(t, c, before, a)
}

func TestUnrelatedClusterThatStartedUnseenIsRefusedOnceThePeersAnswer(t *testing.T) {
	t.Parallel()
	c, before, a := withStrangersDisk(t)
	c.Partition(a)
	a.Start()
	c.Eventually("the stranger votes", func() error {
		if log := a.Log(); !strings.Contains(log[strings.LastIndex(log, "LAB "):], "msg=voting") {
			return errors.New("it does not")
		}
		return nil
	})
	c.Heal()
	expectStuck(t, a, "refuse", "still serves")
	expectRefusedUntilRecloned(t, c, before, a)
}
