package backup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"path"
	"sync"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// segmentSize is the plain size at which a segment goes out before its time. One fills while one is uploaded.
	segmentSize = 4 << 20
	// segmentsPerDir fits one page of a listing.
	segmentsPerDir = 900
	// askTimeout is for a question to etcd, and storeTimeout for a listing or an upload.
	askTimeout, storeTimeout = 10 * time.Second, time.Minute
	// lastTimeout is for what has been received when the stream is stopped.
	lastTimeout = 3 * time.Second
)

// batch is a segment that is still in memory.
type batch struct {
	decide.Segment
	plain []byte
	// current is when etcd last had nothing later.
	current time.Time
}

type shipper struct {
	*Repository
	conn      grpc.ClientConnInterface
	clusterID uint64
	version   etcd.Version
	// full hands over a batch that can take no more. The watch waits meanwhile.
	full chan batch

	mu      sync.Mutex
	filling batch
	last    digest
	leases  map[int64]bool

	encoder *zstd.Encoder
	dir     string
	count   int
}

// Ship sends the changes of the member behind conn to the store at every interval, until ctx ends or something fails.
// It writes nothing while there are none. It reports where it begins, and each segment that is stored.
func (r *Repository) Ship(ctx context.Context, conn grpc.ClientConnInterface, clusterID uint64, every time.Duration, report func(decide.Shipped)) error {
	s := &shipper{Repository: r, conn: conn, clusterID: clusterID, full: make(chan batch), leases: map[int64]bool{}}
	shipped, err := s.resume(ctx)
	if err != nil {
		return err
	}
	report(shipped)
	store := func(ctx context.Context, b batch) error {
		if b.First == 0 {
			return nil
		} else if b.First != shipped.Revision+1 {
			return fmt.Errorf("revision %d was not shipped", shipped.Revision+1)
		} else if err := s.upload(ctx, b); err != nil {
			return err
		}
		shipped.Revision, shipped.Current = b.Last, b.current
		report(shipped)
		return nil
	}

	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	ended, after := make(chan error, 1), shipped.Revision
	watcher.Go(func() { ended <- s.watch(watching, after) })

	// What the last leader did not ship has waited long enough.
	for due := time.NewTimer(min(every, time.Second/2)); err == nil; {
		select {
		case b := <-s.full:
			err = store(ctx, b)
		case <-due.C:
			due.Reset(every)
			err = store(ctx, s.take())
		case err := <-ended:
			// It is committed, even if etcd is gone.
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastTimeout)
			defer cancel()
			return cmp.Or(store(last, s.take()), err)
		}
	}
	return err
}

// resume finds where the stream goes on.
func (s *shipper) resume(ctx context.Context) (decide.Shipped, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	stored, err := s.Cluster(ctx, record.ID(s.clusterID))
	if err != nil {
		return decide.Shipped{}, err
	}
	status, err := pb.NewMaintenanceClient(s.conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return decide.Shipped{}, fmt.Errorf("ask etcd for its status: %w", err)
	}
	s.version, _ = etcd.ParseVersion(status.Version)
	// It is linearizable and follows the listing, so no revision that was shipped can lie beyond it.
	now, err := pb.NewKVClient(s.conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true})
	if err != nil {
		return decide.Shipped{}, fmt.Errorf("ask etcd for its revision: %w", err)
	}
	revisions, err := stored.ResumeAfter(now.GetHeader().GetRevision())
	for _, after := range revisions {
		if compacted, err := s.compacted(ctx, after); err != nil || !compacted {
			return stored.Resumed(after), err
		}
	}
	return decide.Shipped{}, cmp.Or(err, ErrOvertaken)
}

// compacted reports whether a compaction has gone beyond a revision.
func (s *shipper) compacted(ctx context.Context, revision int64) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	_, err := pb.NewKVClient(s.conn).Range(ctx, &pb.RangeRequest{Key: []byte{0}, CountOnly: true, Serializable: true, Revision: revision})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
		return true, nil
	}
	return false, err
}

func (s *shipper) follow(last digest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = last
}

func (s *shipper) knowsLease(id int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.leases[id]
	s.leases[id] = true
	return known
}

// append adds a whole revision, and waits if the batch is then full and the last one is still on its way.
func (s *shipper) append(ctx context.Context, fields []byte, revision int64, sum digest, received time.Time, current bool) error {
	s.mu.Lock()
	b := &s.filling
	if b.First == 0 {
		header, _ := json.Marshal(segmentHeader{segmentFormat, s.clusterID, s.last}) // Numbers always encode.
		b.First, b.plain = revision, append(header, '\n')
	}
	b.plain, b.Last, b.Until, s.last = append(b.plain, fields...), revision, received, sum
	if current {
		b.current = received
	}
	full := len(b.plain) >= segmentSize
	s.mu.Unlock()
	if !full {
		return nil
	}
	select {
	case s.full <- s.take():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *shipper) take() (b batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, s.filling = s.filling, batch{}
	clear(s.leases)
	return b
}

func (s *shipper) upload(ctx context.Context, b batch) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if decide.MayDropDeletes(s.version) {
		if compacted, err := s.compacted(ctx, b.First-1); err != nil || compacted {
			return cmp.Or(err, fmt.Errorf("%w: etcd %s may leave deletes out of a watch when it compacts", ErrOvertaken, s.version))
		}
	}
	stored, err := s.pack(b.plain)
	if err = cmp.Or(err, s.checkRoom(int64(len(stored)))); err != nil {
		return err
	}
	if s.count%segmentsPerDir == 0 {
		s.dir = path.Join(s.changesDir(s.clusterID), fmt.Sprintf("%019d", b.First))
	}
	s.count++
	named := segment{b.Segment, int64(len(b.plain)), crc32.Checksum(stored, castagnoli), len(s.recipients) > 0}
	return s.store.Put(ctx, path.Join(s.dir, named.name()), bytes.NewReader(stored))
}

func (s *shipper) pack(plain []byte) (_ []byte, err error) {
	if s.encoder == nil {
		s.encoder, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
		if err != nil {
			return nil, err
		}
	}
	compressed := s.encoder.EncodeAll(plain, nil)
	if len(s.recipients) == 0 {
		return compressed, nil
	}
	var stored bytes.Buffer
	encrypted, err := age.Encrypt(&stored, s.recipients...)
	if err != nil {
		return nil, fmt.Errorf("encrypt to backup.ageRecipients: %w", err)
	}
	_, err = encrypted.Write(compressed)
	err = cmp.Or(err, encrypted.Close())
	return stored.Bytes(), err
}
