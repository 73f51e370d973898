package backup

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"pgregory.net/rapid"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

func TestEveryEtcdGivesASnapshotThatEtcdutlRestores(t *testing.T) {
	t.Parallel()
	for version, series := range map[string]string{"3.4": "3.4", "3.5.36": "3.5", "3.6.17": "3.6", "3.7.4": "3.7"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			etcd, s, dir := startEtcd(t, version), newDirectorySite(t), t.TempDir()
			// Older versions drop the tombstones, so that the last key no longer tells the revision.
			deleted, err := etcd.Delete(t.Context(), "/k/4", clientv3.WithPrefix())
			must(t, err)
			_, err = etcd.Compact(t.Context(), deleted.Header.Revision, clientv3.WithCompactPhysical())
			must(t, err)

			fetched, streamed := filepath.Join(dir, "fetched"), filepath.Join(dir, "streamed")
			_, fetchErr := s.Fetch(t.Context(), s.save(etcd.maintenance, 0), fetched)
			must(t, fetchErr)
			must(t, Stream(t.Context(), etcd.maintenance, streamed))
			for _, file := range []string{fetched, streamed} {
				got, err := InspectFile(file)
				if err != nil || got.Revision != deleted.Header.Revision || got.Version.Series() != series {
					t.Errorf("InspectFile = %+v, %v; want revision %d", got, err, deleted.Header.Revision)
				}
			}
			if output, err := exec.Command(need.Program(t, "etcdutl"), "snapshot", "restore", fetched, "--data-dir", dir+"/data").CombinedOutput(); err != nil {
				t.Errorf("etcdutl: %v\n%s", err, output)
			}
		})
	}
}

func TestBadPlainFiles(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t, "3.7.4")
	plain, file := etcd.plain(t), filepath.Join(t.TempDir(), "db")
	if _, err := InspectFile(file); !errors.Is(err, os.ErrNotExist) || errors.Is(err, ErrDamaged) {
		t.Errorf("a missing file: %v", err)
	}
	for name, data := range map[string][]byte{"empty": nil, "text": []byte("hello"), "a copied db": plain[:len(plain)-32], "bad pages": withBadPages(plain)} {
		streamErr := Stream(t.Context(), etcd.sending(data, io.EOF), file+name)
		if _, err := os.Stat(file + name); !errors.Is(streamErr, ErrDamaged) || err == nil {
			t.Errorf("Stream of %s: %v; the file: %v", name, streamErr, err)
		}
		must(t, os.WriteFile(file, data, 0o600))
		if _, err := InspectFile(file); !errors.Is(err, ErrDamaged) {
			t.Errorf("InspectFile of %s: %v", name, err)
		}
	}

	s := newDirectorySite(t)
	s.hasRoom = func(string, int64) bool { return false }
	_, err := s.Save(t.Context(), etcd.sending(plain[:8192], io.EOF), Origin{}, "")
	wantError(t, err, "cut short")
	saved := s.save(etcd.maintenance, 0)
	if _, err := s.fetch(saved); err != nil || !saved.ChecksumOnly || saved.Revision != 51 {
		t.Errorf("with a full root disk: %+v, %v", saved, err)
	}
}

func TestMainsBackupsAreNeverTakenForThoseOfEvents(t *testing.T) {
	root, c := hostfs.Root(t.TempDir()), config.Backup{Store: "file:///main"}
	main := newSite(t, root, "main", c)
	main.wantListed(main.putEtcdManagerBackup("", main.clock, nil))
	newSite(t, root, "events", c).wantListed()
}

// history is one snapshot every step, newest first, ending on a Wednesday at 12:30.
func history(count int, step time.Duration) (all []Snapshot) {
	for i := range count {
		all = append(all, Snapshot{Taken: time.Date(2027, 1, 13, 12, 30, 0, 0, time.UTC).Add(-time.Duration(i) * step)})
	}
	return all
}

func TestRetentionTiers(t *testing.T) {
	var got string
	for _, s := range retain(history(3000, 15*time.Minute), config.Retention{Last: 2, Hourly: 3, Daily: 2, Weekly: 3}) {
		got += s.Taken.Format("Mon 2 15:04, ")
	}
	if want := "Wed 13 12:30, Wed 13 12:15, Wed 13 11:45, Wed 13 10:45, Tue 12 23:45, Sun 10 23:45, Sun 3 23:45, "; got != want {
		t.Errorf("kept %s\nwant %s", got, want)
	}
}

func TestPruningAfterEverySnapshotKeepsWhatPruningOnceWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		few := rapid.IntRange(0, 4)
		keep := config.Retention{Last: few.Draw(t, "last"), Hourly: few.Draw(t, "hourly"), Daily: few.Draw(t, "daily"), Weekly: few.Draw(t, "weekly")}
		all := history(rapid.IntRange(1, 200).Draw(t, "count"), time.Duration(rapid.IntRange(1, 3000).Draw(t, "minutes"))*time.Minute)
		var kept []Snapshot
		for i := len(all) - 1; i >= 0; i-- {
			kept = retain(append([]Snapshot{all[i]}, kept...), keep)
		}
		if once := retain(all, keep); len(kept) != len(once) || !kept[0].Taken.Equal(all[0].Taken) {
			t.Fatalf("kept %d, and %d when pruned once", len(kept), len(once))
		}
	})
}
