package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	"go.etcd.io/bbolt"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// shipping is a running Ship.
type shipping struct {
	t       testing.TB
	reports chan decide.Shipped
	ended   chan error
	stop    func()
	last    decide.Shipped
}

func (s *site) ship(m member, every time.Duration) *shipping {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	p := &shipping{t: s.t, reports: make(chan decide.Shipped, 10_000), ended: make(chan error, 1)}
	var running sync.WaitGroup
	running.Go(func() {
		p.ended <- s.Ship(ctx, m.ActiveConnection(), s.clusterID, every, func(r decide.Shipped) { p.reports <- r })
	})
	p.stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(p.stop)
	p.await(1)
	return p
}

// await returns once the store has a revision.
func (p *shipping) await(revision int64) {
	p.t.Helper()
	for timeout := time.After(2 * time.Minute); p.last.Revision < revision; {
		select {
		case p.last = <-p.reports:
		case err := <-p.ended:
			p.t.Fatalf("the stream ended at %+v: %v", p.last, err)
		case <-timeout:
			p.t.Fatalf("the stream is at %+v, want revision %d", p.last, revision)
		}
	}
}

func (m member) do(t testing.TB, ops ...clientv3.Op) (revision int64) {
	t.Helper()
	response, err := m.Txn(t.Context()).Then(ops...).Commit()
	must(t, err)
	return response.Header.Revision
}

// segments ships one segment for each value, and returns the last revision.
func (p *shipping) segments(m member, values ...string) (revision int64) {
	p.t.Helper()
	for _, value := range values {
		revision = m.do(p.t, clientv3.OpPut("/changed", value))
		p.await(revision)
	}
	return revision
}

func (s *site) changes() decide.Changes {
	s.t.Helper()
	changes, err := s.Changes(s.t.Context(), s.clusterID)
	must(s.t, err)
	return changes
}

func (s *site) restore(base Snapshot, revision int64) ([]byte, error) {
	s.t.Helper()
	point, err := s.Find(s.t.Context(), record.Point{Snapshot: base.Name, Until: revision}.Name())
	if err != nil {
		return nil, err
	}
	return s.fetch(point)
}

// bucketOf reads a plain snapshot with bbolt itself.
func bucketOf(t testing.TB, plain []byte, name string) map[string]string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "db")
	must(t, os.WriteFile(file, plain, 0o600))
	_, err := InspectFile(file)
	must(t, err)
	db, err := bbolt.Open(file, 0o600, &bbolt.Options{ReadOnly: true})
	must(t, err)
	rows := map[string]string{}
	must(t, errors.Join(db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte(name)).ForEach(func(key, value []byte) error { rows[string(key)] = string(value); return nil })
	}), db.Close()))
	return rows
}

func (s *site) wantRowsOf(m member, base Snapshot, revision int64) (restored []byte) {
	s.t.Helper()
	restored, err := s.restore(base, revision)
	must(s.t, err)
	got, want := bucketOf(s.t, restored, "key"), bucketOf(s.t, m.plain(s.t), "key")
	for key, value := range want {
		if got[key] != value {
			s.t.Fatalf("row %x is %.100q, want %.100q", key, got[key], value)
		}
	}
	if len(got) != len(want) {
		s.t.Fatalf("there are %d rows, want %d", len(got), len(want))
	}
	return restored
}

const often = 20 * time.Millisecond

