package backup

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
)

const copyBuffer = 256 << 10

// Save streams a snapshot into the store, and publishes it once it has been verified.
// client must talk to one member. Save does not prune.
func (r *Repository) Save(ctx context.Context, client pb.MaintenanceClient, o Origin, reason string) (Snapshot, error) {
	statusCtx, cancel := context.WithTimeout(ctx, stallTimeout)
	status, err := client.Status(statusCtx, &pb.StatusRequest{})
	cancel()
	if err != nil {
		return Snapshot{}, fmt.Errorf("ask etcd for its status: %w", err)
	}
	if answered := status.GetHeader().GetClusterId(); o.ClusterID == 0 {
		o.ClusterID = answered
	} else if answered != o.ClusterID {
		return Snapshot{}, fmt.Errorf("etcd answers as cluster %x, expected %x; run 'etcdboot status'", answered, o.ClusterID)
	}
	if err := r.checkRoom(r.leastSize(status.DbSizeInUse)); err != nil {
		return Snapshot{}, err
	}
	// The buffers would otherwise stay resident for minutes in an agent that is idle again.
	defer debug.FreeOSMemory()

	var suffix [4]byte
	_, _ = rand.Read(suffix[:])
	running, _ := etcd.ParseVersion(status.Version)
	s := Snapshot{
		Origin: o, Taken: r.now().UTC(), Reason: reason, Encrypted: len(r.recipients) > 0, Recipients: r.recipientsDigest(), format: formatVersion,
		Revision: status.GetHeader().GetRevision(), Version: etcd.Version{Major: running.Major, Minor: running.Minor},
	}
	s.Name = fmt.Sprintf("%s-%x", s.Taken.Format(nameTime), suffix)
	s.key = r.dataKey(s.Name, s.Encrypted)

	// The store sees the end of the pipe only after verification, so a bad stream never becomes an object.
	reader, writer := io.Pipe()
	stored := make(chan error, 1)
	go func() {
		err := r.store.Put(ctx, s.key, reader)
		reader.CloseWithError(err)
		stored <- err
	}()
	err = r.pack(ctx, client, status.DbSize, &s, r.limit(writer))
	writer.CloseWithError(err)
	if errors.Is(err, room.ErrNone) {
		r.misfit.Store(&misfit{s.Size + copyBuffer, status.DbSizeInUse})
	}
	if err = cmp.Or(err, <-stored); err != nil {
		return Snapshot{}, r.explainRoom(err)
	}
	r.misfit.Store(nil)
	crashpoint.Pass("storing a snapshot's data")
	if err := writeJSON(ctx, r.store, r.metadataKey(s.Name), metadata{formatVersion, s, s.sums}); err != nil {
		return Snapshot{}, err
	}
	crashpoint.Pass("publishing a snapshot")
	return s, nil
}

func (r *Repository) recipientsDigest() string {
	if len(r.recipients) == 0 {
		return ""
	}
	return fmt.Sprintf("%08x", crc32.Checksum([]byte(strings.Join(slices.Sorted(slices.Values(r.config.AgeRecipients)), "\n")), castagnoli))
}

// HasOtherKeys reports whether a snapshot is known to be encrypted otherwise than one saved now would be.
func (r *Repository) HasOtherKeys(s Snapshot) bool {
	return s.Encrypted != (len(r.recipients) > 0) || s.Recipients != "" && s.Recipients != r.recipientsDigest()
}

// pack writes the stored form of a snapshot to w, verifies it, and completes s.
func (r *Repository) pack(ctx context.Context, client pb.MaintenanceClient, expectedSize int64, s *Snapshot, w io.Writer) error {
	var stored storedCheck
	defer func() { s.Size, s.sums.StoredCRC32C = stored.size, stored.crc }()
	buffered := bufio.NewWriterSize(io.MultiWriter(w, &stored), copyBuffer)
	var packed io.Writer = buffered
	finishEncryption := func() error { return nil }
	if s.Encrypted {
		encrypted, err := age.Encrypt(buffered, r.recipients...)
		if err != nil {
			return fmt.Errorf("encrypt to backup.ageRecipients: %w", err)
		}
		packed, finishEncryption = encrypted, encrypted.Close
	}
	compressed, err := zstd.NewWriter(packed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false))
	if err != nil {
		return err
	}
	var plain io.Writer = compressed
	scratch := r.scratch(expectedSize)
	if s.ChecksumOnly = scratch == nil; scratch != nil {
		defer func() { _ = scratch.Close() }()
		plain = io.MultiWriter(compressed, r.limitScratch(scratch))
	}

	s.DatabaseSize, s.sums.DatabaseSHA256, err = receive(ctx, client, plain, r.progress)
	if err := cmp.Or(err, compressed.Close(), finishEncryption(), buffered.Flush()); err != nil {
		return err
	}
	if scratch == nil {
		return nil
	}
	if *s, err = describe(scratch, *s); errors.Is(err, ErrDamaged) {
		return fmt.Errorf("the snapshot that etcd sent is %w; check that member's disk, then run 'etcdboot reclone' on it", err)
	}
	return err
}

// storedCheck is written a stored object.
type storedCheck struct {
	size int64
	crc  uint32
}

func (c *storedCheck) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	c.crc = crc32.Update(c.crc, castagnoli, p)
	return len(p), nil
}
