package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestFirstMemberWipedWhileItsPeersRunIsReplacedUnderLoad(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	a, load := c.Node("a"), c.StartLoad()

	a.Wipe()
	a.Start()

	expectHealed(t, c, before, a)
	load.Stop()
	c.CheckKeys()
	a.WaitLog("replace")
}

func TestFirstMemberWipedWhileItsPeersAreUnreachableWaits(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	a := c.Node("a")
	a.Reimage()
	c.Partition(a)
	a.Start()

	expectStuck(t, a, "wait", "b is silent", "c is silent")
	expectNoEtcd(t, c, a)

	c.Heal()
	expectHealed(t, c, before, a)
}

func TestTwoLostDisksWhileTheThirdMemberIsOffStartNothing(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*lab.Node){"volumes": (*lab.Node).Wipe, "whole machines": (*lab.Node).Reimage} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 3})
			a, b, third := c.Node("a"), c.Node("b"), c.Node("c")
			c.CheckKeys()
			c.PowerCut()
			lose(a)
			lose(b)
			a.Start()
			b.Start()
			expectStuck(t, a, "wait")
			expectStuck(t, b, "wait")
			expectNoEtcd(t, c, a, b)

			// One copy of three may lack acknowledged writes, so only an operator may go on from it.
			third.Start()
			expectRunsAlone(c, third, before.IDs["c"])
			expectStuck(t, a, "wait", "etcdboot recover")
			expectNoEtcd(t, c, a, b)
			expectExit(t, third.Run("status"), 1)
		})
	}
}

func TestLoneMemberThatLostItsDiskDoesNotStartEmpty(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	a.Wipe()
	a.Start()
	expectStuck(t, a, "wait", "recover --empty")
	expectNoEtcd(t, c, a)
}

func TestDataDirectoryThatCannotBeTrustedIsSetAsideAndReplaced(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"WAL deleted":          `rm member/wal/*`,
		"WAL overwritten":      `for f in member/wal/*.wal; do head -c 300 /dev/zero | tr '\0' x | dd of=$f bs=1 seek=600 conv=notrunc; done`,
		"database overwritten": `head -c 16384 /dev/zero | tr '\0' x | dd of=member/snap/db conv=notrunc`,
		"pages overwritten":    `head -c 65536 /dev/zero | tr '\0' x | dd of=member/snap/db bs=4096 seek=2 conv=notrunc`,
		"database cut short":   `truncate -s 8192 member/snap/db`,
		"restored from a copy": `cp -a member copy; rm -r member; mv copy member`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
			c.CheckKeys()
			b := c.Node("b")
			b.PowerCut()
			b.Shell(`cd "$ROOT$1"; `+damage, c.DataDir())
			b.Start()

			expectHealed(t, c, before, b)
			if count := quarantinedDatabases(t, c, b); count != 1 {
				t.Errorf("the quarantine holds %d databases, want the old one", count)
			}
		})
	}
}

func TestAMemberWhoseWALSeemsOutOfDateDoesNotStartUntilThatIsKnown(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	b.Stop()
	b.Shell(`cd "$ROOT$1"; cp member/wal/*.wal old-wal; cp member/snap/db old-db`, c.DataDir())
	b.Start()
	c.WaitHealthy()
	c.WriteKeys(20)
	c.CheckKeys(b)
	c.Eventually("a peer has seen how far b is", func() error {
		message, err := agentSays(c, c.Node("a"))
		if mark, index := message.Acknowledged[record.ID(before.IDs["b"])], b.Status().RaftIndex; err == nil && mark < index {
			err = fmt.Errorf("it knows of %d, not %d", mark, index)
		}
		return err
	})
	b.Stop()
	// The first of the WAL's files cannot be read, and the last shows that writes are missing.
	b.Shell(`cd "$ROOT$1"; cat old-wal >"$(echo member/wal/*.wal)"; cat old-db >member/snap/db; mkdir member/wal/0.wal`, c.DataDir())
	b.Start()
	b.WaitLog("cannot be read to make sure")
	expectNoEtcd(t, c, b)

	b.Shell(`rmdir "$ROOT$1/member/wal/0.wal"`, c.DataDir())
	expectHealed(t, c, before, b)
}

func TestDataDirectoryEmptiedUnderARunningAgentIsReplaced(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	// rm fails on a directory into which the agent writes meanwhile.
	b.Shell(`mkdir "$ROOT/gone"; mv "$ROOT$1"/* "$ROOT/gone"; rm -r "$ROOT/gone"`, c.DataDir())
	expectHealed(t, c, before, b)
}

func TestDataWithNoRecordIsAdoptedAsTheSameMember(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	c.PowerCut()
	for _, n := range c.Nodes {
		n.Shell(`rm -r "$ROOT$1/etcdboot" "$ROOT/var/lib/etcdboot"`, c.DataDir())
	}
	c.Start()
	expectHealed(t, c, before)
}

func TestSecondMachineWithALiveMembersNameIsRefusedUntilThatOneIsDead(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: shortGrace})
	a, b, original := c.Node("a"), c.Node("b"), c.Node("c")
	twin := c.AddNode("c")
	twin.WriteFile(lab.ConfigFile, c.Configuration(a, b, twin))
	twin.Start()

	expectStuck(t, twin, "refuse", "is alive at "+original.PeerURL())
	expectNoEtcd(t, c, twin)
	expectHealed(t, c, before)

	original.PowerCut()
	c.SetMembers(a, b, twin)
	expectHealed(t, c, before, twin)
}

func TestClonesOfAnImageThatWasBootedOnceAreForeign(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	builder := c.AddNode("a")
	builder.WriteFile(lab.ConfigFile, c.Configuration(builder))
	builder.Start()
	baked := c.WaitHealthy(builder)
	builder.Stop()
	builder.PowerCut()

	clones := c.Others()
	for _, n := range clones {
		c.Shell(`cp -a "$1/var" "$2/"`, builder.Root, n.Root)
	}
	c.Start()
	for _, n := range clones {
		expectStuck(t, n, "refuse", "image")
	}
	expectNoEtcd(t, c, clones...)

	for _, n := range clones {
		n.MustRun("reclone", "--yes", "--no-wait")
	}
	if c.WaitHealthy().ClusterID == baked.ClusterID {
		t.Error("the clones run the cluster that was baked into the image")
	}
}

func TestEtcdThatDiesIsRestartedAsTheSameMember(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	for range 5 {
		b.SignalEtcd(syscall.SIGKILL)
		c.WriteKeys(1, b)
	}
	expectHealed(t, c, before)
}

func TestEtcdThatCannotStartIsRetriedWithBackoffAndNotReplaced(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	b := c.Node("b")
	b.Stop()
	squatter := b.Listen(b.Address + ":2380")
	b.Start()
	b.WaitLog("address already in use")

	seen := map[int]bool{}
	c.Consistently(3*quietPeriod, "etcd is not started in a hot loop", func() error {
		for _, pid := range b.EtcdPIDs() {
			seen[pid] = true
		}
		return nil
	})
	if len(seen) > 12 {
		t.Errorf("etcd was started %d times in %s", len(seen), 3*quietPeriod)
	}

	_ = squatter.Close()
	expectHealed(t, c, before)
	if list := b.MustRun("quarantine", "list"); quarantinedDatabases(t, c, b) != 0 || strings.Contains(list, "iB") {
		t.Errorf("a port in use cost the member its data:\n%s", list)
	}
}
