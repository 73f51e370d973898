package e2e

import (
	"errors"
	"fmt"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// The files are arranged as a power cut leaves them just after etcd has taken a snapshot from the leader.
func TestAnOldDatabaseThatClaimsASnapshotsIndexIsNeverServed(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	lengthenLog(c, b)
	b.Wipe()
	b.Start()
	before = expectHealed(t, c, before, b)
	b.Stop()

	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), b.Path(c.DataDir(), "member/wal"))
	if err != nil || len(snapshots) < 2 {
		t.Fatalf("the member got no snapshot: %v, %v", snapshots, err)
	}
	database := b.Path(c.DataDir(), "member/snap/db")
	received := b.Path(c.DataDir(), fmt.Sprintf("member/snap/%016x.snap.db", snapshots[len(snapshots)-1].GetIndex()))
	if err := hostfs.CopyFile(database, received, 0o600); err != nil {
		t.Fatal(err)
	}
	db, err := bbolt.Open(database, 0o600, nil)
	if err == nil {
		err = errors.Join(db.Update(func(tx *bbolt.Tx) error { return tx.DeleteBucket(schema.Key.Name()) }), db.Close())
	}
	if err != nil {
		t.Fatal(err)
	}

	b.Start()
	expectHealed(t, c, before)
	b.WaitLog("finished installing the leader's snapshot")
}
