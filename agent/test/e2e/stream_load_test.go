package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/pkg/v3/traceutil"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store/storetest"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// pastState is what the live cluster said of one revision.
type pastState struct {
	revision, compacted int64
	keys                []*mvccpb.KeyValue
	hash                uint32
}

// mixedLoad makes every kind of change, on few enough keys that they meet.
type mixedLoad struct {
	client *clientv3.Client
	mu     sync.Mutex
	// granted are the leases' TTLs. Those that may end have a short one, or are revoked.
	granted map[clientv3.LeaseID]int64
	mayEnd  map[clientv3.LeaseID]bool
}

func (l *mixedLoad) run(ctx context.Context) {
	key := func() string { return fmt.Sprintf("/load/%d/%d", rand.N(8), rand.N(10)) }
	value := func() string { return strings.Repeat(fmt.Sprint(rand.Int()), rand.N(8)) }
	var held []clientv3.LeaseID
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		// A request that fails may or may not have happened. Only the cluster's own answers are judged by.
		switch kind := rand.N(20); {
		case kind < 2:
			ttl := []int64{3, 1000 + rand.N[int64](1000)}[rand.N(2)]
			if granted, err := l.client.Grant(ctx, ttl); err == nil {
				l.mu.Lock()
				l.granted[granted.ID], l.mayEnd[granted.ID], held = granted.TTL, ttl < 1000, append(held, granted.ID)
				l.mu.Unlock()
			}
		case kind < 3 && len(held) > 3:
			l.mu.Lock()
			l.mayEnd[held[0]] = true
			l.mu.Unlock()
			_, _ = l.client.Revoke(ctx, held[0])
			held = held[1:]
		case kind < 8 && len(held) > 0:
			_, _ = l.client.Put(ctx, key(), value(), clientv3.WithLease(held[rand.N(len(held))]))
		case kind < 9:
			_, _ = l.client.Delete(ctx, fmt.Sprintf("/load/%d/", rand.N(8)), clientv3.WithPrefix())
		case kind < 14:
			_, _ = l.client.Txn(ctx).If(clientv3.Compare(clientv3.Version(key()), ">", 1)).
				Then(clientv3.OpPut(key(), value()), clientv3.OpDelete(key()), clientv3.OpPut(key(), value())).Else(clientv3.OpDelete(key())).Commit()
		default:
			_, _ = l.client.Put(ctx, key(), value())
		}
		cancel()
	}
}

// sample asks one member about a random revision after a given one.
func sample(ctx context.Context, client *clientv3.Client, after int64) (s pastState, err error) {
	now, err := client.Get(ctx, "/")
	if err != nil || now.Header.Revision < after+10 {
		return s, errors.Join(err, errors.New("too few revisions have passed"))
	}
	s.revision = after + 1 + rand.N(min(10, now.Header.Revision-after))
	all, err := client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(s.revision))
	if err != nil {
		return s, err
	}
	hash, err := client.HashKV(ctx, client.Endpoints()[0], s.revision)
	if err == nil {
		s.keys, s.hash, s.compacted = all.Kvs, hash.Hash, hash.CompactRevision
	}
	return s, err
}

func TestEveryRevisionIsRestoredAsTheLiveClusterHadIt(t *testing.T) {
	t.Parallel()
	const samples = 200
	for _, version := range []string{"3.5.36", "3.6.17", "3.7.4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c := lab.Up(t, lab.Options{Members: 3, Etcd: version, Config: "clusters: [{name: main, backup: {store: 'file:///shared/backup', every: 5s, stream: 300ms, keep: {last: 1000}}}]\n"})
			a := c.Node("a")
			first := waitShipped(c, a)
			after := first
			load := &mixedLoad{client: c.Client(), granted: map[clientv3.LeaseID]int64{}, mayEnd: map[clientv3.LeaseID]bool{}}
			ctx, stop := context.WithCancel(t.Context())
			var writers sync.WaitGroup
			defer writers.Wait()
			defer stop()
			for range 3 {
				writers.Go(func() { load.run(ctx) })
			}
			var states []pastState
			for len(states) < samples {
				c.Try("a sample", func(ctx context.Context) error {
					s, err := sample(ctx, c.Client(c.Nodes[rand.N(3)]), after)
					if err == nil {
						states, after = append(states, s), s.revision
					}
					return err
				})
				switch len(states) % 50 {
				case 20, 40:
					// One that overtakes the stream leaves revisions that nobody can restore.
					shipped := min(waitShippedSince(c, a, first), after)
					c.Try("a compaction", func(ctx context.Context) error {
						if _, err := load.client.Compact(ctx, shipped); err != nil && !strings.Contains(err.Error(), "has been compacted") {
							return err
						}
						return nil
					})
				case 30:
					leader := c.Leader()
					leader.PowerCut()
					leader.Start()
					c.WaitHealthy()
				}
			}
			stop()
			writers.Wait()
			waitShippedSince(c, a, first)
			judgeAll(t, c, version, states, load)
		})
	}
}

