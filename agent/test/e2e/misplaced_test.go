package e2e

import (
	"os"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestACopyOfALiveMembersFilesNeverRuns(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	a, b := c.Node("a"), c.Node("b")
	a.Reimage()
	if err := os.CopyFS(a.Path(c.DataDir(), "member"), os.DirFS(b.Path(c.DataDir(), "member"))); err != nil {
		t.Fatal(err)
	}
	a.Start()
	// If b has written since, the copy is out of date as well, and is replaced without a word from anyone.
	c.Eventually("a is refused or replaced", func() error {
		plans, err := a.Plans()
		if err == nil && plans[0].Action == "refuse" {
			a.Run("reclone", "--no-wait")
		}
		_, err = c.Healthy()
		return err
	})
	expectHealed(t, c, before, a)
	expectStartedOnlyAfter(t, a, "write the first WAL of learner")
}

func TestRecloneDoesNotTurnAWrongDiskIntoAnEmptyCluster(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	a.Stop()
	a.Shell(`sed -i 's/"cluster": "main"/"cluster": "events"/' "$ROOT$1/etcdboot/record.json"`, c.DataDir())
	a.Start()
	expectStuck(t, a, "refuse", "the disk holds cluster")
	expectExit(t, a.Run("reclone"), 1, "no cluster shows quorum")
	if quarantinedDatabases(t, c, a) != 0 || len(a.EtcdPIDs()) != 0 {
		t.Error("the data was set aside, or etcd was started")
	}
}

func TestDataFromBeforeARecoveryIsNotServedWhenPutBack(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	a.Stop()
	a.Shell(`mv "$ROOT$1" "$ROOT$1.old"`, c.DataDir())
	a.MustRun("recover", "--empty", "--yes")
	a.Shell(`mv "$ROOT$1" "$ROOT$1.new" && mv "$ROOT$1.old" "$ROOT$1"`, c.DataDir())
	a.Start()
	expectStuck(t, a, "wait", "has been replaced by one recovered from it")
	expectNoEtcd(t, c, a)

	a.MustRun("recover", "--yes")
	c.CheckKeys()
}
