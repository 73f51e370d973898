package e2e

import (
	"context"
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func plainSnapshot(t *testing.T, c *lab.Cluster) (file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "plain.db")
	c.Try("a plain snapshot", func(ctx context.Context) error {
		return backup.Stream(ctx, pb.NewMaintenanceClient(c.Client().ActiveConnection()), file)
	})
	return file
}

// garbleLastKey leaves a database whose pages are in order, and that etcd dies on.
func garbleLastKey(t *testing.T, file string) {
	t.Helper()
	db, err := bbolt.Open(file, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		keys := tx.Bucket([]byte("key"))
		last, _ := keys.Cursor().Last()
		return keys.Put(last, []byte{0xff, 0xff, 0xff})
	}))
	must(t, db.Close())
}

// The files are those that etcd-manager wrote as it founded a cluster, before etcd had agreed on a version.
func TestEtcdManagersFirstBackupIsRestored(t *testing.T) {
	t.Parallel()
	const name = "2026-12-30T02:26:01Z-000001"
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: rareBackups})
	must(t, os.CopyFS(filepath.Join(c.Shared, "backup", name), os.DirFS("testdata/etcd-manager-first-backup")))
	expectExit(t, c.Node("a").Run("recover", "--yes", "--snapshot", name), 0, name)
	if after := c.WaitHealthy(); after.ClusterID == before.ClusterID {
		t.Error("the old cluster still runs")
	}
	if count, _ := readKeys(c, lab.KeyPrefix); count != 0 {
		t.Errorf("%d keys from after the backup are there", count)
	}
}

func TestASnapshotThatWouldLockTheAgentOutIsRefusedBeforeAnythingStops(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: rareBackups})
	a := c.Node("a")
	open := saveToStore(t, a)
	enableAuthentication(c)
	// The snapshot is of any member, so each must have applied that.
	c.WaitHealthy()
	locked, pids := plainSnapshot(t, c), a.EtcdPIDs()
	expectExit(t, a.Run("recover", "--yes", "--timeout", "1m", "--snapshot", locked), 1, `no user "etcdboot"`)
	expectHealed(t, c, before)
	if now := a.EtcdPIDs(); len(now) != 1 || now[0] != pids[0] {
		t.Errorf("etcd was process %v, and is %v", pids, now)
	}

	expectExit(t, a.Run("recover", "--yes", "--snapshot", open), 0, "could not be saved")
	expectRecovered(t, c, before)
}

func TestAfterARestoreThatFailsTheClusterHasItsOldDataBack(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	a, file := c.Node("a"), plainSnapshot(t, c)
	sound := plainSnapshot(t, c)
	garbleLastKey(t, file)
	data, err := os.ReadFile(file)
	must(t, err)
	data = data[:len(data)/4096*4096]
	sum := sha256.Sum256(data)
	must(t, os.WriteFile(file, append(data, sum[:]...), 0o600))
	putAfterSnapshot(c)

	expectExit(t, a.Run("recover", "--yes", "--timeout", "1m", "--snapshot", file), 1, "go back to their data", "etcd does not serve")
	expectHealed(t, c, before)
	if count, _ := readKeys(c, afterSnapshot); count != 1 {
		t.Error("the latest key is gone")
	}
	a.MustRun("recover", "--yes", "--snapshot", sound)
	expectRecovered(t, c, before)
}

func TestARecoveryGoesOnToTheNextSurvivorWhenTheFirstIsRuined(t *testing.T) {
	t.Parallel()
	for name, ruin := range map[string]func(*testing.T, string){
		"bad pages": func(t *testing.T, file string) { must(t, os.WriteFile(file, make([]byte, 1<<16), 0o600)) },
		"a bad key": garbleLastKey,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
			a, b, sound := c.Node("a"), c.Node("b"), c.Node("c")
			c.CheckKeys()
			sound.Stop()
			// With this write the ruined member's WAL ends last.
			c.Try("a write", func(ctx context.Context) error {
				_, err := c.Client(a).Put(ctx, afterSnapshot, "x")
				return err
			})
			a.Stop()
			b.Wipe()
			ruin(t, a.Path(c.DataDir(), "member", "snap", "db"))
			c.Start()
			c.Eventually("the operator can recover", func() error {
				if result := sound.Run("recover"); !strings.Contains(result.Stdout, "the latest data on a, c") {
					return errors.New(result.String())
				}
				return nil
			})
			expectExit(t, sound.Run("recover", "--yes", "--timeout", "2m"), 0, "from the data on c")
			sound.WaitLog("a is passed over")
			expectRecovered(t, c, before)
		})
	}
}

