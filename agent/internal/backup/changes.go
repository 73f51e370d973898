package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// A segment's name says all that a plan needs, so that one write publishes it: its first and last revision,
// the time of the last, its plain size, and the CRC-32C of what is stored.
var segmentName = regexp.MustCompile(`^(\d{19})-(\d{19})-(\d{8}T\d{6}\.\d{6}Z)-(\d{1,10})-([0-9a-f]{8})\.zst(\.age)?$`)

const segmentTime = "20060102T150405.000000Z"

// segment is what a name says.
type segment struct {
	decide.Segment
	plainSize int64
	crc       uint32
	encrypted bool
}

func (s segment) name() string {
	name := fmt.Sprintf("%019d-%019d-%s-%d-%08x.zst", s.First, s.Last, s.Until.UTC().Format(segmentTime), s.plainSize, s.crc)
	if s.encrypted {
		return name + ".age"
	}
	return name
}

func parseSegment(key string) (s segment, ok bool) {
	parts := segmentName.FindStringSubmatch(path.Base(key))
	if parts == nil {
		return s, false
	}
	s.Name, s.encrypted = key, parts[6] != ""
	s.First, _ = strconv.ParseInt(parts[1], 10, 64)
	s.Last, _ = strconv.ParseInt(parts[2], 10, 64)
	s.Until, _ = time.Parse(segmentTime, parts[3])
	s.plainSize, _ = strconv.ParseInt(parts[4], 10, 64)
	crc, _ := strconv.ParseUint(parts[5], 16, 32)
	s.crc = uint32(crc)
	return s, s.First > 0 && s.First <= s.Last && s.Last < decide.Latest
}

func (r *Repository) changesDir(clusterID uint64) string {
	return path.Join(r.cluster, "changes", strconv.FormatUint(clusterID, 16))
}

