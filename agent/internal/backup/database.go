package backup

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// trailerCheck is written a whole snapshot: a database followed by its SHA-256.
type trailerCheck struct {
	hash hash.Hash
	// tail is the last bytes seen, not hashed because they may be the trailer.
	tail []byte
	size int64
}

func newTrailerCheck() *trailerCheck { return &trailerCheck{hash: sha256.New()} }

func (c *trailerCheck) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	if body := len(p) - sha256.Size; body >= 0 {
		c.hash.Write(c.tail)
		c.hash.Write(p[:body])
		c.tail = append(c.tail[:0], p[body:]...)
	} else if c.tail = append(c.tail, p...); len(c.tail) > sha256.Size {
		body := len(c.tail) - sha256.Size
		c.hash.Write(c.tail[:body])
		c.tail = c.tail[body:]
	}
	return len(p), nil
}

// sum returns the checksum, if the snapshot is whole.
func (c *trailerCheck) sum() (string, error) {
	const sector = 512
	if c.size < sector || c.size%sector != sha256.Size {
		return "", fmt.Errorf("%w: its %d bytes do not end in etcd's checksum, so it was cut short or not made by 'etcdctl snapshot save'", ErrDamaged, c.size)
	}
	if !bytes.Equal(c.hash.Sum(nil), c.tail) {
		return "", fmt.Errorf("%w: it does not match etcd's checksum", ErrDamaged)
	}
	return hex.EncodeToString(c.tail), nil
}

// InspectFile verifies a plain `etcdctl snapshot save` file, and reads its revision and version.
func InspectFile(path string) (Snapshot, error) {
	f, err := os.Open(path)
	if err != nil {
		return Snapshot{}, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return Snapshot{}, err
	}
	if !info.Mode().IsRegular() {
		return Snapshot{}, fmt.Errorf("%s is not a regular file; expected what 'etcdctl snapshot save' writes", path)
	}
	check := newTrailerCheck()
	if _, err := io.Copy(check, f); err != nil {
		return Snapshot{}, err
	}
	s := Snapshot{Name: filepath.Base(path), Taken: info.ModTime().UTC(), Size: check.size, DatabaseSize: check.size}
	if s.sums.DatabaseSHA256, err = check.sum(); err == nil {
		s, err = describe(f, s)
	}
	if err != nil {
		return Snapshot{}, fmt.Errorf("snapshot %s: %w", path, err)
	}
	return s, nil
}

// Checksum is etcd's own, of the database.
func (s Snapshot) Checksum() string { return s.sums.DatabaseSHA256 }

// walkDatabase visits every key, which catches a database that was already bad when etcd checksummed it.
// bbolt's own Check is not used: it runs in a goroutine of its own, where a bad page kills the process.
func walkDatabase(f *os.File) (revision int64, version etcd.Version, err error) {
	err = viewDatabase(f, func(tx *bolt.Tx) error {
		if tx.Bucket(schema.Key.Name()) == nil || tx.Bucket(schema.Meta.Name()) == nil {
			return fmt.Errorf("%w: its database is not etcd's", ErrDamaged)
		}
		if err := tx.ForEach(checkOrder); err != nil {
			return err
		}
		revision, version = revisionOf(tx), versionOf(tx)
		return nil
	})
	return revision, version, err
}

// describe completes s with what its database says.
func describe(f *os.File, s Snapshot) (Snapshot, error) {
	revision, version, err := walkDatabase(f)
	if err != nil {
		return s, err
	}
	s.Revision, s.Version = revision, cmp.Or(version, s.Version)
	err = viewDatabase(f, func(tx *bolt.Tx) (err error) {
		s.Access, err = accessOf(tx)
		return err
	})
	return s, err
}

func viewDatabase(f *os.File, view func(*bolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%w: its database has a bad page: %v", ErrDamaged, fault)
		}
	}()
	// bbolt closes what it opens, and f may have no name any more.
	db, err := bolt.Open(f.Name(), 0, &bolt.Options{ReadOnly: true, OpenFile: func(name string, _ int, _ fs.FileMode) (*os.File, error) {
		fd, _, errno := syscall.Syscall(syscall.SYS_FCNTL, f.Fd(), syscall.F_DUPFD_CLOEXEC, 0)
		if errno != 0 {
			return nil, errno
		}
		return os.NewFile(fd, name), nil
	}})
	if _, isSystem := errors.AsType[syscall.Errno](err); isSystem {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: it holds no etcd database: %w", ErrDamaged, err)
	}
	defer func() { _ = db.Close() }()
	return db.View(view)
}

func checkOrder(name []byte, bucket *bolt.Bucket) error {
	var previous []byte
	return bucket.ForEach(func(key, _ []byte) error {
		if previous != nil && bytes.Compare(previous, key) >= 0 {
			return fmt.Errorf("%w: the keys in its %q bucket are out of order", ErrDamaged, name)
		}
		previous = key
		return nil
	})
}

// revisionOf is the revision at which etcd would start: compaction may have removed the last key.
func revisionOf(tx *bolt.Tx) int64 {
	meta := tx.Bucket(schema.Meta.Name())
	last, _ := tx.Bucket(schema.Key.Name()).Cursor().Last()
	revision := int64(1)
	for _, encoded := range [][]byte{last, meta.Get(schema.ScheduledCompactKeyName), meta.Get(schema.FinishedCompactKeyName)} {
		if len(encoded) >= 8 {
			revision = max(revision, int64(binary.BigEndian.Uint64(encoded)))
		}
	}
	return revision
}

func versionOf(tx *bolt.Tx) etcd.Version {
	text := tx.Bucket(schema.Meta.Name()).Get(schema.MetaStorageVersionName)
	if cluster := tx.Bucket(schema.Cluster.Name()); text == nil && cluster != nil {
		text = cluster.Get(schema.ClusterClusterVersionKeyName)
	}
	// A new cluster starts at 3.0, which only says that its members have yet to compare versions.
	if version, _ := etcd.ParseVersion(string(text)); version.Minor > 0 {
		return version
	}
	return etcd.Version{}
}
