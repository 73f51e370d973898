package record

import (
	"path/filepath"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestReleasedRecordsOpenWhole(t *testing.T) {
	openWhole[Volume](t, "record-*.json")
	openWhole[Machine](t, "machine.json")
	openWhole[Request](t, "request-*.json")
}

func openWhole[T Stored](t *testing.T, pattern string) {
	for _, f := range released.Files(t, pattern) {
		path := filepath.Join(t.TempDir(), f.Name)
		f.Put(t, path)
		doc, found, err := Read[T](path)
		if err != nil || !found {
			t.Fatalf("%s: found %t, error %v", f.Name, found, err)
		}
		released.ExpectWhole(t, f, doc)
	}
}
