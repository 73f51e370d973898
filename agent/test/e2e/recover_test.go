package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const (
	rareBackups   = "clusters: [{name: main, backup: {store: 'file:///shared/backup', every: 24h}}]\n"
	snapshotsOnly = "clusters: [{name: main, backup: {store: 'file:///shared/backup', every: 24h, stream: off}}]\n"
	autoRecovery  = "clusters: [{name: main, recovery: auto}]\n"
	// afterSnapshot is a key that tests write outside lab.KeyPrefix, to see it go.
	afterSnapshot = "/after-the-snapshot"
)

// expectRecovered waits for a healthy cluster with a new ID, and every remembered key.
func expectRecovered(t *testing.T, c *lab.Cluster, before lab.Membership) lab.Membership {
	t.Helper()
	var after lab.Membership
	c.Eventually("a new cluster is healthy", func() (err error) {
		if after, err = c.Healthy(); err == nil && after.ClusterID == before.ClusterID {
			err = errors.New("the old cluster still runs")
		}
		return err
	})
	c.CheckKeys()
	return after
}

// expectStartedOnlyAfter checks that the node's latest agent logged the text before it first started etcd.
func expectStartedOnlyAfter(t *testing.T, n *lab.Node, text string) {
	t.Helper()
	log := n.Log()
	log = log[strings.LastIndex(log, "LAB "):]
	if before, _, started := strings.Cut(log, `"start etcd"`); !started || !strings.Contains(before, text) {
		t.Errorf("%s did not log %q and then start etcd:\n%s", n.Name, text, log)
	}
}

// readKeys returns how many keys have the prefix, and the revision.
func readKeys(c *lab.Cluster, prefix string, nodes ...*lab.Node) (count, revision int64) {
	c.Try("a read", func(ctx context.Context) error {
		response, err := c.Client(nodes...).Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil {
			count, revision = response.Count, response.Header.Revision
		}
		return err
	})
	return count, revision
}

func putAfterSnapshot(c *lab.Cluster) (revision int64) {
	c.Try("a write", func(ctx context.Context) error {
		response, err := c.Client().Put(ctx, afterSnapshot, "x")
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

// saveToStore takes a snapshot, and returns the name of the best one.
func saveToStore(t *testing.T, n *lab.Node) string {
	t.Helper()
	n.MustRun("snapshot", "save")
	var list struct{ Snapshots []struct{ Name string } }
	if out := n.MustRun("snapshot", "list", "--json"); json.Unmarshal([]byte(out), &list) != nil || len(list.Snapshots) == 0 {
		t.Fatalf("no snapshot is listed in %s", out)
	}
	return list.Snapshots[0].Name
}

func TestTheSurvivorOfTwoRecoversByItselfWithEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.5.36", "3.6.17", ""} {
		t.Run("etcd"+version, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 2, Etcd: version, Loopback: true})
			_, oldRevision := readKeys(c, lab.KeyPrefix)
			load := c.StartLoad()
			c.Eventually("the load writes", func() error {
				if load.Acknowledged() < 50 {
					return errors.New("too few writes")
				}
				return nil
			})
			c.PowerCut()
			load.Stop()
			c.Node("a").Wipe()
			c.Start()
			expectRecovered(t, c, before)
			if _, revision := readKeys(c, lab.KeyPrefix); revision <= oldRevision+int64(c.Written()) {
				t.Errorf("the revision went from %d to %d", oldRevision, revision)
			}
			if quarantinedDatabases(t, c, c.Node("b")) != 1 {
				t.Error("the survivor's old data was not kept")
			}
		})
	}
}

