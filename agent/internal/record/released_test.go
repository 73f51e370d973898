package record

import (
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
		doc, err := Decode[T](f.Data, Format)
		if err != nil {
			t.Fatalf("%s: %v", f.Name, err)
		}
		released.ExpectWhole(t, f, doc)
	}
}
