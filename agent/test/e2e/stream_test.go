package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const quickStream = "clusters: [{name: main, backup: {store: 'file:///shared/backup', every: 24h, stream: 200ms}}]\n"

type window struct{ FirstRevision, LastRevision int64 }

// latestWindow is that of the latest generation, as `snapshot list` shows it.
func latestWindow(n *lab.Node) (window, error) {
	var list struct{ Restorable []struct{ Windows []window } }
	result := n.Run("snapshot", "list", "--json")
	if json.Unmarshal([]byte(result.Stdout), &list) != nil || len(list.Restorable) == 0 || len(list.Restorable[0].Windows) == 0 {
		return window{}, fmt.Errorf("nothing can be restored: %s", result)
	}
	return list.Restorable[0].Windows[0], nil
}

// waitShipped returns the cluster's revision, once the store can restore it.
func waitShipped(c *lab.Cluster, n *lab.Node) int64 { return waitShippedSince(c, n, decide.Latest) }

// waitShippedSince also waits for every revision from the first on. A snapshot may be ahead of the stream.
func waitShippedSince(c *lab.Cluster, n *lab.Node, first int64) int64 {
	_, revision := readKeys(c, "/")
	c.Eventually(fmt.Sprint("the store can restore revision ", revision), func() error {
		w, err := latestWindow(n)
		if err == nil && (w.FirstRevision > first || w.LastRevision < revision) {
			err = fmt.Errorf("its window is %+v", w)
		}
		return err
	})
	return revision
}

// storedSegments are the paths of the shared store's segments, oldest first.
func storedSegments(t *testing.T, c *lab.Cluster) []string {
	t.Helper()
	all, err := filepath.Glob(filepath.Join(c.Shared, "backup/main/changes/*/*/[0-9]*"))
	must(t, err)
	return all
}

func wipeAll(c *lab.Cluster) {
	c.PowerCut()
	for _, n := range c.Nodes {
		n.Wipe()
	}
	c.Start()
}

func TestAClusterThatLosesEveryDiskComesBackWithItsChanges(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: rareBackups})
	c.Layer("30-auto", autoRecovery)
	a, client := c.Node("a"), c.Client()
	waitShipped(c, a)
	var lease *clientv3.LeaseGrantResponse
	c.Try("a key with a lease", func(ctx context.Context) (err error) {
		if lease, err = client.Grant(ctx, 3000); err == nil {
			_, err = client.Put(ctx, "/leased", "x", clientv3.WithLease(lease.ID))
		}
		return err
	})
	// The next leader goes on where this one stops.
	leader := c.Leader()
	leader.PowerCut()
	c.WriteKeys(30, c.Others(leader)...)
	leader.Start()
	c.WaitHealthy()
	revision := waitShipped(c, a)
	waitStatus(c, a, 0, fmt.Sprintf("to %d (", revision), "can be restored", "Stream: up to date")
	if all := snapshotEntries(t, a); len(all) != 1 || all[0].Revision >= revision {
		t.Fatalf("the keys should be in the changes alone, and the store holds %+v", all)
	}

	wipeAll(c)
	expectRecovered(t, c, before)
	c.Try("the lease is back", func(ctx context.Context) error {
		got, err := c.Client().TimeToLive(ctx, lease.ID, clientv3.WithAttachedKeys())
		if err == nil && (got.GrantedTTL != 3000 || len(got.Keys) != 1) {
			t.Errorf("the lease is %+v", got)
		}
		return err
	})
}

