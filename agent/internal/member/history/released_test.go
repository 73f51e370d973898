package history

import (
	"bytes"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab/released"
)

func TestTheReleasedHistoryOpensWhole(t *testing.T) {
	dir, f := t.TempDir(), released.Files(t, "history.jsonl")[0]
	f.Put(t, filepath.Join(dir, f.Name))
	entries, _, err := Read(dir)
	lines := slices.Collect(bytes.Lines(f.Data))
	if err != nil || len(entries) != len(lines) {
		t.Fatalf("read %d of %d entries, error %v", len(entries), len(lines), err)
	}
	for i, line := range lines {
		released.ExpectWhole(t, released.File{Name: f.Name, Data: line}, entries[i])
	}
}
