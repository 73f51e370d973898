package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sync/semaphore"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
)

// directory is a store at a host path.
type directory struct {
	root hostfs.Root
	path string
	// seen is set once the directory has existed; from then on its absence is a fault.
	seen atomic.Bool
	// own is true for one that comes and goes with the data volume.
	own bool
}

// reachable tells a directory that nobody has made yet from one whose filesystem is missing.
func (d *directory) reachable() error {
	if d.own {
		return nil
	}
	_, statErr := os.Stat(d.root.Path(d.path)) // first, because it triggers an automount
	if err := d.checkMounts(); err != nil {
		return err
	}
	if statErr == nil {
		d.seen.Store(true)
		return nil
	}
	if !errors.Is(statErr, fs.ErrNotExist) {
		return fmt.Errorf("backup directory: %w", statErr)
	}
	_, parentErr := os.Stat(d.root.Path(path.Dir(d.path)))
	_, linkErr := os.Lstat(d.root.Entry(d.path))
	if danglingLink := linkErr == nil; parentErr != nil || danglingLink || d.seen.Load() {
		return fmt.Errorf("backup directory %s is missing; mount it, or if it is new run 'mkdir -p %[1]s'", d.path)
	}
	return nil
}

// checkMounts fails if fstab or a mount unit puts a filesystem at or above the directory, and it is not there.
func (d *directory) checkMounts() error {
	fstab, err := volume.Fstab(d.root)
	if err != nil {
		return err
	}
	for dir := d.path; dir != "/"; dir = path.Dir(dir) {
		declared := "/etc/systemd/system/" + unit.UnitNamePathEscape(dir) + ".mount"
		info, err := os.Stat(d.root.Path(declared))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && len(path.Base(declared)) <= syscall.NAME_MAX {
			// What is mounted needs no declaration.
			if mounted, _ := mountinfo.Mounted(d.root.Path(dir)); !mounted {
				return fmt.Errorf("backup directory %s: cannot tell whether %s is a mount point, because %s cannot be read: %w; check the root disk, or run as root",
					d.path, dir, declared, hostfs.Cause(err))
			}
		}
		if err != nil || !info.Mode().IsRegular() {
			if _, listed := fstab[dir]; !listed {
				continue
			}
			declared = "/etc/fstab"
		}
		if mounted, err := mountinfo.Mounted(d.root.Path(dir)); err != nil || !mounted {
			return fmt.Errorf("backup directory %s: %s names the mount point %s, and nothing is mounted there; run 'mount %[3]s'",
				d.path, declared, dir)
		}
	}
	return nil
}

// listings holds a semaphore for each directory, so that one on a dead mount costs one thread however often it is asked.
var listings sync.Map

// List returns when ctx ends even if a network filesystem hangs.
func (d *directory) List(ctx context.Context, dir string) ([]Entry, error) {
	var entries []Entry
	done := make(chan error, 1)
	stored, _ := listings.LoadOrStore(string(d.root)+d.path, semaphore.NewWeighted(1))
	if turn := stored.(*semaphore.Weighted); turn.Acquire(ctx, 1) == nil {
		go func() {
			defer turn.Release(1)
			var err error
			entries, err = d.list(dir)
			done <- err
		}()
	}
	select {
	case err := <-done:
		return entries, err
	case <-ctx.Done():
		return nil, fmt.Errorf("backup directory %s did not answer: %w", d.path, ctx.Err())
	}
}

func (d *directory) list(dir string) ([]Entry, error) {
	if err := d.reachable(); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(d.root.Path(d.path, dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []Entry
	for _, file := range files {
		info, err := os.Stat(d.root.Path(d.path, dir, file.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed since the listing
		} else if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{Name: file.Name(), IsDir: info.IsDir(), Size: info.Size(), Modified: info.ModTime()})
	}
	return entries, nil
}

func (d *directory) Get(_ context.Context, key string) (io.ReadCloser, error) {
	if err := d.reachable(); err != nil {
		return nil, err
	}
	f, err := os.Open(d.root.Path(d.path, key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is %w", key, ErrNotFound)
	} else if err != nil {
		return nil, err
	}
	return f, nil
}

func (d *directory) Put(_ context.Context, key string, r io.Reader) error {
	if err := d.reachable(); err != nil {
		return err
	}
	// Snapshots hold every secret of the cluster.
	if err := hostfs.MkdirAll(d.root.Path(d.path, path.Dir(key)), 0o700); err != nil {
		return err
	}
	d.seen.Store(true)
	return hostfs.WriteFrom(d.root.Path(d.path, key), r, 0o600)
}

func (d *directory) Delete(_ context.Context, key string) error {
	if err := d.reachable(); err != nil {
		return err
	}
	// The last part is not resolved: a link goes, and what it points to stays.
	err := hostfs.Remove(d.root.Entry(path.Join(d.path, key)))
	// As in a bucket, a directory ends with its last object.
	if dir := path.Dir(key); dir != "." {
		_ = syscall.Rmdir(d.root.Entry(path.Join(d.path, dir)))
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil // Another deletion has ended it.
	}
	return err
}