func TestAReplayWritesTheRowsThatEveryEtcdWrote(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.5.36", "3.6.17", "3.7.4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			etcd, s := startEtcd(t, version), newDirectorySite(t)
			base := s.save(etcd.maintenance, 0)
			// These are behind the watch, which etcd sends in fragments that end within a revision.
			large := strings.Repeat("x", 400<<10)
			for i := range 6 {
				etcd.do(t, clientv3.OpPut(fmt.Sprint("/a", i), large), clientv3.OpPut("/b", large), clientv3.OpPut("/c", large))
			}
			ended, err := etcd.Grant(t.Context(), 500)
			must(t, err)
			etcd.do(t, clientv3.OpPut("/ended", "", clientv3.WithLease(ended.ID)))
			_, err = etcd.Revoke(t.Context(), ended.ID)
			must(t, err)
			stream := s.ship(etcd, often)

			lease, err := etcd.Grant(t.Context(), 1234)
			must(t, err)
			etcd.do(t, clientv3.OpPut("\x00", "\xff"), clientv3.OpPut("\xff\xff", "", clientv3.WithLease(lease.ID)), clientv3.OpDelete("/k/1", clientv3.WithPrefix()))
			stream.await(etcd.do(t, clientv3.OpDelete("/k/", clientv3.WithPrefix())))
			stream.stop()
			etcd.do(t, clientv3.OpPut("/while", "nobody shipped"))
			last := s.ship(etcd, often).segments(etcd, "after")

			ttls := map[clientv3.LeaseID]int64{}
			for _, row := range bucketOf(t, s.wantRowsOf(etcd, base, last), "lease") {
				var l leasepb.Lease
				must(t, proto.Unmarshal([]byte(row), &l))
				ttls[clientv3.LeaseID(l.ID)] = l.TTL
			}
			if ttls[lease.ID] != 1234 || ttls[ended.ID] != endedLeaseTTL {
				t.Errorf("the leases have the TTLs %v", ttls)
			}
		})
	}
}

func TestABusyClusterIsWatchedInBatchesAndLosesNothing(t *testing.T) {
	t.Parallel()
	etcd, s := startEtcd(t, "3.7.4"), newDirectorySite(t)
	base := s.save(etcd.maintenance, 0)
	stream := s.ship(etcd, often)
	var writers errgroup.Group
	for writer := range 20 {
		writers.Go(func() (err error) {
			for i := 0; i < 150 && err == nil; i++ {
				_, err = etcd.Txn(t.Context()).Then(clientv3.OpPut(fmt.Sprint("/", writer, "/", i), ""), clientv3.OpDelete(fmt.Sprint("/", writer, "/", i-2))).Commit()
			}
			return err
		})
	}
	must(t, writers.Wait())
	s.wantRowsOf(etcd, base, stream.segments(etcd, "last"))
}

// The changes go through each kind of store.
func changesRoundTrip(t *testing.T, s *site, _ member) {
	etcd := startEtcd(t, "3.7.4")
	first := s.save(etcd.maintenance, 0)
	stream := s.ship(etcd, often)
	middle := stream.segments(etcd, "1", "2")
	second := s.save(etcd.maintenance, 0)
	stream.segments(etcd, "3")
	s.save(etcd.maintenance, 0)
	last := stream.segments(etcd, "4")
	s.wantRowsOf(etcd, first, last)

	must(t, s.Prune(t.Context(), s.clusterID))
	if left := s.changes(); len(left) != 2 || left[0].First != middle+1 {
		t.Errorf("after the first snapshot went, these changes are left: %v", left)
	}
	s.wantRowsOf(etcd, second, last)
}

func TestAnIdleStreamWritesNothingAndAStoppedOneWhatItHas(t *testing.T) {
	t.Parallel()
	etcd, s := startEtcd(t, "3.7.4"), newDirectorySite(t)
	base := s.save(etcd.maintenance, 0)
	stream := s.ship(etcd, often)
	time.Sleep(20 * often)
	if stream.stop(); len(s.changes()) > 0 {
		t.Fatalf("an idle cluster shipped %v", s.changes())
	}
	stream = s.ship(etcd, time.Hour)
	time.Sleep(time.Second)
	last := etcd.do(t, clientv3.OpPut("/late", ""))
	// Nothing shows that the watch has it, but that a stop then ships it.
	for tries := 0; len(s.changes()) == 0 && tries < 50; tries++ {
		time.Sleep(300 * time.Millisecond)
		stream.stop()
		stream = s.ship(etcd, time.Hour)
	}
	s.wantRowsOf(etcd, base, last)
}