func judgeAll(t *testing.T, c *lab.Cluster, version string, states []pastState, load *mixedLoad) {
	id := c.WaitHealthy().ClusterID
	c.PowerCut()
	repository, err := backup.Open(provider.Registry{}, "", hostfs.Root(c.Shared), "main", config.Backup{Store: "file:///backup"})
	must(t, err)
	stored, err := repository.Cluster(t.Context(), record.ID(id))
	must(t, err)
	var replayed, leased int
	for i, want := range states {
		point, err := stored.PointAt(want.revision)
		must(t, err)
		found, err := repository.Find(t.Context(), point.Name())
		must(t, err)
		file := filepath.Join(t.TempDir(), "db")
		_, err = repository.Fetch(t.Context(), found, file)
		must(t, err)
		if i%50 == 25 {
			judgeWithEtcd(t, version, file, want)
		}
		leased += judgeWithStore(t, file, want, load)
		if must(t, os.Remove(file)); point.Until != 0 {
			replayed++
		}
	}
	if t.Logf("%d of %d restores replayed changes, and had %d keys with leases", replayed, len(states), leased); replayed < len(states)/2 || leased == 0 {
		t.Error("that is too few to tell")
	}
}

func wantState(t *testing.T, judge string, got, want pastState) {
	t.Helper()
	if got.revision != want.revision || !slices.EqualFunc(got.keys, want.keys, func(a, b *mvccpb.KeyValue) bool { return proto.Equal(a, b) }) {
		t.Fatalf("%s has at revision %d\n%v\nwant at revision %d\n%v", judge, got.revision, got.keys, want.revision, want.keys)
	} else if got.hash != want.hash {
		t.Fatalf("%s hashes revision %d, compacted at %d, to %d; want %d", judge, want.revision, want.compacted, got.hash, want.hash)
	}
}

// judgeWithStore opens a file as etcd does when it starts, and returns how many keys have a lease.
func judgeWithStore(t *testing.T, file string, want pastState, load *mixedLoad) (leased int) {
	t.Helper()
	database := backend.NewDefaultBackend(zap.NewNop(), file, backend.WithMmapSize(1<<20))
	store := mvcc.NewStore(zap.NewNop(), database, &lease.FakeLessor{}, mvcc.StoreConfig{})
	defer func() { must(t, errors.Join(store.Close(), database.Close())) }()
	if done, err := store.Compact(traceutil.TODO(), want.compacted); err == nil {
		<-done
	} else if !errors.Is(err, mvcc.ErrCompacted) {
		t.Fatal(err)
	}
	all, err := store.Range(t.Context(), []byte{0}, []byte{}, mvcc.RangeOptions{})
	must(t, err)
	hash, _, err := store.HashStorage().HashByRev(want.revision)
	must(t, err)
	wantState(t, "etcd's store", pastState{revision: all.Rev, keys: all.KVs, hash: hash.Hash}, want)

	tx := database.BatchTx()
	tx.LockOutsideApply()
	defer tx.Unlock()
	for _, kv := range want.keys {
		if id := clientv3.LeaseID(kv.Lease); id != 0 {
			leased++
			// A lease that ended before the agent could ask for its TTL has a minute.
			if got := schema.MustUnsafeGetLease(tx, kv.Lease); got == nil || got.TTL != load.granted[id] && (got.TTL != 60 || !load.mayEnd[id]) {
				t.Fatalf("at revision %d the lease of %s is %v, want a TTL of %d", want.revision, kv.Key, got, load.granted[id])
			}
		}
	}
	return leased
}

// judgeWithEtcd has etcdutl restore the file, and the cluster's own version serve it.
func judgeWithEtcd(t *testing.T, version, file string, want pastState) {
	t.Helper()
	dir, ports := filepath.Join(t.TempDir(), "data"), need.Ports(t, 2)
	clientURL, peerURL := fmt.Sprint("http://127.0.0.1:", ports[0]), fmt.Sprint("http://127.0.0.1:", ports[1])
	common := []string{"--data-dir=" + dir, "--initial-advertise-peer-urls=" + peerURL, "--initial-cluster=default=" + peerURL}
	if out, err := exec.Command(need.Program(t, "etcdutl"), append([]string{"snapshot", "restore", file}, common...)...).CombinedOutput(); err != nil {
		t.Fatalf("etcdutl: %v\n%s", err, out)
	}
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{clientURL}, Logger: zap.NewNop()})
	must(t, err)
	defer func() { _ = client.Close() }()
	cmd := exec.Command(need.Etcd(t, version), append(common, "--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL, "--listen-peer-urls="+peerURL)...)
	var all *clientv3.GetResponse
	storetest.Serve(t, cmd, func(ctx context.Context) (err error) {
		// Leases may end meanwhile, so the revision is named.
		all, err = client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(want.revision))
		return err
	})
	if _, err := client.Compact(t.Context(), want.compacted, clientv3.WithCompactPhysical()); err != nil && !strings.Contains(err.Error(), "has been compacted") {
		t.Fatal(err)
	}
	hash, err := client.HashKV(t.Context(), clientURL, want.revision)
	must(t, err)
	wantState(t, "etcd "+version, pastState{revision: want.revision, keys: all.Kvs, hash: hash.Hash}, want)
}
