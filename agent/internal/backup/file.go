package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// ErrNotSnapshot means that a file holds no etcd database in any form that is known.
var ErrNotSnapshot = errors.New("not a snapshot")

// BareCaveat is what to tell a user of a Snapshot that is Bare.
const BareCaveat = "a bare database: it has no checksum, so only its structure was checked, and it may lack writes that were only in its member's WAL"

// Files reads snapshots as people keep them: plain or a bare member/snap/db, inside any of gzip, zstd, age, zip and tar.
// Its paths are those that this process opens, and not host paths.
type Files struct {
	// Guard has the clusters whose room unpacking must not take.
	Guard room.Guard
	// KeysOf are the clusters whose backup.ageIdentity may open a file. KeysErr says why they are unknown.
	KeysOf  []config.Cluster
	KeysErr error
}

// Check verifies the snapshot in a file, and keeps nothing.
func (fs Files) Check(ctx context.Context, path string) (Snapshot, error) {
	return withFile(path, func(f *os.File) (Snapshot, error) {
		if isDatabase(f) {
			return inspectDatabase(ctx, f)
		}
		scratch, dir, err := roomiestScratch(fs.Guard)
		if err != nil {
			return Snapshot{}, err
		}
		defer func() { _ = scratch.Close() }()
		return fs.unpack(ctx, f, scratch, dir)
	})
}

// Unpack writes the snapshot in a file to dst, as a verified plain `etcdctl snapshot save` file.
// It returns what Check does, and leaves nothing behind if it fails.
func (fs Files) Unpack(ctx context.Context, path, dst string) (Snapshot, error) {
	return withFile(path, func(f *os.File) (s Snapshot, err error) {
		err = writeVerified(dst, func(plain *os.File) error {
			if s, err = fs.unpack(ctx, f, plain, filepath.Dir(dst)); err != nil || !s.Bare {
				return err
			}
			sum, _ := hex.DecodeString(s.Checksum())
			_, err := plain.WriteAt(sum, s.DatabaseSize-sha256.Size)
			return cmp.Or(err, plain.Truncate(s.DatabaseSize))
		})
		return s, err
	})
}

// IsPlain reports whether a file is a database as it lies. Checking one takes no key and no room.
func IsPlain(path string) bool {
	f, _, err := openRegular(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	return isDatabase(f)
}

func isDatabase(f *os.File) bool {
	head := make([]byte, headSize)
	n, _ := f.ReadAt(head, 0)
	return formatOf(head[:n]) == formatDatabase
}

// unpack writes the one database in f to the empty file plain, which lies in dir, and verifies it there.
func (fs Files) unpack(ctx context.Context, f, plain *os.File, dir string) (Snapshot, error) {
	u := unpacker{ctx: ctx, Files: fs, plain: plain, dir: dir}
	entry, err := u.run(f)
	if err != nil {
		return Snapshot{}, err
	}
	s, err := inspectDatabase(ctx, plain)
	s.Entry, s.Encrypted = entry, u.decrypted
	return s, inEntry(entry, err)
}

// inspectDatabase verifies a database with etcd's checksum, or a bare one. It describes a bare one as if it had been given its checksum.
func inspectDatabase(ctx context.Context, f *os.File) (s Snapshot, err error) {
	info, err := f.Stat()
	if err != nil {
		return s, err
	}
	size := info.Size()
	if s.Bare = !endsInChecksum(size); s.Bare {
		if size, err = bareSize(f, size); err != nil {
			return s, err
		}
	}
	check := newTrailerCheck()
	if _, err := io.Copy(check, cancellable(ctx, io.NewSectionReader(f, 0, size))); err != nil {
		return s, err
	}
	if s.Bare {
		check.seal()
	}
	s.DatabaseSize = check.size
	if s.sums.DatabaseSHA256, err = check.sum(); err == nil {
		s, err = describe(f, s)
	}
	if errors.Is(err, errNotEtcds) {
		return s, fmt.Errorf("%w: %w", ErrNotSnapshot, errNotEtcds)
	}
	return s, err
}

// bareSize is how much of a file without a checksum is the database. It fails for a snapshot that has lost its end.
func bareSize(f *os.File, fileSize int64) (int64, error) {
	extent, err := boltfile.Measure(f)
	if _, damaged := errors.AsType[boltfile.Damage](err); damaged {
		return 0, fmt.Errorf("%w: it was cut short or overwritten: %w", ErrDamaged, err)
	} else if err != nil {
		return 0, err
	}
	if fileSize%extent.PageSize != 0 || fileSize == extent.Size && extent.Copied {
		return 0, fmt.Errorf("%w: its %d bytes do not end in etcd's checksum, so it was cut short or added to", ErrDamaged, fileSize)
	}
	return extent.Size, nil
}

// cancellable fails once ctx has ended.
func cancellable(ctx context.Context, r io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		return r.Read(p)
	})
}

type readerFunc func(p []byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
