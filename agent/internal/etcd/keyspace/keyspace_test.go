package keyspace

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// database is a file that etcd's own store has written.
func database(t testing.TB, write func(mvcc.KV)) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "db")
	b := backend.NewDefaultBackend(zap.NewNop(), path)
	lessor := lease.NewLessor(zap.NewNop(), b, nil, lease.LessorConfig{})
	store := mvcc.NewStore(zap.NewNop(), b, lessor, mvcc.StoreConfig{})
	write(store)
	lessor.Stop()
	if err := errors.Join(store.Close(), b.Close()); err != nil {
		t.Fatal(err)
	}
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func everything(string) bool { return true }

func TestTheKeysAreThoseThatEtcdServes(t *testing.T) {
	var want []*mvccpb.KeyValue
	var deleted int64
	f := database(t, func(kv mvcc.KV) {
		random := rand.New(rand.NewPCG(1, 2))
		for i := range 2000 {
			key := []byte(fmt.Sprint("/", random.IntN(200), strings.Repeat("\xff\x00", 3000*random.IntN(2))))
			if random.IntN(4) == 0 {
				kv.DeleteRange(key, nil)
			} else {
				kv.Put(key, bytes.Repeat([]byte{byte(i)}, random.IntN(3)*2500), lease.NoLease)
			}
		}
		_, deleted = kv.DeleteRange([]byte("/10"), []byte("/11"))
		kv.Put([]byte("/10"), nil, lease.NoLease)
		all, err := kv.Range(t.Context(), []byte{0}, []byte{}, mvcc.RangeOptions{})
		if err != nil {
			t.Fatal(err)
		}
		want = all.KVs
	})
	keys, err := Latest(t.Context(), f, everything)
	if err != nil || len(keys.Rows) != len(want) || len(want) < 200 || keys.LastDeletion != deleted {
		t.Fatalf("got %d keys and a deletion at %d, want %d and %d: %v", len(keys.Rows), keys.LastDeletion, len(want), deleted, err)
	}
	for i, row := range keys.Rows {
		if got, err := row.Load(); err != nil || !proto.Equal(got, want[i]) || row.Key != string(got.Key) || row.Revision != got.ModRevision {
			t.Fatalf("row %d, of %.20q, differs from %.20q: %v", i, row.Key, want[i].Key, err)
		}
	}
}

func TestTheHistoryOfAKey(t *testing.T) {
	f := database(t, func(kv mvcc.KV) {
		kv.Put([]byte("a"), nil, lease.NoLease)
		kv.Put([]byte("ab"), nil, lease.NoLease)
		kv.DeleteRange([]byte("a"), nil)
	})
	rows, err := History(t.Context(), f, "a")
	if err != nil || len(rows) != 2 || rows[0].Revision != 2 || rows[0].Deleted || rows[1].Revision != 4 || !rows[1].Deleted {
		t.Errorf("got %+v, %v", rows, err)
	}
}

func TestRowsHoldNoValuesInMemory(t *testing.T) {
	const count, size = 5000, 1500
	f := database(t, func(kv mvcc.KV) {
		for i := range count {
			kv.Put(fmt.Append(nil, i), make([]byte, size), lease.NoLease)
		}
	})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	keys, err := Latest(t.Context(), f, everything)
	if held := heap() - before; err != nil || len(keys.Rows) != count || held > count*size/4 {
		t.Errorf("%d rows hold %d bytes: %v", len(keys.Rows), held, err)
	}
	runtime.KeepAlive(keys)
}
