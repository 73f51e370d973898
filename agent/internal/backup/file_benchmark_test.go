package backup

import (
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// BenchmarkUnpack reports the speed and the peak anonymous memory with which a user's file is unpacked and verified.
func BenchmarkUnpack(b *testing.B) {
	etcd, dir := startEtcd(b, "3.7.4"), b.TempDir()
	etcd.fill(b, *databaseMiB<<20)
	must(b, Stream(b.Context(), etcd.maintenance, filepath.Join(dir, "db")))
	files := Files{Guard: room.Guard{Root: hostfs.Root(dir)}}
	for name, pack := range map[string]string{"tgz": "tar cz db", "zip": "zip -q - db", "zstd": "zstd -c db", "zstd --long": "zstd --long -c db"} {
		b.Run(name, func(b *testing.B) {
			must(b, exec.Command("sh", "-c", `cd "$0" && `+pack+" > packed", dir).Run())
			debug.FreeOSMemory()
			b.SetBytes(*databaseMiB << 20)
			peak := watchAnonymousMemory(b)
			for b.Loop() {
				_, err := files.Unpack(b.Context(), filepath.Join(dir, "packed"), filepath.Join(dir, "plain"))
				must(b, err)
			}
			b.ReportMetric(float64(peak.Load())/1024, "anon-MiB")
		})
	}
}