func TestNoMissingOrDamagedSegmentIsSkipped(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t, "3.7.4")
	for name, harm := range map[string]func(s *site, all decide.Changes){
		"missing":   func(s *site, all decide.Changes) { must(s.t, s.store.Delete(t.Context(), all[1].Name)) },
		"flipped":   func(s *site, all decide.Changes) { s.flipByte(all[1].Name) },
		"empty":     func(s *site, all decide.Changes) { s.put(all[1].Name, nil) },
		"cut short": func(s *site, all decide.Changes) { s.put(all[1].Name, s.get(all[1].Name)[:20]) },
		"another under its revisions": func(s *site, all decide.Changes) {
			other, _ := parseSegment(all[2].Name)
			other.First, other.Last = all[1].First, all[1].Last
			must(s.t, s.store.Delete(t.Context(), all[1].Name))
			s.put(path.Join(path.Dir(all[1].Name), other.name()), s.get(all[2].Name))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newDirectorySite(t)
			base := s.save(etcd.maintenance, 0)
			last := s.ship(etcd, often).segments(etcd, "1", "2", "3")
			harm(s, s.changes())
			_, err := s.restore(base, last)
			if err == nil || !regexp.MustCompile(fmt.Sprintf(`the changes of revisions? %d\b`, last-1)).MatchString(err.Error()) {
				t.Fatalf("the error does not name the revision: %v", err)
			}
			if culprit := Culprit(base.Name, err); !strings.Contains(culprit, "/changes/") {
				t.Errorf("%q is blamed for %v", culprit, err)
			}
			_, err = s.restore(base, last-2)
			must(t, err)
		})
	}
}

// Two etcds with the same flags have the same cluster ID, as has one that was restored by hand.
func TestTheChangesOfAnotherHistoryAreNeverJoined(t *testing.T) {
	t.Parallel()
	one, other, s := startEtcd(t, "3.7.4"), startEtcd(t, "3.7.4"), newDirectorySite(t)
	other.do(t, clientv3.OpPut("/changed", "another"))
	theirs := newDirectorySite(t)
	theirs.save(other.maintenance, 0)
	last := theirs.ship(other, often).segments(other, "2")

	base := s.save(one.maintenance, 0)
	s.ship(one, often).segments(one, "1")
	// The same segment, as if this cluster had shipped it.
	foreign := theirs.changes()[0]
	must(t, theirs.readSegments(t.Context(), theirs.clusterID, decide.Changes{foreign}, func(_ decide.Segment, follows digest, body []byte) error {
		header := fmt.Appendf(nil, `{"format":1,"clusterID":%d,"follows":%d}`+"\n", s.clusterID, follows)
		return (&shipper{Repository: s.Repository, clusterID: s.clusterID, version: base.Version}).upload(t.Context(), batch{Segment: foreign, plain: append(header, body...)})
	}))
	_, err := s.restore(base, last)
	wantError(t, err, "of another history")
}

func TestTwoShippersDoNoHarm(t *testing.T) {
	t.Parallel()
	etcd, s := startEtcd(t, "3.7.4"), newDirectorySite(t)
	base := s.save(etcd.maintenance, 0)
	fast, slow := s.ship(etcd, often), s.ship(etcd, 7*often)
	var last int64
	for i := range 40 {
		last = fast.segments(etcd, fmt.Sprint(i))
	}
	slow.await(last)
	// What one of them lacks, the other has.
	for _, segment := range s.changes() {
		if _, reach := (decide.Store{Clusters: []decide.StoredCluster{{Changes: s.changes()}}}).Without([]string{segment.Name}).Clusters[0].Changes.Chain(base.Revision, last); reach == last && segment.First%2 == 0 {
			must(t, s.store.Delete(t.Context(), segment.Name))
		}
	}
	s.wantRowsOf(etcd, base, last)
}

