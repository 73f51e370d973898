package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestWithNoStoreARecoveryFindsTheSnapshotsOnTheVolumes(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	a, b := c.Node("a"), c.Node("b")
	waitStatus(c, a, 0, "nothing is off the machine")
	c.Eventually("a member saves one by itself", func() error {
		if !slices.ContainsFunc(c.Nodes, func(n *lab.Node) bool { return strings.Contains(n.Log(), "saved a snapshot on the data volume") }) {
			return errors.New("none has")
		}
		return nil
	})
	c.WriteKeys(5)
	var name string
	for range 5 {
		name = strings.TrimSpace(b.MustRun("snapshot", "save"))
	}
	if kept, err := os.ReadDir(b.Path(c.DataDir(), "etcdboot/backup/main/snapshots")); len(kept) != 2*4 {
		t.Errorf("b keeps %v, %v; want four snapshots", kept, err)
	}

	c.PowerCut()
	for _, n := range c.Nodes {
		must(t, os.RemoveAll(n.Path(c.DataDir(), "member")))
	}
	c.Start()
	// Only this wait shows that every agent answers, and the snapshots are on b.
	a.WaitPlan("wait", "quorum is gone for good", "etcdboot recover")
	expectExit(t, a.Run("snapshot", "list"), 0, name, "nothing is off the machine")
	expectExit(t, a.Run("recover", "--yes"), 0, "from snapshot "+name)
	expectRecovered(t, c, before)
}

func TestARecoveryFindsTheBestInDirectoriesThatAreNotShared(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Config: `clusters: [{name: main, recovery: auto, etcd: {flags: {` + noChanceElections + `}},
  backup: {store: "file:///backup", every: 24h, stream: 200ms}}]`})
	// The member that proposes a recovery has the older data.
	for _, name := range []string{"a", "c"} {
		id := before.IDs[name]
		c.Try("the lead moves to "+name, func(ctx context.Context) error {
			_, err := c.Client(c.Leader()).MoveLeader(ctx, id)
			return err
		})
		c.Node(name).WaitLog("saved a snapshot")
		c.WriteKeys(10)
		waitShipped(c, c.Node("b"))
	}
	_, revision := readKeys(c, "/")
	wipeAll(c)
	expectRecovered(t, c, before)
	c.Node("a").WaitLog(fmt.Sprint("with its changes up to revision ", revision))
}
