package bench

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

const (
	rounds, largeRounds = 21, 9
	// settle outlasts the five seconds for which etcd wants its members connected before it adds one.
	settle = 5500 * time.Millisecond
)

// fill writes values that compress to about half, as Kubernetes objects do at worst.
func fill(s *site, mebibytes, valueSize int) {
	batch := max(1, 256<<10/valueSize)
	s.withClient(0, func(ctx context.Context, c *clientv3.Client) error {
		var writers errgroup.Group
		writers.SetLimit(8)
		for i := range mebibytes << 20 / valueSize / batch {
			writers.Go(func() error {
				raw, puts := make([]byte, valueSize/2), make([]clientv3.Op, batch)
				for j := range puts {
					_, _ = rand.Read(raw)
					puts[j] = clientv3.OpPut(fmt.Sprint("/bench/", i*batch+j), hex.EncodeToString(raw))
				}
				_, err := c.Txn(ctx).Then(puts...).Commit()
				return err
			})
		}
		return writers.Wait()
	})
	syscall.Sync()
}

func filled(pair [2]contender, mebibytes int) [2]contender {
	for _, c := range pair {
		bootAll(c)()
		fill(c.machines(), mebibytes, 256<<10)
	}
	return pair
}

func BenchmarkLarge(b *testing.B) {
	etcdctl(b)
	need.Program(b, "etcdutl")
	for _, size := range []struct{ mebibytes, replacements int }{{200, rounds}, {2048, largeRounds}} {
		mebibytes := size.mebibytes
		b.Run(fmt.Sprint(mebibytes, "MiB"), func(b *testing.B) {
			var r results
			pair := filled([2]contender{newAgent(b, 3, roomy), newFloor(b, 3, roomy)}, mebibytes)
			for round := range size.replacements {
				time.Sleep(settle)
				r.race("Replace one", round, pair, replaceOne)
			}
			pair[0].machines().close()
			pair[1].machines().close()

			lone := newAgent(b, 1, roomy)
			lone.useStore(config.RecoveryAuto)
			pair = filled([2]contender{lone, newFloor(b, 1, roomy)}, mebibytes)
			for round := range largeRounds {
				r.race("Snapshot", round, pair, func(c contender) func() { syscall.Sync(); return c.snapshot })
			}
			for round := range largeRounds {
				r.race("Restore and start", round, pair, func(c contender) func() {
					s := c.machines()
					s.kill(0)
					s.wipe(0)
					return func() { c.restore(); s.awaitReady(0) }
				})
				// The agent's first snapshot of the new cluster must not run against the floor's turn.
				pair[0].machines().kill(0)
			}
			r.print(b)
		})
	}
}

// BenchmarkIdle reports the worst of three agents' memory and processor time, etcd's not counted.
func BenchmarkIdle(b *testing.B) {
	const watched = time.Minute
	a := newAgent(b, 3, nil)
	bootAll(a)()
	time.Sleep(2 * settle)
	before := make([]time.Duration, a.size)
	for i := range before {
		before[i] = processorTime(a.site, i)
	}
	time.Sleep(watched)
	var anonymous, resident, share float64
	for i := range before {
		share = max(share, 100*float64(processorTime(a.site, i)-before[i])/float64(watched))
		anonymous, resident = max(anonymous, memory(a.site, i, "RssAnon")), max(resident, memory(a.site, i, "VmRSS"))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(anonymous, "MiB-anonymous")
	b.ReportMetric(resident, "MiB-resident")
	b.ReportMetric(share, "%-of-a-core")
}

func processorTime(s *site, i int) (total time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.processes[i].Process.Pid))
	s.must(err)
	if len(threads) == 0 {
		s.b.Fatal("this kernel keeps no schedstat")
	}
	for _, file := range threads {
		total += time.Duration(procNumber(s, file, ""))
	}
	return total
}

// procNumber reads the first number after a label.
func procNumber(s *site, file, label string) float64 {
	data, err := os.ReadFile(file)
	s.must(err)
	_, rest, _ := strings.Cut(string(data), label)
	n, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	s.must(err)
	return n
}
