package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestMemberRemovedWhileItWasOffRejoinsAndKeepsItsOldData(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	b.PowerCut()
	removeBehindItsBack(c, b, before.IDs["b"])
	c.WriteKeys(5)
	b.WaitPlan("rejoin")

	b.Start()

	expectHealed(t, c, before, b)
	if count := quarantinedDatabases(t, c, b); count != 1 {
		t.Fatalf("the quarantine holds %d databases, want the old one", count)
	}
	if list := b.MustRun("quarantine", "list"); !regexp.MustCompile(`\d ?[KMG]i?B`).MatchString(list) {
		t.Errorf("the list shows no size:\n%s", list)
	}
	b.MustRun("quarantine", "purge", "--yes")
	if count := quarantinedDatabases(t, c, b); count != 0 {
		t.Errorf("%d databases outlived the purge", count)
	}
	c.CheckKeys()
}

func TestRemovedMemberKeepsItsDataInPlaceWhileItCannotSeeQuorum(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	b := c.Node("b")
	b.PowerCut()
	removeBehindItsBack(c, b, before.IDs["b"])
	c.Partition(b)
	b.Start()

	expectRunsAlone(c, b, before.IDs["b"])
	if quarantinedDatabases(t, c, b) != 0 {
		t.Fatal("b set its data aside on the strength of silence")
	}

	c.Heal()
	expectHealed(t, c, before, b)
}

func TestAgentStopsRejoiningWhenSomethingKeepsRemovingTheMember(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	for range 3 {
		removeBehindItsBack(c, b, membership.IDs["b"])
		membership = expectHealed(t, c, membership, b)
	}

	removeBehindItsBack(c, b, membership.IDs["b"])
	expectStuck(t, b, "refuse", "keeps removing it", "etcdboot reclone")
	b.PowerCut()
	b.Start()
	b.WaitPlan("refuse", "keeps removing it")
	c.Consistently(quietPeriod, "b stays out", func() error {
		if members := c.Members(c.Others(b)...); len(members) != 2 {
			return fmt.Errorf("the members are %v", members)
		}
		return nil
	})

	b.MustRun("reclone", "--yes")
	expectHealed(t, c, membership, b)
}

func TestRejoinWaitsUntilThereIsRoomBesideTheOldData(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	b := c.Node("b")
	removeBehindItsBack(c, b, before.IDs["b"])
	before = expectHealed(t, c, before, b)
	b.Stop()
	fillVolume(b, filler, 8<<20)
	removeBehindItsBack(c, b, before.IDs["b"])
	b.Start()

	expectStuck(t, b, "wait", "free", "quarantine purge")
	if members := c.Members(c.Others(b)...); len(members) != 2 {
		t.Errorf("a learner was added with no room for it: %v", members)
	}

	b.Shell(`rm "$ROOT$1"`, filler)
	expectHealed(t, c, before, b)
}

func TestRecloneCopiesTheLeaderAfreshUnderLoad(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	leader, load := c.Leader(), c.StartLoad()

	leader.MustRun("reclone", "--yes")

	expectHealed(t, c, before, leader)
	load.Stop()
	c.CheckKeys()
	if count := quarantinedDatabases(t, c, leader); count != 1 {
		t.Errorf("the quarantine holds %d databases, want the old one", count)
	}
}

func TestRecloneAndLeaveDoNotSpendQuorum(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	a, b := c.Node("a"), c.Node("b")
	b.PowerCut()
	c.WriteKeys(1, a)

	expectExit(t, a.Run("reclone", "--yes"), 1, "cannot reclone")
	expectExit(t, a.Run("leave", "--yes"), 1, "cannot leave")

	c.WriteKeys(1, a)
	b.Start()
	expectHealed(t, c, before)
}
