package datadir

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func install(t *testing.T, s BinaryCache, release, content string) record.Etcd {
	t.Helper()
	_, err := hostfs.WriteFile(s.Root.Path("/bin/etcd"), []byte(content), 0o755)
	must(t, err)
	return record.Etcd{Program: etcd.Program{Version: version(release), Binary: "/bin/etcd"}, Stamp: s.Stamp("/bin/etcd")}
}

func TestAKeptEtcdOutlivesItsOriginal(t *testing.T) {
	s := BinaryCache{hostfs.Root(t.TempDir()), "/data/etcdboot"}
	old := install(t, s, "3.5.36", "old")
	if _, err := s.Keep(old, 2); err == nil || !strings.Contains(err.Error(), "cannot spare") {
		t.Errorf("with no room: %v", err)
	}
	old, err := s.Keep(old, 3)
	must(t, err)
	if p, found := s.Look("/bin/etcd").Locate(old); !found || p.Binary != "/bin/etcd" {
		t.Errorf("while the original is in place, got %+v", p)
	}

	next := install(t, s, "3.6.17", "the next")
	p, found := s.Look("/bin/etcd").Locate(old)
	if data, _ := os.ReadFile(s.Root.Path(p.Binary)); !found || string(data) != "old" {
		t.Errorf("%s holds %q", p.Binary, data)
	}
	next, err = s.Keep(next, 100)
	must(t, err)
	s.Prune(next)
	if _, found := s.Look("/bin/etcd").Locate(old); found || !s.Look("/bin/etcd").Holds(next) {
		t.Error("the wrong copy was pruned")
	}
	if _, err := s.Keep(old, 100); err == nil {
		t.Error("another binary was kept as the old one")
	}
	must(t, os.Truncate(s.Root.Path(s.copyPath(next)), 3))
	if s.Look("/bin/etcd").Holds(next) {
		t.Error("a truncated copy counts")
	}
}

func TestTheSameBytesAreTheSameEtcdWhereverTheyLie(t *testing.T) {
	s := BinaryCache{hostfs.Root(t.TempDir()), "/data/etcdboot"}
	identify := func(content string) record.Etcd {
		e, err := s.Identify(install(t, s, "3.5.36", content))
		must(t, err)
		return e
	}
	first, rebuilt, again := identify("build"), identify("rebuild"), identify("build")
	again.Binary = "/opt/etcd"
	if !first.Same(again) || first.SameCode(rebuilt) {
		t.Errorf("got %+v, %+v and %+v", first, rebuilt, again)
	}
}

func TestTheBuiltInEtcdIsKeptAsACopyOfThisProgram(t *testing.T) {
	s := BinaryCache{hostfs.Root(t.TempDir()), "/data/etcdboot"}
	e, err := s.Keep(record.Etcd{Program: etcd.Program{Version: etcd.BuiltInVersion(), BuiltIn: true}}, 1<<30)
	must(t, errors.Join(err, s.Unshare(e)))
	if slices.Contains(s.Look().Linked, s.copyPath(e)) || !s.Look("/bin/etcd").Holds(e) {
		t.Error("the cache has no copy of its own")
	}
	// A later release finds it under the version that it no longer has.
	earlier := e
	earlier.Version.Minor--
	must(t, os.Rename(s.Root.Path(s.copyPath(e)), s.Root.Path(s.copyPath(earlier))))
	p, found := s.Look("/bin/etcd").Locate(earlier)
	want, err := os.ReadFile(thisProgram)
	if got, _ := os.ReadFile(s.Root.Path(p.Binary)); err != nil || !found || !p.BuiltIn || !bytes.Equal(got, want) {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestTheFirstRecordFormatIsReadAndAnUnknownOneIsNot(t *testing.T) {
	s := BinaryCache{hostfs.Root(t.TempDir()), "/"}
	const first = `{"format":1,"member":"1f","added later":true,"locked":true,
		"working":{"version":"3.5.36","binary":"/bin/etcd","flags":{"a":"b"},"stamp":{"size":3,"modified":4},"digest":"abc","copySize":3}}`
	must(t, os.WriteFile(s.recordPath(), []byte(first), 0o600))
	r, err := s.Read()
	if w := r.Working; err != nil || r.Member != 0x1f || !r.Locked || w.Flags["a"] != "b" || w.Stamp != (record.Stamp{Size: 3, Modified: 4}) || w.CopySize != 3 || s.copyPath(w) != "/bin/etcd-3.5.36-abc" {
		t.Errorf("got %+v, %v", r, err)
	}
	for _, bad := range []string{strings.Replace(first, ":1,", ":2,", 1), first[:40]} {
		must(t, os.WriteFile(s.recordPath(), []byte(bad), 0o600))
		if r, err := s.Read(); err == nil || r.Working.Exists() {
			t.Errorf("%s was read as %+v", bad, r)
		}
	}
}

func TestDataVersion(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "member", "snap", "db")
	expect := func(what, want string, wantErr error) {
		t.Helper()
		if got, err := DataVersion(dir); got != version(want) || !errors.Is(err, wantErr) {
			t.Errorf("%s: got %s, %v", what, got, err)
		}
	}
	put := func(bucket, key, value string) {
		db, err := bbolt.Open(file, 0o600, nil)
		must(t, err)
		expect("in use", "", decide.ErrInUse)
		must(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
			b, err := tx.CreateBucketIfNotExists([]byte(bucket))
			return errors.Join(err, b.Put([]byte(key), []byte(value)))
		}), db.Close()))
	}
	expect("no database", "", nil)
	must(t, os.MkdirAll(filepath.Dir(file), 0o700))
	put("cluster", "clusterVersion", "3.0.0")
	expect("not agreed yet", "", nil)
	put("cluster", "clusterVersion", "3.6.0")
	expect("agreed", "3.6", nil)
	put("meta", "storageVersion", "3.7.0")
	expect("half way down", "3.7", nil)

	data, err := os.ReadFile(file)
	must(t, err)
	for i := 2 * os.Getpagesize(); i < len(data); i++ {
		data[i] = 0xff
	}
	must(t, os.WriteFile(file, data, 0o600))
	expect("damaged", "", nil)
	must(t, os.WriteFile(file, nil, 0o600))
	expect("empty", "", nil)
	must(t, errors.Join(os.Remove(file), os.Symlink("db", file)))
	expect("not to be opened", "", syscall.ELOOP)
	must(t, errors.Join(os.Remove(file), os.Mkdir(file, 0o700)))
	if _, err := DataVersion(dir); err == nil {
		t.Error("a database that cannot be read passes for one without a version")
	}
}

func version(text string) etcd.Version {
	v, _ := etcd.ParseVersion(text)
	return v
}