func TestARecoveryGoesBackToAMomentAndCanBeUndone(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: quickStream})
	a := c.Node("a")
	waitShipped(c, a)
	c.WriteKeys(5)
	wanted, moment := waitShipped(c, a), time.Now().Format(time.RFC3339Nano)
	mistake := putAfterSnapshot(c)
	waitShipped(c, a)

	pids := a.EtcdPIDs()
	expectExit(t, a.Run("recover", "--at", moment, "--dry-run", "--yes"), 0, fmt.Sprintf("up to revision %d;", wanted), "nothing was changed")
	expectExit(t, a.Run("recover", "--at", "100h", "--yes"), 1, "the earliest that it can is revision")
	expectExit(t, a.Run("recover", "--at", fmt.Sprint(mistake+1000), "--yes"), 1, fmt.Sprint("the latest that it can is revision ", mistake))
	expectExit(t, a.Run("recover", "--at", "yesterday"), 2, "is not a revision")
	if now := a.EtcdPIDs(); len(now) != 1 || now[0] != pids[0] {
		t.Fatalf("etcd was process %v, and is %v", pids, now)
	}

	a.MustRun("recover", "--at", moment, "--yes")
	recovered := expectRecovered(t, c, before)
	if count, revision := readKeys(c, afterSnapshot); count != 0 || revision <= mistake {
		t.Fatalf("at revision %d there are %d later keys", revision, count)
	}
	a.MustRun("recover", "--at", fmt.Sprint(mistake), "--yes")
	expectRecovered(t, c, recovered)
	if count, _ := readKeys(c, afterSnapshot); count != 1 {
		t.Error("the later key has not come back")
	}
}

func TestARecoveryPassesOverNoMissingOrDamagedChanges(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(string) error{
		"missing": os.Remove,
		"damaged": func(file string) error { return os.Truncate(file, 10) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 1, Config: quickStream})
			c.Layer("30-auto", autoRecovery)
			a := c.Node("a")
			waitShipped(c, a)
			c.WriteKeys(3)
			good := waitShipped(c, a)
			for range 2 {
				putAfterSnapshot(c)
				waitShipped(c, a)
			}
			// An agent that finds the gap would close it with a snapshot.
			c.PowerCut()
			all := storedSegments(t, c)
			must(t, harm(all[len(all)-2]))
			expectExit(t, a.Run("snapshot", "verify"), 1, fmt.Sprint("the changes of revision ", good+1))

			wipeAll(c)
			gap := fmt.Sprintf("the changes of revision %d are missing or damaged", good+1)
			a.WaitLog(gap)
			expectNoEtcd(t, c, a)
			expectExit(t, a.Run("recover", "--at", fmt.Sprint(good+2), "--yes"), 1, fmt.Sprint("the changes of revision ", good+1))
			expectExit(t, a.Run("recover", "--yes"), 0, "Warning:  in the backup store, "+gap, fmt.Sprintf("up to revision %d;", good))
			expectRecovered(t, c, before)
			if count, _ := readKeys(c, afterSnapshot); count != 0 {
				t.Error("a change from beyond the gap was replayed")
			}
		})
	}
}

func TestACompactionThatOvertakesTheStreamBringsAFreshSnapshot(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Config: quickStream})
	a, store := c.Node("a"), filepath.Join(c.Shared, "backup")
	first := waitShipped(c, a)
	must(t, os.Rename(store, store+".away"))
	c.WriteKeys(5)
	waitStatus(c, a, 0, "changes do not reach the backup store", "is missing")
	c.Try("a compaction", func(ctx context.Context) error {
		_, err := c.Client().Compact(ctx, putAfterSnapshot(c))
		return err
	})
	must(t, os.Rename(store+".away", store))
	waitShipped(c, a)
	c.WriteKeys(5)
	waitShipped(c, a)
	expectExit(t, a.Run("recover", "--at", fmt.Sprint(first+2), "--dry-run"), 1, "it lacks the changes between")
	if all := snapshotEntries(t, a); len(all) != 2 {
		t.Errorf("the store holds %+v", all)
	}
	wipeAll(c)
	a.WaitPlan("wait", "etcdboot recover")
	a.MustRun("recover", "--yes")
	expectRecovered(t, c, before)
}

func TestAGenerationWithoutItsSnapshotIsNotPassedOverInSilence(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Config: quickStream})
	c.Layer("30-auto", autoRecovery)
	a := c.Node("a")
	a.MustRun("recover", "--at", fmt.Sprint(waitShipped(c, a)), "--yes")
	expectRecovered(t, c, before)
	waitShipped(c, a)
	putAfterSnapshot(c)
	waitShipped(c, a)
	only := snapshotEntries(t, a)[0].Name
	c.PowerCut()
	must(t, os.Remove(filepath.Join(c.Shared, "backup/main/snapshots", only+".json")))
	const gap = "every snapshot of generation 1 is missing or damaged"
	expectExit(t, a.Run("snapshot", "verify"), 1, gap)
	wipeAll(c)
	a.WaitPlan("wait", gap)
	expectNoEtcd(t, c, a)
}

