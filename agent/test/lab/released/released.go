// Package released holds files that a release really wrote, and checks that a reader loses nothing of them.
package released

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"
)

//go:embed testdata
var testdata embed.FS

const dir = "testdata/98545ec"

// File is one of the release's files.
type File struct {
	Name string
	Data []byte
}

// Files returns the files whose names match a pattern. There is at least one.
func Files(t testing.TB, pattern string) (files []File) {
	t.Helper()
	names, err := fs.Glob(testdata, path.Join(dir, pattern))
	if len(names) == 0 {
		t.Fatalf("no released file matches %s (%v)", pattern, err)
	}
	for _, name := range names {
		data, err := testdata.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, File{path.Base(name), data})
	}
	return files
}

// Store returns a directory with a copy of the release's backup store.
func Store(t testing.TB) string {
	t.Helper()
	target := t.TempDir()
	store, err := fs.Sub(testdata, path.Join(dir, "store"))
	if err == nil {
		err = os.CopyFS(target, store)
	}
	if err != nil {
		t.Fatal(err)
	}
	return target
}

// Keys returns the keys that the release put in etcd, with their values.
func Keys(t testing.TB) map[string]string {
	t.Helper()
	keys := map[string]string{}
	for _, f := range Files(t, "keys*.json") {
		if err := json.Unmarshal(f.Data, &keys); err != nil {
			t.Fatal(err)
		}
	}
	return keys
}

// Put writes the file at a path.
func (f File) Put(t testing.TB, path string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, f.Data, 0o600); err != nil {
		t.Fatal(err)
	}
}

// ExpectWhole checks that what was read from a JSON file, stored again, has each of the file's values under the same name.
// It may have more.
func ExpectWhole[T any](t testing.TB, f File, read T) {
	t.Helper()
	stored, err := json.Marshal(read)
	if err != nil {
		t.Fatal(err)
	}
	for _, loss := range lost("", f.Data, stored) {
		t.Errorf("%s: %s", f.Name, loss)
	}
}

// lost names the values of one JSON document that another lacks.
func lost(at string, was, now json.RawMessage) (losses []string) {
	var wasFields, nowFields map[string]json.RawMessage
	if json.Unmarshal(was, &wasFields) == nil && json.Unmarshal(now, &nowFields) == nil && wasFields != nil {
		for _, name := range slices.Sorted(maps.Keys(wasFields)) {
			losses = append(losses, lost(at+"."+name, wasFields[name], nowFields[name])...)
		}
		return losses
	}
	var wasItems, nowItems []json.RawMessage
	if json.Unmarshal(was, &wasItems) == nil && json.Unmarshal(now, &nowItems) == nil && len(wasItems) == len(nowItems) {
		for i := range wasItems {
			losses = append(losses, lost(fmt.Sprintf("%s[%d]", at, i), wasItems[i], nowItems[i])...)
		}
		return losses
	}
	if !bytes.Equal(was, now) {
		return []string{fmt.Sprintf("%s was %s, and is now %q", at, was, now)}
	}
	return nil
}
