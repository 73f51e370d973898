package datadir

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
)

func TestOnlyTheSnapshotThatTheLogStartsFromIsInstalled(t *testing.T) {
	for name, c := range map[string]struct {
		snapshots []uint64
		commit    uint64
		running   bool
		want      string
	}{
		"its rename was undone":    {snapshots: []uint64{0x10}, commit: 0x10, want: "received"},
		"raft never took it":       {commit: 3, want: "old"},
		"it was never committed":   {snapshots: []uint64{0x10}, commit: 3, want: "old"},
		"a later one has followed": {snapshots: []uint64{0x10, 0x20}, commit: 0x20, want: "old"},
		"etcd is about to":         {snapshots: []uint64{0x10}, commit: 0x10, running: true, want: "old"},
	} {
		t.Run(name, func(t *testing.T) {
			d := founded(t)
			w, err := wal.Open(zap.NewNop(), filepath.Join(d.member(), "wal"), &walpb.Snapshot{})
			must(t, err)
			_, _, _, err = w.ReadAll()
			must(t, err)
			for _, index := range c.snapshots {
				must(t, w.SaveSnapshot(&walpb.Snapshot{Index: &index, Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: []uint64{1}}}))
			}
			must(t, w.Save(&raftpb.HardState{Term: new(uint64(2)), Commit: &c.commit}, nil))
			must(t, w.Close())
			database := filepath.Join(d.member(), "snap", "db")
			must(t, os.Mkdir(filepath.Dir(database), 0o700))
			must(t, os.WriteFile(database, []byte("old"), 0o600))
			must(t, os.WriteFile(filepath.Join(filepath.Dir(database), "0000000000000010.snap.db"), []byte("received"), 0o600))
			if c.running {
				lock := flock.New(database)
				must(t, lock.Lock())
				defer func() { must(t, lock.Close()) }()
			}

			installed, err := d.InstallReceived()

			must(t, err)
			if got, _ := os.ReadFile(database); string(got) != c.want || installed != (c.want == "received") {
				t.Errorf("the database is the %s one (installed: %t), want the %s", got, installed, c.want)
			}
		})
	}
}

func TestAnUnreadableDirectoryIsNotOneWithoutSnapshots(t *testing.T) {
	d := founded(t)
	_, err := d.InstallReceived()
	must(t, err)
	must(t, os.WriteFile(filepath.Join(d.member(), "snap"), nil, 0o600))
	if _, err := d.InstallReceived(); err == nil {
		t.Error("the error was swallowed")
	}
}
