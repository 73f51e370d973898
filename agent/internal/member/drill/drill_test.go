package drill

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/private"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const firstRevision = 1000

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// withEtcd runs an empty one, and changes it as a script says: "k=v" puts, "-k" deletes, and "!" compacts.
func withEtcd(t *testing.T, script string, use func(pb.KVClient)) {
	dir := t.TempDir()
	seed, file := datadir.Of("/", config.Cluster{DataDir: dir}), filepath.Join(dir, "source.db")
	must(t, datadir.WriteEmptyDatabase(file))
	must(t, seed.StageSeed(file, private.Slot, "test", firstRevision, datadir.KeyEdit{}))
	program := etcd.Program{Binary: need.Etcd(t, etcd.BuiltInVersion().String())}
	must(t, private.Run(t.Context(), "/", program, seed.StagedDataDir(), func(ctx context.Context, kv pb.KVClient) (err error) {
		for i, word := range strings.Fields(script) {
			if key, value, puts := strings.Cut(word, "="); puts {
				_, err = kv.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
			} else if word == "!" {
				_, err = kv.Compact(ctx, &pb.CompactionRequest{Revision: int64(firstRevision + i)})
			} else {
				_, err = kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(word[1:])})
			}
			if err != nil {
				return err
			}
		}
		use(kv)
		return nil
	}))
}

func TestComparingFindsEveryKindOfDifference(t *testing.T) {
	const revision = firstRevision + 4
	// Its last change is what the end of a lease does.
	withEtcd(t, "b=0 b=1 m=2 y=3 -m", func(restored pb.KVClient) {
		for live, want := range map[string]string{
			"b=0 b=1 m=2 y=3 b=later": "3 keys",
			"b=0 b=1 m=2 y=secret":    `the key "y" has another value`,
			"a=0 b=1 m=2 y=3":         `it lacks the key "a"`,
			"b=0 b=1 m=2 z=3":         `only it has the key "y"`,
			"b=0 b=1 m=2 n=3":         `it lacks the key "n"`,
			"b=0 b=1 y=3 y=3":         `only it has the key "m"`,
			"b=0 m=2 b=1 y=3":         `the key "b" has revisions 1001 and 1002, version 2 and lease 0, expected revisions 1001 and 1003, version 2 and lease 0`,
			"b=0 b=1 m=2":             "that has not come to revision 1004",
			"b=0 b=1 m=2 y=3 y=4 !":   "3 keys; that has compacted revision 1004",
		} {
			withEtcd(t, live, func(kv pb.KVClient) {
				for _, cuts := range [][][]byte{nil, {[]byte("b"), []byte("c"), []byte("m"), []byte("z")}} {
					c := comparison{restored: keys{restored, revision}, live: keys{kv, revision}}
					err, got := c.run(t.Context(), cuts), ""
					if got = c.difference; got == "" {
						got = strings.TrimSuffix(fmt.Sprint(c.count, " keys; ", c.givenUp), "; ")
					}
					if err != nil || got != want {
						t.Errorf("against %q, cut at %q: got %q, %v; want %q", live, cuts, got, err, want)
					}
				}
			})
		}
	})
}

func TestPagesAreSmallInWhateverOrderKeysWereWritten(t *testing.T) {
	const rows, size = 4000, 8 << 10
	file := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(file, 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	var all [][]byte
	must(t, db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucket(schema.Key.Name())
		for i := 0; i < rows && err == nil; i++ {
			all = append(all, fmt.Appendf(nil, "%d/%d", i%2, i))
			row, _ := proto.Marshal(&mvccpb.KeyValue{Key: all[i], Value: make([]byte, size)})
			err = bucket.Put(fmt.Appendf(nil, "%08d", i), row)
		}
		return err
	}))
	must(t, db.Close())
	cuts, err := cutKeys(t.Context(), file)
	must(t, err)
	pages := make([]int, len(cuts)+1)
	for _, key := range all {
		i, _ := slices.BinarySearchFunc(cuts, key, bytes.Compare)
		pages[i] += size
	}
	// By chance, a page is this large less than once in 10^10 runs.
	if slices.Max(pages) > 28*pageSize || len(pages) > rows/10 {
		t.Errorf("the pages have these sizes: %v", pages)
	}
}

func TestAvailableMemoryHeedsEveryLimitAbove(t *testing.T) {
	root := fstest.MapFS{}
	if _, known := availableMemory(root); known {
		t.Error("it is known without /proc")
	}
	for _, c := range []struct {
		file, content string
		want          int64
	}{
		{"proc/meminfo", "MemFree: 1 kB\nMemAvailable:    1000 kB\n", 1000 << 10},
		{"proc/self/cgroup", "0::/system.slice/etcdboot.service\n", 1000 << 10},
		{"sys/fs/cgroup/system.slice/etcdboot.service/memory.max", "max\n", 1000 << 10},
		{"sys/fs/cgroup/system.slice/memory.max", "9000\n", 9000},
		{"sys/fs/cgroup/system.slice/memory.stat", "anon_thp 5\nanon 2000\nfile 7000\n", 7000},
		{"sys/fs/cgroup/memory.max", "500\n", 500},
	} {
		root[c.file] = &fstest.MapFile{Data: []byte(c.content)}
		if got, known := availableMemory(root); got != c.want || !known {
			t.Errorf("with %s: got %d, want %d", c.file, got, c.want)
		}
	}
}
