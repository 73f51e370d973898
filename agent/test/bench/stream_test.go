package bench

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
)

const (
	// changeSize is that of etcd's own benchmarks. Small changes cost a watch the most.
	changeSize  = 256
	changedKeys = 50_000
	writers     = 100
)

var roomy = etcdFlags{"quota-backend-bytes": 8 << 30}

// withBackup gives every member these settings under `backup`, with a schedule that stays out of the way.
func (a *agent) withBackup(settings string) *agent {
	for _, i := range a.all() {
		a.write(i, "/etc/etcdboot/config.d/backup.yaml", fmt.Sprintf("clusters: [{name: main, recovery: auto, backup: {every: 24h, drill: off, %s}}]\n", settings))
	}
	return a
}

func (s *site) leader() (leader int) {
	for _, i := range s.all() {
		s.withClient(i, func(ctx context.Context, c *clientv3.Client) error {
			status, err := c.Status(ctx, s.clientURL(i))
			if err == nil && status.Leader == status.Header.MemberId {
				leader = i
			}
			return err
		})
	}
	return leader
}

func (s *site) revision() (revision int64) {
	s.withClient(0, func(ctx context.Context, c *clientv3.Client) error {
		response, err := c.Get(ctx, "/")
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

// change sends transactions of one put to the leader, from so many writers, and returns how long that took.
func (s *site) change(count, writers int) (took time.Duration) {
	s.withClient(s.leader(), func(ctx context.Context, c *clientv3.Client) error {
		var group errgroup.Group
		var sent atomic.Int64
		began := time.Now()
		for range writers {
			group.Go(func() error {
				for raw := make([]byte, changeSize/2); sent.Add(1) <= int64(count); {
					_, _ = rand.Read(raw)
					if _, err := c.Txn(ctx).Then(clientv3.OpPut(fmt.Sprint("/bench/", mathrand.N(changedKeys)), hex.EncodeToString(raw))).Commit(); err != nil {
						return err
					}
				}
				return nil
			})
		}
		err := group.Wait()
		took = time.Since(began)
		return err
	})
	return took
}

// awaitShipped returns once the store's first snapshot leads up to the cluster's revision, with no gap and no other snapshot.
func (a *agent) awaitShipped() {
	var list struct {
		Snapshots  []struct{}
		Restorable []struct {
			Windows []struct{ LastRevision int64 }
		}
	}
	for revision, deadline := a.revision(), time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(500 * time.Millisecond) {
		out, err := exec.Command(a.binary, a.args(0, "snapshot", "list", "--json")...).Output()
		a.must(err)
		if a.must(json.Unmarshal(out, &list)); len(list.Snapshots) > 1 {
			a.b.Fatalf("the stream was overtaken: %s", out)
		} else if len(list.Restorable) > 0 && list.Restorable[0].Windows[0].LastRevision >= revision {
			return
		}
	}
	a.b.Fatal("the stream does not catch up")
}

// BenchmarkStreaming times the same writes to three members with the stream on, and with it off.
func BenchmarkStreaming(b *testing.B) {
	const count = 15_000
	on, off := newAgent(b, 3, roomy).withBackup("store: 'file:///backup'"), newAgent(b, 3, roomy).withBackup("store: 'file:///backup', stream: off")
	bootAll(on)()
	bootAll(off)()
	time.Sleep(settle)
	var ratios, rates []float64
	var anonymous float64
	for round := range rounds {
		var took [2]time.Duration
		for turn := range 2 {
			who := (round + turn) % 2
			a := []*agent{on, off}[who]
			if took[who] = a.change(count, writers); a == on {
				anonymous = max(anonymous, memory(a.site, a.leader(), "RssAnon"))
				a.awaitShipped()
			}
			a.withClient(0, func(ctx context.Context, c *clientv3.Client) error {
				_, err := c.Compact(ctx, a.revision()-1, clientv3.WithCompactPhysical())
				return err
			})
			time.Sleep(time.Second)
		}
		ratios, rates = append(ratios, took[1].Seconds()/took[0].Seconds()), append(rates, count/took[1].Seconds())
	}
	slices.Sort(ratios)
	slices.Sort(rates)
	fmt.Printf("throughput with the stream, over that without: %.3f\n", ratios)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*(1-ratios[len(ratios)/2]), "%-of-throughput")
	b.ReportMetric(rates[len(rates)/2], "writes/s-without")
	b.ReportMetric(anonymous, "MiB-anonymous")
}

// BenchmarkReplay times `snapshot export` of a million changes against the etcd that took them.
func BenchmarkReplay(b *testing.B) {
	const count, inOrder, limit = 1_000_000, 10_000, 128
	live := newFloor(b, 1, roomy)
	bootAll(live)()
	// Only one writer keeps the revisions. Many are the best that a live etcd could do.
	ordered, unordered := live.change(inOrder, 1)*(count/inOrder), live.change(count, writers)
	live.close()
	fmt.Printf("a live etcd takes %.1f s from %d writers, and would take %.0f s from one\n", unordered.Seconds(), writers, ordered.Seconds())

	a := newAgent(b, 1, roomy).withBackup("store: 'file:///backup'")
	bootAll(a)()
	a.awaitShipped()
	base := a.revision()
	a.change(count, writers)
	a.awaitShipped()
	a.kill(0)
	var median time.Duration
	var resident int64
	for _, changes := range []int64{count / 4, count / 2, count} {
		var times []time.Duration
		for range 5 {
			file := filepath.Join(a.dir, "export.db")
			cmd := exec.Command(a.binary, a.args(0, "snapshot", "export", "--at", strconv.FormatInt(base+changes, 10), file)...)
			syscall.Sync()
			began := time.Now()
			if out, err := cmd.CombinedOutput(); err != nil {
				b.Fatalf("%v\n%s", err, out)
			}
			times, resident = append(times, time.Since(began)), max(resident, cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10)
			a.must(os.Remove(file))
		}
		slices.Sort(times)
		median = times[len(times)/2]
		fmt.Printf("%d changes are replayed in %.2f s (%.2f-%.2f), with at most %d MiB resident\n", changes, median.Seconds(), times[0].Seconds(), times[len(times)-1].Seconds(), resident)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(unordered)/float64(median), "times-as-fast")
	b.ReportMetric(float64(resident), "MiB-resident")
	if resident > limit {
		b.Errorf("a replay took %d MiB, want at most %d", resident, limit)
	}
}

// BenchmarkLoss reports the most seconds of acknowledged writes that are gone once every disk is, with default settings.
// In every other round the leader dies first.
func BenchmarkLoss(b *testing.B) {
	storetest.Isolate()
	store := storetest.NewFake(b).Config
	a := newAgent(b, 3, nil).withBackup(fmt.Sprintf("store: %q, endpoint: %q, pathStyle: true", store.Store, store.Endpoint))
	bootAll(a)()
	var losses []float64
	for round := range rounds {
		time.Sleep(settle)
		leader, key := a.leader(), fmt.Sprint("/loss/", round)
		var lastAcknowledged time.Time
		a.withClient((leader+1)%a.size, func(ctx context.Context, c *clientv3.Client) error {
			write := func(period time.Duration) {
				for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
					ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
					sent := time.Now()
					if _, err := c.Put(ctx, key, sent.Format(time.RFC3339Nano)); err == nil {
						lastAcknowledged = sent
					}
					cancel()
				}
			}
			if write(6*time.Second + mathrand.N(5*time.Second)); round%2 == 1 {
				a.kill(leader)
				write(mathrand.N(6 * time.Second))
			}
			return nil
		})
		a.kill(a.all()...)
		for _, i := range a.all() {
			a.wipe(i)
		}
		bootAll(a)()
		a.withClient(0, func(ctx context.Context, c *clientv3.Client) error {
			response, err := c.Get(ctx, key)
			if err != nil || len(response.Kvs) == 0 {
				return fmt.Errorf("round %d has lost every write: %w", round, err)
			}
			kept, err := time.Parse(time.RFC3339Nano, string(response.Kvs[0].Value))
			losses = append(losses, max(0, lastAcknowledged.Sub(kept).Seconds()))
			return err
		})
	}
	fmt.Printf("seconds lost: %.1f\n", losses)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(slices.Max(losses), "seconds-lost")
}
