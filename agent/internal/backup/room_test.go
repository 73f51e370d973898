package backup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestASnapshotThatStopsFittingHalfWayLeavesNothing(t *testing.T) {
	t.Parallel()
	m, s := startEtcd(t, "3.7.4"), newDirectorySite(t)
	noise := make([]byte, 1<<20)
	for i := range 6 {
		_, _ = rand.Read(noise)
		_, err := m.Put(t.Context(), fmt.Sprint("/noise/", i), string(noise))
		must(t, err)
	}
	// A sparse file stands for a database that grows until the disk has no room for a second copy.
	s.guard.Clusters = []config.Cluster{{DataDir: "/data", Etcd: config.Etcd{Flags: map[string]string{"quota-backend-bytes": "1000000"}}}}
	database := s.root.Path("/data/member/snap/db")
	_, err := hostfs.WriteFile(database, nil, 0o600)
	must(t, err)
	first := s.save(m.maintenance, 1)
	space, err := s.guard.Measure(s.root.Path("/data"))
	must(t, err)

	for _, withScratch := range []bool{true, false} {
		must(t, os.Truncate(database, 0))
		s.hasRoom = func(string, int64) bool { return withScratch }
		var moved int64
		s.Progress = func(done, _ int64) {
			if moved = done; done > 2<<20 {
				must(t, os.Truncate(database, space.Total))
			}
		}
		if _, err := s.Save(t.Context(), m.maintenance, Origin{Generation: 1}, "test"); !errors.Is(err, room.ErrNone) || moved < 2<<20 || moved > 5<<20 {
			t.Errorf("after %d bytes the outcome is %v", moved, err)
		}
		if files, _ := os.ReadDir(s.root.Path("/backup", s.snapshotDir())); len(files) != 2 {
			t.Errorf("the store holds %v", files)
		}
	}
	s.wantListed(first)

	s.Progress = nil
	must(t, os.Truncate(database, 0))
	s.wantListed(s.save(m.maintenance, 1), first)
}