// Changes lists a cluster's segments. They lie in directories of one page each, which can be listed side by side.
func (r *Repository) Changes(ctx context.Context, clusterID uint64) (decide.Changes, error) {
	dirs, err := r.store.List(ctx, r.changesDir(clusterID))
	if err != nil {
		return nil, err
	}
	dirs = slices.DeleteFunc(dirs, func(e store.Entry) bool { return !e.IsDir })
	found := make([]decide.Changes, len(dirs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listWorkers)
	for i, dir := range dirs {
		group.Go(func() error {
			dir := path.Join(r.changesDir(clusterID), dir.Name)
			entries, err := r.store.List(ctx, dir)
			for _, e := range entries {
				if s, ok := parseSegment(path.Join(dir, e.Name)); ok && !e.IsDir && e.Size > 0 {
					found[i] = append(found[i], s.Segment)
				}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := slices.Concat(found...)
	slices.SortFunc(all, func(a, b decide.Segment) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(a.Name, b.Name))
	})
	return all, nil
}

// SegmentError names the segment that a failure is about.
type SegmentError struct {
	decide.Segment
	Err error
}

func (e SegmentError) Error() string {
	return fmt.Sprintf("the changes of %s (%s): %v", decide.Revisions(e.First, e.Last), e.Name, e.Err)
}

func (e SegmentError) Unwrap() error { return e.Err }

// download returns a segment as it was shipped. It needs no age identity.
func (r *Repository) download(ctx context.Context, s segment) ([]byte, error) {
	object, err := r.store.Get(ctx, s.Name)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("%w: it is gone from the store", ErrDamaged)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = object.Close() }()
	// Neither zstd nor age adds as much.
	stored, err := io.ReadAll(io.LimitReader(object, 2*s.plainSize+maxMetadata))
	if err == nil && crc32.Checksum(stored, castagnoli) != s.crc {
		err = fmt.Errorf("%w: it has changed in the store since it was shipped", ErrDamaged)
	}
	return stored, err
}

// openSegment returns a segment's plain form.
func (r *Repository) openSegment(ctx context.Context, s segment, decoder *zstd.Decoder) ([]byte, error) {
	stored, err := r.download(ctx, s)
	if err != nil {
		return nil, err
	}
	if s.encrypted {
		identities, err := r.identities(Snapshot{Encrypted: true})
		if err != nil {
			return nil, err
		}
		decrypted, err := age.Decrypt(bytes.NewReader(stored), identities...)
		if err == nil {
			stored, err = io.ReadAll(decrypted)
		}
		if err != nil {
			return nil, r.explainDecoding(err)
		}
	}
	plain, err := decoder.DecodeAll(stored, make([]byte, 0, s.plainSize))
	return plain, r.explainDecoding(err)
}

// readAhead is how many segments are downloaded while one is worked on.
const readAhead = 3

// readSegments visits a chain in order.
func (r *Repository) readSegments(ctx context.Context, clusterID uint64, chain decide.Changes, visit func(s decide.Segment, follows digest, body []byte) error) error {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
	if err != nil {
		return err
	}
	defer decoder.Close()
	type opened struct {
		plain []byte
		err   error
	}
	var ahead []chan opened
	var readers errgroup.Group
	defer func() { _ = readers.Wait() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for i, s := range chain {
		for next := len(ahead); next < min(i+1+readAhead, len(chain)); next++ {
			done := make(chan opened, 1)
			ahead = append(ahead, done)
			readers.Go(func() error {
				named, _ := parseSegment(chain[next].Name)
				plain, err := r.openSegment(ctx, named, decoder)
				done <- opened{plain, err}
				return nil
			})
		}
		o := <-ahead[i]
		header, body, err := readHeader(o.plain)
		if err = cmp.Or(o.err, ctx.Err(), err); err == nil && header.ClusterID != clusterID {
			err = fmt.Errorf("%w: it is of cluster %x", ErrDamaged, header.ClusterID)
		} else if err == nil {
			err = visit(s, header.Follows, body)
		}
		if err != nil {
			return SegmentError{s, err}
		}
	}
	return nil
}

// RevisionAt reads the last revision that a segment had received by a time. It is 0 if all came later.
func (r *Repository) RevisionAt(ctx context.Context, clusterID uint64, s decide.Segment, t time.Time) (revision int64, err error) {
	err = r.readSegments(ctx, clusterID, decide.Changes{s}, func(_ decide.Segment, _ digest, body []byte) error {
		// After the clock was set back, a later revision has an earlier time.
		passed := false
		return readChanges(body, s.First, s.Last, func(c change) error {
			if passed = passed || c.received.After(t); !passed {
				revision = c.revision
			}
			return nil
		})
	})
	return revision, err
}

// VerifyChanges reads segments back one by one, and returns what is wrong with each.
// Without an age identity, encrypted ones are only compared with their checksums, and opened is false.
func (r *Repository) VerifyChanges(ctx context.Context, clusterID uint64, changes decide.Changes) (damaged []SegmentError, opened bool, err error) {
	failures := make([]error, len(changes))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(1 + readAhead)
	for i := range changes {
		group.Go(func() error {
			if failures[i] = r.readThrough(ctx, clusterID, changes[i:i+1]); errors.Is(failures[i], ErrDamaged) || errors.Is(failures[i], ErrNoIdentity) {
				return nil
			}
			return failures[i]
		})
	}
	err, opened = group.Wait(), true
	for _, failure := range failures {
		if segment, ok := errors.AsType[SegmentError](failure); ok && errors.Is(failure, ErrDamaged) {
			damaged = append(damaged, segment)
		}
		opened = opened && !errors.Is(failure, ErrNoIdentity)
	}
	return damaged, opened, err
}

// readThrough checks a chain as far as that needs no database.
func (r *Repository) readThrough(ctx context.Context, clusterID uint64, chain decide.Changes) error {
	return r.readSegments(ctx, clusterID, chain, func(segment decide.Segment, _ digest, body []byte) error {
		return readChanges(body, segment.First, segment.Last, func(change) error { return nil })
	})
}
