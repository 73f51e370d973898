package datadir

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestASeedHasTheEditAndLosesNoPage(t *testing.T) {
	d := withDatabase(t)
	// Free pages, and then a checksum, as in a snapshot.
	must(t, update(d.database(), func(tx *bbolt.Tx) error {
		return tx.Bucket(schema.Meta.Name()).Put([]byte("large"), make([]byte, 1<<20))
	}, func(tx *bbolt.Tx) error { return tx.Bucket(schema.Meta.Name()).Delete([]byte("large")) }))
	data, err := os.ReadFile(d.database())
	must(t, err)
	must(t, os.WriteFile(d.database(), append(data, bytes.Repeat([]byte{0xa5}, 32)...), 0o600))

	must(t, d.StageSeed(d.database(), record.Slot{Name: "a", PeerURL: "https://127.0.0.1:1"}, "token", 5000, KeyEdit{
		Drop: func(key []byte) bool { return !bytes.HasSuffix(key, []byte("98")) },
		Put:  []*mvccpb.KeyValue{{Key: []byte("/new")}},
	}))
	db, err := bbolt.Open(filepath.Join(d.staged(), "member", "snap", "db"), 0o600, &bbolt.Options{ReadOnly: true})
	must(t, err)
	defer func() { must(t, db.Close()) }()
	var keys []string
	must(t, db.View(func(tx *bbolt.Tx) error {
		// This finds pages that are neither used nor free.
		for err := range tx.Check() {
			t.Error(err)
		}
		return tx.Bucket(schema.Key.Name()).ForEach(func(_, value []byte) error {
			var kv mvccpb.KeyValue
			err := proto.Unmarshal(value, &kv)
			keys = append(keys, string(kv.Key))
			return err
		})
	}))
	// The key with no name is etcdutl's, which sets the revision.
	if want := []string{"/key/098", "/key/198", "/key/298", "/new", ""}; !slices.Equal(keys, want) {
		t.Errorf("the seed holds %q, want %q", keys, want)
	}
}

func TestALongTornLogIsCommittedInLittleMemory(t *testing.T) {
	const last = 200
	d := founded(t)
	w, err := wal.Open(zap.NewNop(), filepath.Join(d.member(), "wal"), &walpb.Snapshot{})
	must(t, err)
	_, _, _, err = w.ReadAll()
	must(t, err)
	state, large := &raftpb.HardState{Term: new(uint64(9)), Vote: new(uint64(2)), Commit: new(uint64(3))}, []byte(strings.Repeat("x", 1<<20))
	for index := uint64(4); index <= last+1; index++ {
		must(t, w.Save(state, []*raftpb.Entry{{Term: state.Term, Index: new(index), Data: large}}))
	}
	must(t, w.Close())
	files, err := filesEndingIn(filepath.Join(d.member(), "wal"), ".wal")
	must(t, err)
	tail, err := os.ReadFile(files[len(files)-1])
	must(t, err)
	must(t, os.Truncate(files[len(files)-1], int64(bytes.LastIndex(tail, large[:64]))))

	runtime.GC()
	var peak uint64
	done := make(chan error)
	go func() { done <- d.CopyCommitted("/copy") }()
	for running := true; running; {
		select {
		case err := <-done:
			must(t, err)
			running = false
		default:
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			peak = max(peak, stats.HeapAlloc)
		}
	}
	if peak > last<<20/2 {
		t.Errorf("a log of %d MiB took %d MiB", last, peak>>20)
	}
	copied, err := wal.Verify(zap.NewNop(), d.root.Path("/copy/member/wal"), &walpb.Snapshot{})
	must(t, err)
	if state.Commit = new(uint64(last)); !proto.Equal(copied, state) {
		t.Errorf("the copy has %v, want %v", copied, state)
	}
}
