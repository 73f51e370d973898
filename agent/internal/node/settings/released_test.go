package settings

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestReleasedLastGoodConfigurationsOpenWhole(t *testing.T) {
	for _, f := range released.Files(t, "last-good-*.json") {
		root := hostfs.Root(t.TempDir())
		f.Put(t, root.Path("/var/lib/etcdboot/last-good.json"))
		released.ExpectWhole(t, f, stored(t, root))
	}
}
