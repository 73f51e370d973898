package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestAStoreOnTheDataVolumeNeverTakesEtcdsRoom(t *testing.T) {
	t.Parallel()
	const (
		store = lab.MountPoint + "/backup"
		// On this volume etcd is left a little under 500 MiB.
		reserve, crowded = 490 << 20, 540 << 20
	)
	c, before := upWithKeys(t, lab.Options{Members: 1, Volumes: true})
	a := c.Node("a")
	a.WaitLog("keeping this etcd")
	free := func() int64 {
		var space unix.Statfs_t
		if err := unix.Statfs(a.Path(lab.MountPoint), &space); err != nil {
			t.Fatal(err)
		}
		return int64(space.Bavail) * space.Bsize
	}
	noise := make([]byte, 1<<20)
	for i := range 8 {
		_, _ = rand.Read(noise)
		c.Try("a large value is written", func(ctx context.Context) error {
			_, err := c.Client().Put(ctx, fmt.Sprint("/noise/", i), string(noise))
			return err
		})
	}
	a.Shell(`fallocate --length "$1" "$ROOT$2/ballast"`, fmt.Sprint(free()-crowded), lab.MountPoint)
	keep := func(last int) {
		c.Layer("20-backup", fmt.Sprintf("clusters: [{name: main, backup: {store: 'file://%s', every: 1s, keep: {last: %d, hourly: 0, daily: 0, weekly: 0}}}]", store, last))
	}
	etcd := a.EtcdPIDs()

	keep(1000)
	c.Eventually("status says why snapshots have stopped", func() error {
		if left := free(); left < reserve {
			t.Fatalf("the snapshots have left etcd %d MiB", left>>20)
		}
		if status := a.Run("status"); !strings.Contains(strings.Join(strings.Fields(status.Stdout), " "), "shares a filesystem with etcd's data") {
			return fmt.Errorf("it says: %s", status)
		}
		return nil
	})
	saved := snapshotEntries(t, a)
	expectExit(t, a.Run("snapshot", "save"), 1, "no room", "must stay free", "backup.store")
	c.Eventually("the snapshot that did not fit has left no file", func() error {
		if files, err := os.ReadDir(a.Path(store, "main/snapshots")); len(saved) < 2 || len(files) != 2*len(saved) {
			return fmt.Errorf("%d snapshots are listed, and the store holds %v, %w", len(saved), files, err)
		}
		return nil
	})
	a.MustRun("snapshot", "verify")

	t.Log("keeping fewer makes room for new ones")
	keep(1)
	c.Eventually("a new snapshot has taken the place of the old ones", func() error {
		if now := snapshotEntries(t, a); len(now) != 1 || slices.Contains(saved, now[0]) {
			return fmt.Errorf("the store holds %v", now)
		}
		return nil
	})

	t.Log("a bundle takes no room either")
	a.Shell(`fallocate --length 100M "$ROOT$1/more-ballast"`, lab.MountPoint)
	expectExit(t, a.Run("bundle", "--upload"), 1, "no room")
	expectHealed(t, c, before)
	if now := a.EtcdPIDs(); !slices.Equal(now, etcd) {
		t.Errorf("etcd was process %v, and is %v", etcd, now)
	}
}