func TestAMomentIsReachedPastADamagedSnapshotAndNeverAnsweredWithAnOlderOne(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Config: quickStream})
	a := c.Node("a")
	waitShipped(c, a)
	c.WriteKeys(1)
	waitShipped(c, a)
	latest := filepath.Join(c.Shared, "backup/main/snapshots", saveToStore(t, a)+".db.zst")
	revision := fmt.Sprint(putAfterSnapshot(c))
	waitShipped(c, a)
	data, err := os.ReadFile(latest)
	must(t, err)
	data[len(data)/2] ^= 1
	must(t, os.WriteFile(latest, data, 0o600))
	expectExit(t, a.Run("snapshot", "get", afterSnapshot), 0, "passed over snapshot", afterSnapshot)
	expectExit(t, a.Run("recover", "--at", revision, "--dry-run"), 0, "passed over snapshot", "up to revision "+revision)

	c.Layer("30-off", "clusters: [{name: main, backup: {stream: off}}]\n")
	// status also leaves the stream out if the agent is slow to answer.
	waitAgent(c, a, "the stream has ended", func(s decide.Status) bool { return s.Stream.Current.IsZero() })
	if result := a.Run("status"); strings.Contains(result.Stdout, "Stream:") {
		t.Errorf("status still shows the stream: %s", result)
	}
	c.WriteKeys(1)
	expectExit(t, a.Run("snapshot", "get", "--at", "1ms", afterSnapshot), 1, "the cluster has changed since")
}

func filesUnder(t *testing.T, dir string) map[string]time.Time {
	t.Helper()
	all := map[string]time.Time{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			all[path] = info.ModTime()
		}
		return err
	}))
	return all
}

func TestARecoveryFromAnotherStoreNeverWritesToIt(t *testing.T) {
	t.Parallel()
	production, _ := upWithKeys(t, lab.Options{Members: 1, Config: quickStream})
	waitShipped(production, production.Node("a"))
	wanted := putAfterSnapshot(production)
	production.WriteKeys(3)
	waitShipped(production, production.Node("a"))

	c := lab.Up(t, lab.Options{Members: 1, Config: quickStream})
	a, other := c.Node("a"), filepath.Join(c.Shared, "production")
	must(t, os.CopyFS(other, os.DirFS(filepath.Join(production.Shared, "backup"))))
	before, files := c.WaitHealthy(), filesUnder(t, other)
	expectExit(t, a.Run("recover", "--from", "ftp://x", "--yes"), 2, "--from")
	expectExit(t, a.Run("recover", "--from", "file:///shared/nothing", "--yes"), 1, "holds no snapshot of a cluster named main")
	expectExit(t, a.Run("recover", "--from", "file:///shared/production", "--at", fmt.Sprint(wanted), "--yes"), 0, "in file:///shared/production")
	if after := c.WaitHealthy(); after.ClusterID == before.ClusterID {
		t.Fatal("the old cluster still runs")
	}
	if later, _ := readKeys(c, afterSnapshot); later != 1 {
		t.Error("the change is not there")
	} else if count, _ := readKeys(c, lab.KeyPrefix); count != 20 {
		t.Errorf("there are %d keys, want the 20 of that revision", count)
	}
	c.WriteKeys(1)
	waitShipped(c, a)
	if now := filesUnder(t, other); !maps.Equal(now, files) {
		t.Errorf("the other store was %v, and is %v", files, now)
	}
}

// The live cluster compacted these changes away. Replayed, they are more than its quota.
func TestAReplayThatOutgrowsTheQuotaEndsInAClusterThatTakesWrites(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Config: quickStream})
	c.Layer("30-auto", autoRecovery)
	a := c.Node("a")
	waitShipped(c, a)
	for range 48 {
		c.Try("a large write", func(ctx context.Context) error {
			_, err := c.Client().Put(ctx, "/large", strings.Repeat("x", 512<<10))
			return err
		})
	}
	waitShipped(c, a)
	c.PowerCut()
	c.Layer("40-quota", "clusters: [{name: main, etcd: {flags: {quota-backend-bytes: 16777216}}}]\n")
	wipeAll(c)
	expectRecovered(t, c, before)
	c.WriteKeys(5)
	waitStatus(c, a, 0, "main: healthy")
}
