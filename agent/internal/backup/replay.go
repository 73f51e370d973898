package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// replay writes a point's changes into the file that holds its snapshot, as the rows that etcd wrote for them.
// No etcd runs meanwhile, so no lease can end and no limit on requests applies. The file is a plain snapshot again afterwards.
func (r *Repository) replay(ctx context.Context, f *os.File, s Snapshot) (Snapshot, error) {
	if s.Revision > s.point.until && !s.point.latest {
		return s, fmt.Errorf("its snapshot proves to be at revision %d already; use that, or an earlier snapshot", s.Revision)
	}
	if err := boltfile.AddEmptyFreelist(f); err != nil {
		return s, err
	}
	// The file may have no name.
	db, err := bbolt.Open(fmt.Sprint("/proc/self/fd/", f.Fd()), 0o600, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, NoSync: true, NoGrowSync: true})
	if err != nil {
		return s, err
	}
	var size int64
	err = r.readSegments(ctx, s.ClusterID, s.point.chain, func(segment decide.Segment, follows digest, body []byte) error {
		return db.Update(func(tx *bbolt.Tx) error { return replaySegment(tx, &s, segment, follows, body) })
	})
	err = cmp.Or(err, db.View(func(tx *bbolt.Tx) error { size = tx.Size(); return nil }))
	if err = errors.Join(err, db.Close()); err == nil && s.Revision < s.point.until {
		err = fmt.Errorf("its changes end at revision %d", s.Revision)
	}
	if err != nil {
		return s, err
	}
	sum := sha256.New()
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(f, 0, size), make([]byte, copyBuffer)); err != nil {
		return s, err
	}
	s.DatabaseSize, s.sums.DatabaseSHA256 = size+sha256.Size, fmt.Sprintf("%x", sum.Sum(nil))
	_, err = f.WriteAt(sum.Sum(nil), size)
	return s, cmp.Or(err, f.Truncate(s.DatabaseSize))
}

// replaySegment moves s on. What the database has already is compared, so two histories are never joined.
func replaySegment(tx *bbolt.Tx, s *Snapshot, segment decide.Segment, follows digest, body []byte) error {
	keys := tx.Bucket(schema.Key.Name())
	leases, err := tx.CreateBucketIfNotExists(schema.Lease.Name())
	if err != nil {
		return err
	}
	// Rows only ever come last.
	keys.FillPercent = 1
	var compacted int64
	if mark := tx.Bucket(schema.Meta.Name()).Get(schema.ScheduledCompactKeyName); len(mark) >= 8 {
		compacted = int64(binary.BigEndian.Uint64(mark))
	}
	compare := func(revision int64, shipped digest) error {
		if revision > compacted && shipped != 0 && shipped != digestOf(keys, revision) {
			return fmt.Errorf("%w: it is of another history, in which revision %d differs", ErrDamaged, revision)
		}
		return nil
	}
	if segment.First > s.Revision+1 {
		return fmt.Errorf("%w: the database is only at revision %d", ErrDamaged, s.Revision)
	} else if err := compare(segment.First-1, follows); err != nil {
		return err
	}
	return readChanges(body, segment.First, segment.Last, func(c change) error {
		if c.revision > s.point.until {
			return nil
		}
		if c.revision > s.Revision {
			s.Revision, s.Taken = c.revision, c.received
			return errors.Join(putLeases(leases, c), putRows(keys, c))
		}
		var shipped digest
		for _, row := range c.rows {
			shipped = shipped.with(row.keyValue)
		}
		return compare(c.revision, shipped)
	})
}

func digestOf(keys *bbolt.Bucket, revision int64) (d digest) {
	prefix, cursor := binary.BigEndian.AppendUint64(nil, uint64(revision)), keys.Cursor()
	for key, value := cursor.Seek(prefix); bytes.HasPrefix(key, prefix); key, value = cursor.Next() {
		d = d.with(value)
	}
	return d
}

func putRows(keys *bbolt.Bucket, c change) error {
	var buffer [18]byte
	for i, row := range c.rows {
		key := mvcc.RevToBytes(mvcc.Revision{Main: c.revision, Sub: int64(i)}, buffer[:17])
		if row.deleted {
			key = append(key, 't')
		}
		if err := keys.Put(key, row.keyValue); err != nil {
			return err
		}
	}
	return nil
}

// endedLeaseTTL is for a lease that had ended before its TTL could be asked. Without a lease, its keys would stay for ever.
const endedLeaseTTL = 60

func putLeases(leases *bbolt.Bucket, c change) error {
	for _, value := range c.leases {
		var lease leasepb.Lease
		if err := proto.Unmarshal(value, &lease); err != nil {
			return fmt.Errorf("%w: a lease of revision %d is unreadable", ErrDamaged, c.revision)
		}
		key := binary.BigEndian.AppendUint64(nil, uint64(lease.ID))
		if lease.TTL <= 0 && leases.Get(key) != nil {
			continue
		} else if lease.TTL <= 0 {
			lease.TTL = endedLeaseTTL
		}
		value, err := proto.Marshal(&lease)
		if err = cmp.Or(err, leases.Put(key, value)); err != nil {
			return err
		}
	}
	return nil
}
