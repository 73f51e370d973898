package adopt

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestTheReleasedJournalOpensWhole(t *testing.T) {
	root, f := hostfs.Root(t.TempDir()), released.Files(t, "adopt.json")[0]
	f.Put(t, root.Path("/var/lib/etcdboot/adopt.json"))
	j, err := readJournal(root)
	if err != nil {
		t.Fatal(err)
	}
	released.ExpectWhole(t, f, j)
}

func TestTheTurnIsTheReleasedKey(t *testing.T) {
	if keys := released.Keys(t); keys[client.AdoptionKey] == "" {
		t.Errorf("%s is none of %q", client.AdoptionKey, keys)
	}
}