func TestARestoreBringsBackNoLockAndNoOldTombstone(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 4, Config: rareBackups})
	a, returns, goes := c.Node("a"), c.Node("c"), c.Node("d")
	returns.MustRun("leave", "--yes")
	c.Try("a lock is held", func(ctx context.Context) error {
		_, err := c.Client(a).Put(ctx, "/etcdboot/adopt", "{}")
		return err
	})
	name := saveToStore(t, a)
	returns.MustRun("reclone")
	c.WaitHealthy()
	goes.MustRun("leave", "--yes")
	c.SetMembers(c.Others(goes)...)
	// While a record still lists d, a recovery misses it.
	for _, n := range c.Others() {
		waitIdle(c, n)
	}

	a.MustRun("recover", "--yes", "--snapshot", name)
	expectRecovered(t, c, before)
	all, _ := readKeys(c, "/etcdboot/")
	if tombstones, _ := readKeys(c, "/etcdboot/left/d"); all != 1 || tombstones != 1 {
		t.Errorf("the agent has %d keys and %d tombstones for d; want only that tombstone", all, tombstones)
	}
}

func TestASurvivorIsNotGivenUpBecauseEtcdExitsOnIt(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 2, Config: rareBackups})
	// Go ends like this when memory runs out, which a small database never causes.
	short := filepath.Join(c.Shared, "short-of-memory")
	installScript(c, "/opt/etcd", `case "$*" in *force-new-cluster*) [ -e `+short+` ] && echo 'fatal error: out of memory' >&2 && exit 2; esac; exec `+need.Etcd(t, "3.7.4")+` "$@"`)
	setCluster(c, "recovery: auto, etcd: {binary: /opt/etcd}")
	c.Start()
	before := c.WaitHealthy()
	a := c.Node("a")
	saveToStore(t, a)
	c.WriteKeys(20)
	c.CheckKeys()

	must(t, os.WriteFile(short, nil, 0o600))
	c.Node("b").Wipe()
	c.Start()
	a.WaitLog("out of memory")
	c.Consistently(2*quietPeriod, "the recovery waits for the survivor", func() error {
		if strings.Contains(a.Log(), "mark this disk's data as no longer to be used") {
			return errors.New("its data was given up")
		}
		return nil
	})
	must(t, os.Remove(short))
	expectRecovered(t, c, before)
}

// A restore first tries etcd on the staged data, which these runtimes do as another user or in another pod.
func TestARestoreUnderSystemd(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Systemd: true, Config: rareBackups})
	a := c.Node("a")
	name := saveToStore(t, a)
	putAfterSnapshot(c)
	a.MustRun("recover", "--yes", "--snapshot", name)
	expectRestored(t, c, before)
}

func TestARestoreUnderTheKubelet(t *testing.T) {
	t.Parallel()
	k, before := upUnderKubelets(t, lab.Options{Members: 1})
	file := plainSnapshot(t, k.c)
	putAfterSnapshot(k.c)
	command := k.c.Node("a").Begin("recover", "--yes", "--snapshot", file)
	k.c.Eventually("recover ends", func() error {
		if k.sync(); !command.Exited() {
			return errors.New("it still runs")
		}
		return nil
	})
	if code := command.Wait(); code != 0 {
		t.Fatalf("recover exited %d", code)
	}
	expectRestored(t, k.c, before)
}

func expectRestored(t *testing.T, c *lab.Cluster, before lab.Membership) {
	t.Helper()
	expectRecovered(t, c, before)
	if count, _ := readKeys(c, afterSnapshot); count != 0 {
		t.Error("a key from after the snapshot is still there")
	}
}