func TestAStreamThatACompactionOvertookGoesOnAndAsksForASnapshot(t *testing.T) {
	t.Parallel()
	etcd, s := startEtcd(t, "3.7.4"), newDirectorySite(t)
	first := s.save(etcd.maintenance, 0)
	stream := s.ship(etcd, often)
	stream.segments(etcd, "1")
	stream.stop()
	etcd.do(t, clientv3.OpPut("/lost", ""))
	compacted := etcd.do(t, clientv3.OpPut("/kept", ""), clientv3.OpDelete("/k/1"))
	_, err := etcd.Compact(t.Context(), compacted, clientv3.WithCompactPhysical())
	must(t, err)

	if stream = s.ship(etcd, often); stream.last.From != compacted {
		t.Fatalf("it goes on at %+v, want %d", stream.last, compacted)
	}
	second := s.save(etcd.maintenance, 0)
	last := stream.segments(etcd, "2")
	s.wantRowsOf(etcd, second, last)
	if _, err := s.restore(first, last); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("across the gap: %v", err)
	}
}

func TestEncryptedChangesNeedTheIdentityOnlyToBeRestored(t *testing.T) {
	t.Parallel()
	etcd, s := startEtcd(t, "3.7.4"), newDirectorySite(t)
	key, err := age.GenerateX25519Identity()
	must(t, err)
	s.config.AgeRecipients = []string{key.Recipient().String()}
	s = newSite(t, s.root, "main", s.config)
	base := s.save(etcd.maintenance, 0)
	last := s.ship(etcd, often).segments(etcd, secretValue, "2")
	all := s.changes()
	if stored := s.get(all[0].Name); bytes.Contains(stored, []byte(secretValue)) || !bytes.HasPrefix(stored, []byte("age-encryption.org/v1")) {
		t.Error("the segment is not encrypted")
	}
	if _, err := s.RevisionAt(t.Context(), s.clusterID, all[0], s.clock); !errors.Is(err, ErrNoIdentity) || Culprit(base.Name, err) != "" {
		t.Errorf("with no identity: %v", err)
	}
	_, err = hostfs.WriteFile(s.root.Path("/key"), []byte(key.String()), 0o600)
	must(t, err)
	s.config.AgeIdentity = "/key"
	s.wantRowsOf(etcd, base, last)

	s.config.AgeIdentity = ""
	s.flipByte(all[1].Name)
	if damaged, opened, err := s.VerifyChanges(t.Context(), s.clusterID, all); err != nil || opened || len(damaged) != 1 || damaged[0].Segment != all[1] {
		t.Errorf("VerifyChanges = %v, %v", damaged, err)
	}
}

// stalling is a store whose writes wait until they are let through.
type stalling struct {
	store.Store
	open    chan struct{}
	largest atomic.Int64
}

func (s *stalling) Put(ctx context.Context, key string, r io.Reader) error {
	select {
	case <-s.open:
	case <-ctx.Done():
		return ctx.Err()
	}
	named, _ := parseSegment(key)
	s.largest.Store(max(s.largest.Load(), named.plainSize))
	return s.Store.Put(ctx, key, r)
}

func TestAStoreThatStallsPushesBackAndLosesNothing(t *testing.T) {
	t.Parallel()
	etcd, s := startEtcd(t, "3.7.4"), newDirectorySite(t)
	base := s.save(etcd.maintenance, 0)
	stalled := &stalling{Store: s.store, open: make(chan struct{})}
	s.store = stalled
	stream := s.ship(etcd, often)
	var last int64
	for range 40 {
		last = etcd.do(t, clientv3.OpPut("/large", strings.Repeat("x", 1<<20)))
	}
	close(stalled.open)
	if stream.await(last); stalled.largest.Load() > segmentSize+2<<20 {
		t.Errorf("a segment grew to %d bytes meanwhile", stalled.largest.Load())
	}
	s.wantRowsOf(etcd, base, last)
}
