package backup

import (
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/snapshot"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

var databaseMiB = flag.Int64("database-mib", 256, "size of the database in BenchmarkSnapshot")

// BenchmarkSnapshot sets Save beside the function behind `etcdctl snapshot save`, and reports peak anonymous memory.
func BenchmarkSnapshot(b *testing.B) {
	etcd := startEtcd(b, "3.7.4")
	etcd.fill(b, *databaseMiB<<20)
	measure := func(name string, run func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(*databaseMiB << 20)
			peak := watchAnonymousMemory(b)
			for b.Loop() {
				must(b, run())
			}
			b.ReportMetric(float64(peak.Load())/1024, "anon-MiB")
		})
	}
	file := filepath.Join(b.TempDir(), "db")
	measure("etcdctl", func() error {
		_, err := snapshot.SaveWithVersion(b.Context(), zap.NewNop(), clientv3.Config{Endpoints: etcd.Endpoints(), Logger: zap.NewNop()}, file)
		return err
	})
	var saved Snapshot
	save := func(s *site) func() error {
		return func() (err error) {
			saved, err = s.Save(b.Context(), etcd.maintenance, Origin{}, "")
			return err
		}
	}
	directory := newDirectorySite(b)
	measure("save to a directory", save(directory))
	measure("fetch from a directory", func() error {
		_, err := directory.Fetch(b.Context(), saved, file)
		return err
	})

	identity, err := age.GenerateX25519Identity()
	must(b, err)
	c := storetest.SeaweedFS(b)
	c.AgeRecipients = []string{identity.Recipient().String()}
	measure("save encrypted to S3", save(newSite(b, hostfs.Root(b.TempDir()), "main", c)))
	b.Logf("%d MiB were stored as %d MiB", saved.DatabaseSize>>20, saved.Size>>20)
}

// fill writes values of 3 KiB, a fifth of each random.
func (m member) fill(b *testing.B, size int64) {
	for key := 0; ; {
		status, err := m.Status(b.Context(), m.Endpoints()[0])
		if must(b, err); status.DbSize >= size {
			return
		}
		puts := make([]clientv3.Op, 128)
		for i := range puts {
			var value strings.Builder
			for value.Len() < 3<<10 {
				fmt.Fprintf(&value, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"kube-system","name":"settings","uid":%q}},`, rand.Text())
			}
			key++
			puts[i] = clientv3.OpPut(fmt.Sprintf("/registry/%d", key), value.String())
		}
		_, err = m.Txn(b.Context()).Then(puts...).Commit()
		must(b, err)
	}
}

// watchAnonymousMemory samples RssAnon, in KiB, until the benchmark ends.
func watchAnonymousMemory(b *testing.B) *atomic.Int64 {
	var peak atomic.Int64
	ctx := b.Context()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			status, _ := os.ReadFile("/proc/self/status")
			_, rest, _ := strings.Cut(string(status), "RssAnon:")
			var now int64
			_, _ = fmt.Fscan(strings.NewReader(rest), &now)
			peak.Store(max(peak.Load(), now))
		}
	}()
	return &peak
}