func TestAMinorityRecoversOnlyOnTheOperatorsWord(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	c.CheckKeys()
	a, b, survivor := c.Node("a"), c.Node("b"), c.Node("c")
	expectExit(t, a.Run("recover", "--yes"), 1, "has quorum")
	a.Wipe()
	b.Reimage()
	a.Start()
	a.WaitLog("no cluster has quorum, but there was one")
	c.Eventually("a reports its disk", func() error {
		message, err := agentSays(c, a)
		if err == nil && message.Report == nil {
			err = errors.New("it has not stored its record yet")
		}
		return err
	})

	expectExit(t, survivor.Run("recover", "--yes"), 1, "b is silent", "--lost b")
	expectExit(t, a.Run("recover", "--yes", "--lost", "b,c"), 1, "c is not lost")
	b.Start()
	expectStuck(t, survivor, "wait", "quorum is gone for good", "etcdboot recover")
	expectExit(t, a.Run("recover"), 1, "the latest data on c", "not confirmed")
	expectNoEtcd(t, c, a, b)

	a.MustRun("recover", "--yes")
	expectRecovered(t, c, before)
}

func TestOldMembersThatReturnNeverServeTheOldCluster(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	c.CheckKeys()
	survivor := c.Node("a")
	for _, n := range c.Others(survivor) {
		n.PowerCut()
	}
	survivor.MustRun("recover", "--yes", "--lost", "b,c")
	c.WriteKeys(5, survivor)

	// Together they would be a quorum of the old cluster.
	c.Start()
	expectRecovered(t, c, before)
	for _, n := range c.Others(survivor) {
		expectStartedOnlyAfter(t, n, "set the old data aside")
	}
}

func TestASplitBrainIsReportedAndNothingIsWiped(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	c.CheckKeys()
	a := c.Node("a")
	c.Partition(a)
	a.MustRun("recover", "--yes", "--lost", "b,c")
	readKeys(c, lab.KeyPrefix, c.Others(a)...)
	c.Heal()

	for _, n := range c.Others(a) {
		expectStuck(t, n, "refuse", "split brain", "reclone")
		c.Eventually("the old cluster stops", func() error {
			if len(n.EtcdPIDs()) > 0 {
				return errors.New(n.Name + " still runs etcd")
			}
			return nil
		})
	}
	for _, n := range c.Others(a) {
		if quarantinedDatabases(t, c, n) != 0 {
			t.Errorf("%s set its data aside", n.Name)
		}
		n.MustRun("reclone")
	}
	expectRecovered(t, c, before)
}

func TestAutoRecoveryUsesTheNewestGoodSnapshotAndNeverRepeatsARevision(t *testing.T) {
	t.Parallel()
	t.Run("without the stream", func(t *testing.T) { recoverPastADamagedSnapshot(t, false) })
	t.Run("with the stream", func(t *testing.T) { recoverPastADamagedSnapshot(t, true) })
}

// recoverPastADamagedSnapshot writes a key that only the damaged snapshot and the stream hold.
func recoverPastADamagedSnapshot(t *testing.T, streamed bool) {
	t.Parallel()
	config, want := snapshotsOnly, int64(0)
	if streamed {
		config, want = quickStream, 1
	}
	c, membership := upWithKeys(t, lab.Options{Members: 3, Config: config})
	a := c.Node("a")
	saveToStore(t, a)
	seen := putAfterSnapshot(c)
	if streamed {
		waitShipped(c, a)
	}
	newest := saveToStore(t, a)
	files, err := filepath.Glob(filepath.Join(c.Shared, "backup", "main", "snapshots", newest+".db*"))
	if err != nil || len(files) != 1 {
		t.Fatalf("the snapshot's files are %v: %v", files, err)
	}
	data, err := os.ReadFile(files[0])
	if err != nil {
		t.Fatal(err)
	}
	data[len(data)/2] ^= 0xff
	if err := os.WriteFile(files[0], data, 0o600); err != nil {
		t.Fatal(err)
	}

	loseEverything := func() {
		c.PowerCut()
		for _, n := range c.Nodes {
			n.Reimage()
		}
		c.Start()
	}
	loseEverything()
	expectStuck(t, a, "wait", "etcdboot recover")
	expectNoEtcd(t, c, c.Nodes...)

	c.Layer("recovery", autoRecovery)
	membership = expectRecovered(t, c, membership)
	a.WaitLog("skipping a damaged snapshot")
	count, revision := readKeys(c, afterSnapshot)
	if count != want || revision <= seen {
		t.Fatalf("%d later keys at revision %d; want %d, above %d", count, revision, want, seen)
	}

	seen = putAfterSnapshot(c)
	loseEverything()
	expectRecovered(t, c, membership)
	if _, revision := readKeys(c, afterSnapshot); revision <= seen {
		t.Fatalf("the second recovery went back from revision %d to %d", seen, revision)
	}
}

