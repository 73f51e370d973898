package hostfs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

func TestPathsStayUnderTheRoot(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("/mnt/disk", filepath.Join(dir, "data")); err != nil {
		t.Fatal(err)
	}
	for hostPath, want := range map[string]string{"/data/etcd": "mnt/disk/etcd", "/../../etc": "etc", "/data": "mnt/disk", "/": "", "/no/such/file": "no/such/file"} {
		if got := Root(dir).Path(hostPath); got != filepath.Join(dir, want) {
			t.Errorf("%s is opened as %s", hostPath, got)
		}
	}
}

func TestAPathThatCannotBeResolvedLeadsNowhere(t *testing.T) {
	// Under the root the link leads to itself. To the kernel it leads out of the root.
	root, outside := t.TempDir(), t.TempDir()
	link := filepath.Join(root, outside)
	if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o755), os.Symlink(outside, link)); err != nil {
		t.Fatal(err)
	}
	file := Root(root).Path(outside, "record.json")
	for _, path := range []string{file, filepath.Join(filepath.Dir(file), "other")} {
		if _, err := os.Stat(path); err == nil || errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), "symbolic links") {
			t.Errorf("looking at %q gives %v", path, err)
		}
		if _, err := WriteFile(path, []byte("data"), 0o600); err == nil {
			t.Errorf("%q was written", path)
		}
	}
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("outside the root lies %v", entries)
	}
}

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	file := filepath.Join(t.TempDir(), "manifests", "etcd.yaml")
	for _, wantChanged := range []bool{true, false} {
		if changed, err := WriteFile(file, []byte("old"), 0o600); err != nil || changed != wantChanged {
			t.Fatalf("changed is %v, want %v: %v", changed, wantChanged, err)
		}
	}
	abandoned := filepath.Join(filepath.Dir(file), ".etcd.yaml.tmp123")
	if err := errors.Join(os.WriteFile(abandoned, nil, 0o600), os.Chtimes(abandoned, time.Time{}, time.Now().Add(-time.Hour))); err != nil {
		t.Fatal(err)
	}
	cut := errors.New("cut short")
	if err := WriteFrom(file, io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(cut)), 0o600); !errors.Is(err, cut) {
		t.Fatalf("got %v", err)
	}
	data, _ := os.ReadFile(file)
	if left, _ := os.ReadDir(filepath.Dir(file)); string(data) != "old" || len(left) != 1 {
		t.Errorf("the file holds %q, and the directory %v", data, left)
	}
}
