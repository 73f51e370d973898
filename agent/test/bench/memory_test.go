package bench

import (
	"context"
	"fmt"
	"os/exec"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// memory reads one figure of an agent's /proc/PID/status, in MiB.
func memory(s *site, i int, label string) float64 {
	return procNumber(s, fmt.Sprintf("/proc/%d/status", s.processes[i].Process.Pid), label+":") / 1024
}

// BenchmarkSurvivor reports the agent's peak memory, etcd's not counted, while it recovers a cluster from its own data.
func BenchmarkSurvivor(b *testing.B) {
	const database, limit = 1200, 128
	for _, valueSize := range []int{1 << 20, 2 << 10} {
		b.Run(fmt.Sprint(valueSize>>10, "KiB"), func(b *testing.B) {
			a := newAgent(b, 2, etcdFlags{"quota-backend-bytes": 8 << 30})
			bootAll(a)()
			fill(a.site, database, valueSize)
			a.kill(a.all()...)
			a.start(0)
			time.Sleep(settle)

			ended := make(chan error)
			go func() {
				out, err := exec.Command(a.binary, a.args(0, "recover", "--lost", name(1), "--yes")...).CombinedOutput()
				b.Logf("%s", out)
				ended <- err
			}()
			// The kernel keeps the peak only of resident memory.
			var anonymous float64
			for ticks, running := time.Tick(2*time.Millisecond), true; running; {
				select {
				case <-ticks:
					anonymous = max(anonymous, memory(a.site, 0, "RssAnon"))
				case err := <-ended:
					a.must(err)
					running = false
				}
			}
			resident := memory(a.site, 0, "VmHWM")
			a.withClient(0, func(ctx context.Context, c *clientv3.Client) error {
				keys, err := c.Get(ctx, "/bench/", clientv3.WithPrefix(), clientv3.WithCountOnly())
				if want := int64(database << 20 / valueSize); err == nil && keys.Count != want {
					err = fmt.Errorf("%d keys were recovered, want %d", keys.Count, want)
				}
				return err
			})
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(anonymous, "MiB-anonymous")
			b.ReportMetric(resident, "MiB-resident")
			if resident > limit {
				b.Errorf("the agent took %.0f MiB resident and %.0f MiB anonymous, want at most %d", resident, anonymous, limit)
			}
		})
	}
}
