package bench

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// results holds the seconds that each task took the agent (0) and the floor (1).
type results struct {
	tasks   []string
	seconds map[string]*[2][]float64
}

// race times a task on both contenders, who take turns at going first. prepare is not timed.
func (r *results) race(task string, round int, pair [2]contender, prepare func(contender) (timed func())) {
	if r.seconds == nil {
		r.seconds = map[string]*[2][]float64{}
	}
	if r.seconds[task] == nil {
		r.tasks, r.seconds[task] = append(r.tasks, task), new([2][]float64)
	}
	for turn := range pair {
		who := (round + turn) % 2
		timed := prepare(pair[who])
		began := time.Now()
		timed()
		r.seconds[task][who] = append(r.seconds[task][who], time.Since(began).Seconds())
	}
}

func (r *results) print(b *testing.B) {
	var sum [2]float64
	fmt.Printf("%-14s %22s %22s %6s\n", "seconds", "agent (min-max)", "floor (min-max)", "ratio")
	for _, task := range r.tasks {
		var medians [2]float64
		fmt.Printf("%-14s", task)
		for who, samples := range r.seconds[task] {
			slices.Sort(samples)
			medians[who] = samples[len(samples)/2]
			sum[who] += medians[who]
			fmt.Printf(" %22s", fmt.Sprintf("%.2f (%.2f-%.2f)", medians[who], samples[0], samples[len(samples)-1]))
		}
		fmt.Printf(" %6.2f\n", medians[0]/medians[1])
	}
	fmt.Printf("%-14s %22.2f %22.2f %6.2f\n", "sum", sum[0], sum[1], sum[0]/sum[1])
	// Some times fall into two groups, which a median hides.
	for _, task := range r.tasks {
		fmt.Printf("%s\n  agent %.2f\n  floor %.2f\n", task, r.seconds[task][0], r.seconds[task][1])
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sum[0]/sum[1], "agent/floor")
}

func bootAll(c contender) func() {
	s := c.machines()
	s.kill(s.all()...)
	return func() { c.start(s.all()...); s.awaitReady(s.all()...) }
}

func restartOne(c contender) func() {
	s := c.machines()
	member, _ := s.follower()
	s.kill(member)
	return func() { c.start(member); s.awaitReady(member) }
}

func replaceOne(c contender) func() {
	s := c.machines()
	member, id := s.follower()
	s.kill(member)
	s.wipe(member)
	return func() {
		// In a cluster that nobody uses, plain etcd may never finish starting.
		defer s.trickle((member + 1) % s.size)()
		c.replace(member, id)
		s.awaitReady(member)
	}
}

func BenchmarkLifecycle(b *testing.B) {
	for _, size := range []int{3, 5} {
		b.Run(fmt.Sprint(size, "members"), func(b *testing.B) {
			var r results
			for round := range rounds {
				pair := [2]contender{newAgent(b, size, nil), newFloor(b, size, nil)}
				r.race("found", round, pair, bootAll)
				time.Sleep(settle)
				r.race("replace one", round, pair, replaceOne)
				r.race("restart one", round, pair, restartOne)
				r.race("restart all", round, pair, bootAll)
				pair[0].machines().close()
				pair[1].machines().close()
			}
			r.print(b)
		})
	}
}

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
				r.race("replace one", round, pair, replaceOne)
			}
			pair[0].machines().close()
			pair[1].machines().close()

			lone := newAgent(b, 1, roomy)
			lone.useStore(config.RecoveryAuto)
			pair = filled([2]contender{lone, newFloor(b, 1, roomy)}, mebibytes)
			for round := range largeRounds {
				r.race("snapshot", round, pair, func(c contender) func() { syscall.Sync(); return c.snapshot })
			}
			for round := range largeRounds {
				r.race("restore", round, pair, func(c contender) func() {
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
