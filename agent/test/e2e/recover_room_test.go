package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const largeValues = 32

func putLargeValues(c *lab.Cluster) {
	for i := range largeValues {
		c.Try("a large write", func(ctx context.Context) error {
			_, err := c.Client().Put(ctx, fmt.Sprint(afterSnapshot, i), strings.Repeat("x", 1<<20))
			return err
		})
	}
}

func TestARecoveryFromASurvivorWaitsForRoomAndLosesNothing(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2, Volumes: true})
	a, b := c.Node("a"), c.Node("b")
	putLargeValues(c)
	a.Wipe()
	b.Stop()
	// The copies of a killed recovery take all that is left, which was too little anyway.
	fillVolume(b, filler, 170<<20)
	scratch := c.DataDir() + "/etcdboot/scratch"
	b.Shell(`mkdir -p "$ROOT$1"`, scratch)
	fillVolume(b, scratch+"/source.db", 8<<20)
	c.Start()

	b.WaitLog("recovering from this member's data needs")
	if strings.Contains(b.Log(), "recover --snapshot") {
		t.Error("for lack of room, the operator was pointed to a recovery that loses writes")
	}
	b.Shell(`rm "$ROOT$1"`, filler)
	expectRecovered(t, c, before)
}

func TestARecoveryFromASurvivorFitsInTheRoomThatItAsksFor(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2, Volumes: true})
	a, b := c.Node("a"), c.Node("b")
	putLargeValues(c)
	c.CheckKeys()
	a.Wipe()
	b.Stop()
	fillVolume(b, filler, 170<<20)
	c.Start()
	// Until the recovery is ordered etcd may run, and leave a preallocated WAL file.
	b.WaitLog("recovering from this member's data needs")

	// The data directory, its database once more, 72 MiB, and 2 MiB for the records.
	b.Shell(`cd "$ROOT$1"; need=$(($(du -sB1 member | cut -f1) + $(du -sB1 member/snap/db | cut -f1) + (74 << 20)))
		truncate -s "-$((need - $(stat -f -c '%a * %S' .)))" "$ROOT$2"`, c.DataDir(), filler)
	expectRecovered(t, c, before)
}

func TestAutoRecoveryNeverSettlesForAnOlderSnapshotThatFits(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true, Config: rareBackups})
	a := c.Node("a")
	saveToStore(t, a)
	putLargeValues(c)
	newest := saveToStore(t, a)

	a.Stop()
	a.Shell(`rm -r "$ROOT$1/member"`, c.DataDir())
	// So much is what a restore that was killed has staged.
	a.Shell(`mkdir "$ROOT$1"; fallocate -l 64M "$ROOT$1/db"`, c.DataDir()+"/etcdboot/staged")
	fillVolume(a, filler, 32<<20)
	c.Layer("recovery", autoRecovery)
	a.Start()
	a.WaitLog("restoring " + newest + " needs")

	a.Shell(`rm "$ROOT$1"`, filler)
	expectRecovered(t, c, before)
	if count, _ := readKeys(c, afterSnapshot); count != largeValues {
		t.Errorf("%d of the newest snapshot's %d keys are there", count, largeValues)
	}
}
