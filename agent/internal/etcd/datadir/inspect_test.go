package datadir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	testPageSize = 4096
	testKeys     = 300

	headerSize, branchPage = 16, 1
)

var native = binary.NativeEndian

// withDatabase returns a member whose WAL has a snapshot at index 10, and whose database has applied that.
// The database has branch pages, values longer than a page, and a bucket that lies inside another's page.
func withDatabase(t *testing.T) Dir {
	d := Of(hostfs.Root(t.TempDir()), config.Cluster{Name: "main", DataDir: "/data"})
	must(t, os.MkdirAll(filepath.Dir(d.database()), 0o700))
	w, err := wal.Create(zap.NewNop(), filepath.Join(d.member(), "wal"), nil)
	must(t, err)
	must(t, w.SaveSnapshot(&walpb.Snapshot{Index: new(uint64(10)), Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: []uint64{1}}}))
	must(t, w.Save(&raftpb.HardState{Term: new(uint64(1)), Commit: new(uint64(10))}, nil))
	must(t, w.Close())

	db, err := bbolt.Open(d.database(), 0o600, &bbolt.Options{NoFreelistSync: true, NoSync: true, PageSize: testPageSize})
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte("meta"))
		must(t, err)
		must(t, meta.Put([]byte("consistent_index"), binary.BigEndian.AppendUint64(nil, 10)))
		keys, err := tx.CreateBucket([]byte("key"))
		must(t, err)
		for i := range uint64(testKeys) {
			value, err := proto.Marshal(&mvccpb.KeyValue{Key: fmt.Appendf(nil, "/key/%03d", i), Value: make([]byte, 1+i%100/99*9000)})
			must(t, err)
			must(t, keys.Put(append(binary.BigEndian.AppendUint64(nil, i+2), "_\x00\x00\x00\x00\x00\x00\x00\x00"...), value))
		}
		return nil
	}))
	must(t, db.Close())
	return d
}

func TestInspectingADatabase(t *testing.T) {
	edit := func(change func(data []byte) []byte) func(*testing.T, Dir) {
		return func(t *testing.T, d Dir) {
			data, err := os.ReadFile(d.database())
			must(t, err)
			must(t, os.WriteFile(d.database(), change(data), 0o600))
		}
	}
	inBranch := func(change func(page []byte)) func(*testing.T, Dir) {
		return edit(func(data []byte) []byte {
			for page := data[2*testPageSize:]; len(page) > 0; page = page[testPageSize:] {
				if native.Uint16(page[8:]) == branchPage {
					change(page)
				}
			}
			return data
		})
	}
	gone := func(t *testing.T, d Dir) { must(t, os.Remove(d.database())) }
	for name, c := range map[string]struct {
		harm  func(*testing.T, Dir)
		minor int
		want  string
	}{
		"sound":                 {func(*testing.T, Dir) {}, 7, "sound"},
		"the older meta page":   {edit(func(data []byte) []byte { clear(data[testPageSize:][:testPageSize]); return data }), 7, "sound"},
		"both meta pages":       {edit(func(data []byte) []byte { clear(data[:2*testPageSize]); return data }), 7, "meta pages"},
		"cut short":             {edit(func(data []byte) []byte { return data[:5*testPageSize] }), 7, "before its last page"},
		"zeroed pages":          {edit(func(data []byte) []byte { clear(data[2*testPageSize:]); return data }), 7, "bad header"},
		"a page inside itself":  {inBranch(func(page []byte) { copy(page[headerSize+8:], page[:8]) }), 7, "used twice"},
		"a branch's key":        {inBranch(func(page []byte) { page[headerSize+native.Uint32(page[headerSize:])] = 1 }), 7, "out of order"},
		"an entry":              {edit(func(data []byte) []byte { data[bytes.Index(data, []byte("/key/007"))-1] = 0x7f; return data }), 7, "does not parse"},
		"a negative revision":   {edit(func(data []byte) []byte { data[bytes.Index(data, []byte("\x00\x09_\x00"))+3] = 0x80; return data }), 7, "does not parse"},
		"emptied":               {edit(func([]byte) []byte { return nil }), 7, "ends at index 0"},
		"deleted":               {gone, 7, "ends at index 0"},
		"no raft snapshot file": {func(*testing.T, Dir) {}, 6, "raft snapshot"},
		"the leader's has come": {func(t *testing.T, d Dir) {
			must(t, os.Rename(d.database(), filepath.Join(d.member(), "snap", "000000000000000a.snap.db")))
		}, 7, "sound"},
		"unreadable": {func(t *testing.T, d Dir) { gone(t, d); must(t, os.Mkdir(d.database(), 0o700)) }, 7, "unknown"},
		"open": {func(t *testing.T, d Dir) {
			db, err := bbolt.Open(d.database(), 0o600, nil)
			must(t, err)
			t.Cleanup(func() { _ = db.Close() })
		}, 7, "in use"},
	} {
		t.Run(name, func(t *testing.T) {
			d := withDatabase(t)
			c.harm(t, d)
			got, inUse, err := d.InspectDatabase(etcd.Version{Major: 3, Minor: c.minor})
			switch {
			case inUse:
				got = "in use"
			case err != nil:
				got = "unknown"
			case got == "":
				got = "sound"
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got %q (%v), want %q", got, err, c.want)
			}
		})
	}
}

func TestAnyByteOfADatabaseMayBeWrong(t *testing.T) {
	path, random := withDatabase(t).database(), rand.New(rand.NewPCG(1, 1))
	sound, err := os.ReadFile(path)
	must(t, err)
	entries := 0
	must(t, walkDatabase(path, func(string, []byte, boltfile.Span) error { entries++; return nil }))
	if want := testKeys + 1 + 2; entries != want {
		t.Fatalf("%d entries and buckets were visited, want %d", entries, want)
	}
	for range 300 {
		data := bytes.Clone(sound)
		at := random.IntN(len(data)/testPageSize)*testPageSize + random.IntN(128)
		data[at] ^= byte(1 + random.IntN(255))
		must(t, os.WriteFile(path, data, 0o600))
		err := walkDatabase(path, func(_ string, _ []byte, value boltfile.Span) error { _, err := value.Bytes(); return err })
		if _, damaged := errors.AsType[boltfile.Damage](err); err != nil && !damaged {
			t.Fatalf("with byte %d wrong, it passes for unreadable: %v", at, err)
		}
	}
}
