package backup

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
)

// ErrNoIdentity means that a snapshot is encrypted and no key is configured to open it.
var ErrNoIdentity = errors.New("it is encrypted; set backup.ageIdentity to the file that holds the age secret key")

// maxWindow bounds the memory that a damaged zstd header can ask for.
const maxWindow = 32 << 20

// Fetch writes s, which List or Save returned, to dst as a verified plain `etcdctl snapshot save` file.
// It returns s with what the database itself says.
func (r *Repository) Fetch(ctx context.Context, s Snapshot, dst string) (Snapshot, error) {
	err := writeVerified(dst, func(f *os.File) (err error) {
		if err = r.unpack(ctx, s, f); err == nil {
			s, err = r.complete(ctx, f, s)
		}
		return err
	})
	return s, about(s, err)
}

// Verify checks all that Fetch does and keeps nothing. It returns s with what the database itself says.
// ChecksumOnly is set in the result if the root disk had no room to open the database.
func (r *Repository) Verify(ctx context.Context, s Snapshot) (Snapshot, error) {
	const likelyRatio = 10 // of a foreign backup, whose plain size is not recorded
	size := s.DatabaseSize
	if size == 0 {
		size = s.Size * likelyRatio
	}
	scratch := r.scratch(size)
	if s.ChecksumOnly = scratch == nil; scratch == nil {
		return s, about(s, cmp.Or(r.unpack(ctx, s, io.Discard), r.readThrough(ctx, s.ClusterID, s.point.chain)))
	}
	defer func() { _ = scratch.Close() }()
	err := r.unpack(ctx, s, r.limitScratch(scratch))
	if err == nil {
		s, err = r.complete(ctx, scratch, s)
	}
	return s, about(s, err)
}

// complete opens the snapshot that f holds, and adds the changes that belong to s.
func (r *Repository) complete(ctx context.Context, f *os.File, s Snapshot) (Snapshot, error) {
	s, err := describe(f, s)
	if err != nil || s.point.until == 0 {
		return s, err
	}
	return r.replay(ctx, f, s)
}

// VerifyStored checks that one of our snapshots is byte for byte what was published. It needs no age identity.
func (r *Repository) VerifyStored(ctx context.Context, s Snapshot) error {
	source, err := r.open(ctx, s)
	if err != nil {
		return about(s, err)
	}
	defer source.close()
	err = source.finish(s)
	for i := 0; i < len(s.point.chain) && err == nil; i++ {
		named, _ := parseSegment(s.point.chain[i].Name)
		if _, failure := r.download(ctx, named); failure != nil {
			err = SegmentError{named.Segment, failure}
		}
	}
	return about(s, err)
}

func about(s Snapshot, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("snapshot %s: %w", s.Name, err)
}

func (r *Repository) open(ctx context.Context, s Snapshot) (*source, error) {
	if s.Damage != "" {
		return nil, fmt.Errorf("%w: %s", ErrDamaged, s.Damage)
	}
	if s.format > formatVersion {
		return nil, fmt.Errorf("it has format %d and this etcdboot reads %d; use the newer etcdboot that wrote it", s.format, formatVersion)
	}
	object, err := r.store.Get(ctx, s.key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	} else if err != nil {
		return nil, err
	}
	return &source{ctx: ctx, object: object, progress: func(done int64) { r.progress(done, s.Size) }}, nil
}

// unpack writes the plain snapshot to w. It blames the snapshot only when neither the store nor w failed.
func (r *Repository) unpack(ctx context.Context, s Snapshot, w io.Writer) error {
	source, err := r.open(ctx, s)
	if err != nil {
		return err
	}
	defer source.close()
	identities, err := r.identities(s)
	if err != nil {
		return err
	}
	check, sink := newTrailerCheck(), &sink{Writer: w}
	decodeErr := decode(io.MultiWriter(sink, check), bufio.NewReaderSize(source, copyBuffer), s, identities)
	if sink.err != nil {
		return sink.err
	}
	if err := source.finish(s); err != nil {
		return err
	}
	if decodeErr != nil {
		return r.explainDecoding(decodeErr)
	}
	sum, err := check.sum()
	if err == nil && !s.Foreign && sum != s.sums.DatabaseSHA256 {
		return fmt.Errorf("%w: it holds another database than its metadata describes", ErrDamaged)
	}
	return err
}

// explainDecoding is for an object that was read whole. It takes nil.
func (r *Repository) explainDecoding(err error) error {
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return fmt.Errorf("no key in %s opens it; set backup.ageIdentity to the key of one of its recipients", r.config.AgeIdentity)
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return nil
}

func (r *Repository) identities(s Snapshot) ([]age.Identity, error) {
	if !s.Encrypted {
		return nil, nil
	}
	if r.config.AgeIdentity == "" {
		return nil, ErrNoIdentity
	}
	f, err := os.Open(r.root.Path(r.config.AgeIdentity))
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w (%w)", ErrNoIdentity, err)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	identities, err := age.ParseIdentities(f)
	if err != nil {
		// age's own message may quote part of the key.
		return nil, fmt.Errorf("%s holds no valid age secret key; expected the file that 'age-keygen' writes", r.config.AgeIdentity)
	}
	return identities, nil
}

func decode(w io.Writer, in io.Reader, s Snapshot, identities []age.Identity) (err error) {
	if s.Encrypted {
		if in, err = age.Decrypt(in, identities...); err != nil {
			return err
		}
	}
	switch s.Tool {
	case toolKubeAWS:
	case toolEtcdManager:
		if in, err = gzip.NewReader(in); err != nil {
			return err
		}
	default:
		// With no goroutine of its own, the decoder has stopped reading when this returns.
		decoder, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		in = decoder
	}
	_, err = io.Copy(w, in)
	return err
}

// source reads a stored object, and remembers whether the store failed.
type source struct {
	ctx      context.Context
	object   io.ReadCloser
	progress func(done int64)
	stored   storedCheck
	err      error
}

func (s *source) Read(p []byte) (n int, err error) {
	if s.err == nil {
		s.err = s.ctx.Err()
	}
	if s.err != nil {
		return 0, s.err
	}
	n, s.err = s.object.Read(p)
	_, _ = s.stored.Write(p[:n])
	s.progress(s.stored.size)
	return n, s.err
}

// finish reads the rest, and compares the whole with what was published.
func (s *source) finish(published Snapshot) error {
	if _, err := io.Copy(io.Discard, bufio.NewReaderSize(s, copyBuffer)); err != nil {
		return fmt.Errorf("read it from the store: %w", err)
	}
	if !published.Foreign && s.stored != (storedCheck{published.Size, published.sums.StoredCRC32C}) {
		return fmt.Errorf("%w: it has changed in the store since it was published", ErrDamaged)
	}
	return nil
}

func (s *source) close() { _ = s.object.Close() }

// sink remembers whether writing failed.
type sink struct {
	io.Writer
	err error
}

func (s *sink) Write(p []byte) (n int, err error) {
	n, s.err = s.Writer.Write(p)
	return n, s.err
}
