package datadir

import (
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestASnapshotWithoutAnEntry(t *testing.T) {
	const own = "https://a:2379"
	announcement := entry(1, 12)
	announcement.Data = []byte("name: a, " + own)
	for name, c := range map[string]struct {
		before   []*raftpb.Entry
		snapshot bool
		after    []*raftpb.Entry
		want     bool
	}{
		"nothing has come":      {},
		"only a snapshot":       {snapshot: true, want: true},
		"other entries follow":  {snapshot: true, after: []*raftpb.Entry{entry(1, 11)}, want: true},
		"the entry follows":     {snapshot: true, after: []*raftpb.Entry{entry(1, 11), announcement}},
		"the log came unpacked": {before: []*raftpb.Entry{entry(1, 1)}, snapshot: true},
	} {
		t.Run(name, func(t *testing.T) {
			d := Of(hostfs.Root(t.TempDir()), config.Cluster{Name: "main", DataDir: "/data"})
			must(t, d.Stage(self, nil))
			must(t, d.Activate())
			w, err := wal.Open(zap.NewNop(), filepath.Join(d.member(), "wal"), &walpb.Snapshot{})
			must(t, err)
			defer func() { must(t, w.Close()) }()
			_, _, _, err = w.ReadAll()
			must(t, err)
			state := &raftpb.HardState{Term: new(uint64(1))}
			must(t, w.Save(state, c.before))
			if c.snapshot {
				must(t, w.SaveSnapshot(&walpb.Snapshot{Index: new(uint64(10)), Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: []uint64{2}}}))
			}
			must(t, w.Save(state, c.after))
			if got := d.SnapshotWithout(own); got != c.want {
				t.Errorf("got %t, want %t", got, c.want)
			}
		})
	}
}