func TestAHealthyClusterGoesBackOnPurposeAndWatchersStartOver(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: rareBackups, Etcd: "3.5.36"})
	b := c.Node("b")
	name := saveToStore(t, b)
	watchedFrom := putAfterSnapshot(c)

	expectExit(t, b.Run("recover", "--yes", "--snapshot", "no-such"), 1, "no-such")
	expectExit(t, b.Run("recover", "--yes", "--snapshot", name), 0, name, "ago", "every write since")
	expectRecovered(t, c, before)
	if count, _ := readKeys(c, afterSnapshot); count != 0 {
		t.Error("a key from after the snapshot is still there")
	}
	c.Try("the watch is cancelled as compacted", func(ctx context.Context) error {
		response := <-c.Client().Watch(ctx, lab.KeyPrefix, clientv3.WithPrefix(), clientv3.WithRev(watchedFrom))
		if !errors.Is(response.Err(), rpctypes.ErrCompacted) {
			return fmt.Errorf("the watch got %d events and the error %v", len(response.Events), response.Err())
		}
		return nil
	})
	if out := b.MustRun("snapshot", "list", "--json"); !strings.Contains(out, "before recovery") {
		t.Errorf("the state before the recovery was not saved:\n%s", out)
	}
}

func TestRecoveryFromAPlainFileAndFromNothing(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	file := filepath.Join(t.TempDir(), "plain.db")
	c.Try("a plain snapshot", func(ctx context.Context) error {
		return backup.Stream(ctx, pb.NewMaintenanceClient(c.Client().ActiveConnection()), file)
	})
	putAfterSnapshot(c)

	whole, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file+".cut", whole[:len(whole)-600], 0o600); err != nil {
		t.Fatal(err)
	}
	expectExit(t, a.Run("recover", "--yes", "--snapshot", file+".cut"), 1, "damaged")
	expectHealed(t, c, membership)

	// With no agent running, the command stands in for it.
	a.Stop()
	a.MustRun("recover", "--yes", "--snapshot", file)
	a.Start()
	expectRecovered(t, c, membership)
	count, restored := readKeys(c, afterSnapshot)
	if count != 0 {
		t.Error("a key from after the snapshot is still there")
	}

	expectExit(t, a.Run("recover", "--yes", "--empty"), 0, "every key")
	if count, revision := readKeys(c, lab.KeyPrefix); count != 0 || revision <= restored {
		t.Errorf("the empty cluster has %d keys at revision %d, after %d", count, revision, restored)
	}
	if got := quarantinedDatabases(t, c, a); got != 2 {
		t.Errorf("the quarantine holds %d databases, want both earlier ones", got)
	}
}

func TestRecoveryConvergesAfterACrashAtEveryEffect(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 2, Loopback: true})
	survivor, lost := c.Node("a"), c.Node("b")
	forEachCrashPoint(t, func(effect int) bool {
		waitIdle(c, survivor)
		c.PowerCut()
		lost.Wipe()
		fired := startAndCrash(t, c, effect, keepPower, c.Nodes...)
		membership = expectRecovered(t, c, membership)
		for _, n := range c.Nodes {
			n.MustRun("quarantine", "purge", "--yes")
		}
		c.WriteKeys(1)
		return fired
	})
}
