package backup

import (
	"path"
	"path/filepath"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider/providertest"
	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestTheReleasedStoreOpensWhole(t *testing.T) {
	ctx := t.Context()
	r, err := Open(providertest.All, "", hostfs.Root(released.Store(t)), "main", config.Backup{Store: "file:///"})
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range released.Files(t, "store/main/generation-*.json") {
		m, err := readJSON[marker](ctx, r.store, path.Join("main", f.Name))
		if err != nil {
			t.Fatal(err)
		}
		released.ExpectWhole(t, f, m)
	}
	if trace, err := r.Trace(ctx); err != nil || !trace.Found || newest(trace.Markers).Generation != 1 {
		t.Errorf("the trace is %+v, error %v; want generation 1", trace, err)
	}

	for _, f := range released.Files(t, "store/main/snapshots/*.json") {
		s, err := r.Find(ctx, f.Name[:len(f.Name)-len(".json")])
		if err != nil {
			t.Fatal(err)
		}
		released.ExpectWhole(t, f, metadata{Format: s.format, Snapshot: s, checksums: s.sums})
		if err := r.VerifyStored(ctx, s); err != nil {
			t.Error(err)
		}
		if s.Encrypted {
			continue
		}
		file := filepath.Join(t.TempDir(), "snapshot.db")
		if _, err := r.Fetch(ctx, s, file); err != nil {
			t.Fatal(err)
		}
		if plain, err := InspectFile(file); err != nil || plain.Revision != s.Revision {
			t.Errorf("%s has revision %d, error %v; want %d", s.Name, plain.Revision, err, s.Revision)
		}
	}
}
