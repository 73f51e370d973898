package datadir

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestReleasedRecordsOpenWhole(t *testing.T) {
	for _, f := range released.Files(t, "etcd-*.json") {
		cache := BinaryCache{Root: hostfs.Root(t.TempDir()), Dir: "/data/etcdboot"}
		f.Put(t, cache.Root.Path("/data/etcdboot/etcd.json"))
		r, err := cache.Read()
		if err != nil {
			t.Fatal(err)
		}
		released.ExpectWhole(t, f, r)
	}
}
