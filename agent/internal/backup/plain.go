package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Plain makes verified `etcdctl snapshot save` files of one snapshot, for a command. They hold every secret,
// so each is private and has no name until it is whole: even a kill leaves nothing behind.
type Plain struct {
	guard room.Guard
	// size is the most that the file takes, or 0 if that is unknown.
	size int64
	// fill writes to an empty file that lies in dir.
	fill func(ctx context.Context, f *os.File, dir string) (Snapshot, error)
}

// Plain is of a snapshot that Find returned.
func (r *Repository) Plain(s Snapshot) Plain {
	return Plain{r.guard, s.DatabaseSize, func(ctx context.Context, f *os.File, dir string) (Snapshot, error) {
		w, err := limitUnpacking(r.guard, f, dir)
		if err == nil {
			err = r.unpack(ctx, s, w)
		}
		if err != nil {
			return s, about(s, err)
		}
		whole, err := r.complete(ctx, f, s)
		return whole, about(s, err)
	}}
}

// Plain is of the snapshot in a file.
func (fs Files) Plain(path string) Plain {
	return Plain{guard: fs.Guard, fill: func(ctx context.Context, plain *os.File, dir string) (Snapshot, error) {
		s, err := withFile(path, func(f *os.File) (Snapshot, error) { return fs.unpack(ctx, f, plain, dir) })
		if err != nil || !s.Bare {
			return s, err
		}
		sum, _ := hex.DecodeString(s.Checksum())
		_, err = plain.WriteAt(sum, s.DatabaseSize-sha256.Size)
		return s, cmp.Or(err, plain.Truncate(s.DatabaseSize))
	}}
}

// Open returns a file that is gone once it is closed.
func (p Plain) Open(ctx context.Context) (*os.File, Snapshot, error) {
	f, dir, err := roomiestScratch(p.guard)
	if err != nil {
		return nil, Snapshot{}, err
	}
	s, err := p.write(ctx, f, dir)
	if err != nil {
		_ = f.Close()
		return nil, s, err
	}
	return f, s, nil
}

// write checks the size first, because replaying changes cannot be stopped at a limit.
func (p Plain) write(ctx context.Context, f *os.File, dir string) (Snapshot, error) {
	space, err := p.guard.Measure(dir)
	if err != nil {
		return Snapshot{}, err
	} else if spare := space.SpareToUnpack(); p.size > spare {
		return Snapshot{}, fmt.Errorf("%w in %s: the snapshot takes up to %s, and %s can be spared; free some space there", room.ErrNone, dir, text.Bytes(p.size), text.Bytes(spare))
	}
	s, err := p.fill(ctx, f, dir)
	crashpoint.Pass("unpacking a snapshot")
	return s, err
}

// Export makes a file at a path of this process. It never replaces one.
func (p Plain) Export(ctx context.Context, path string) (Snapshot, error) {
	exists := fmt.Errorf("%s exists, and is left as it is; give the name of a new file, or remove it first", path)
	if _, err := os.Lstat(path); err == nil {
		return Snapshot{}, exists
	}
	dir := filepath.Dir(path)
	f, err := newDraft(dir)
	if err != nil {
		return Snapshot{}, fmt.Errorf("cannot make a file in %s: %w", dir, hostfs.Cause(err))
	}
	defer f.discard()
	if err := p.checkLasting(dir, p.size); err != nil {
		return Snapshot{}, err
	}
	s, err := p.write(ctx, f.File, dir)
	if err != nil {
		return s, err
	}
	// The size of a packed file shows only now.
	if err := cmp.Or(f.Sync(), p.checkLasting(dir, 1)); err != nil {
		return s, err
	}
	if err = f.publish(path); errors.Is(err, fs.ErrExist) {
		return s, exists
	} else if err != nil {
		return s, fmt.Errorf("cannot make %s: %w", path, hostfs.Cause(err))
	}
	return s, hostfs.Sync(dir)
}

func (p Plain) checkLasting(dir string, size int64) error {
	_, err := p.guard.Check(dir, decide.Lasting, size)
	if errors.Is(err, room.ErrNone) {
		return fmt.Errorf("%w; export to another filesystem, or to - for standard output", err)
	}
	return err
}

// draft is a file on its way to a name. Where the filesystem has no files without one, as NFS, it has a hidden one meanwhile.
type draft struct {
	*os.File
	hidden string
}

func newDraft(dir string) (draft, error) {
	f, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	if errors.Is(err, errors.ErrUnsupported) {
		return newHiddenDraft(dir)
	}
	return draft{File: f}, err
}

func newHiddenDraft(dir string) (draft, error) {
	f, err := os.CreateTemp(dir, ".etcdboot-export-*")
	if err != nil {
		return draft{}, err
	}
	return draft{f, f.Name()}, nil
}

// publish fails with fs.ErrExist rather than replace a file.
func (d draft) publish(path string) error {
	if d.hidden == "" {
		return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", d.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
	}
	// FAT has no links, and NFS no such rename.
	err := unix.Renameat2(unix.AT_FDCWD, d.hidden, unix.AT_FDCWD, path, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) {
		return os.Link(d.hidden, path)
	}
	return err
}

func (d draft) discard() {
	if _ = d.Close(); d.hidden != "" {
		_ = os.Remove(d.hidden)
	}
}
