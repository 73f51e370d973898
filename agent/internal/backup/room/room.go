// Package room keeps the agent's own files out of the disk space that etcd needs.
package room

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// ErrNone means that a file was given up, because it would have taken etcd's room.
var ErrNone = errors.New("no room")

const (
	// stride is how much is written between two measurements.
	stride = 1 << 20
	// zfsMagic is missing from the kernel's headers.
	zfsMagic = 0x2fc12fc1
)

// Guard knows where the etcds of this machine keep their data.
type Guard struct {
	Root     hostfs.Root
	Clusters []config.Cluster
}

// Measure looks at the filesystem of dir, which is a path that this process opens, and need not exist yet.
func (g Guard) Measure(dir string) (decide.Room, error) {
	here, err := filesystemOf(dir)
	if err != nil {
		return decide.Room{}, fmt.Errorf("cannot tell how much room %s has: %w", dir, err)
	}
	room := decide.Room{Free: here.free, Total: here.total}
	for _, c := range g.Clusters {
		if there, err := filesystemOf(g.Root.Path(c.DataDir)); err == nil && !here.mayShareWith(there) {
			continue
		}
		tenant := decide.Tenant{Quota: decide.Quota(c.Etcd.Flags)}
		if db, err := os.Stat(g.Root.Path(c.DataDir, "member", "snap", "db")); err == nil {
			tenant.Database = db.Size()
		} else if !errors.Is(err, fs.ErrNotExist) {
			tenant.Database = max(tenant.Quota, 0)
		}
		room.Tenants = append(room.Tenants, tenant)
	}
	return room, nil
}

// Check fails with ErrNone unless dir can spare size bytes. It returns how many it can.
func (g Guard) Check(dir string, stay decide.Stay, size int64) (spare int64, err error) {
	room, err := g.Measure(dir)
	switch {
	case err != nil:
		return 0, err
	case len(room.Tenants) == 0:
		// Only the filesystem itself sets a limit, and some do not say what it is.
		return max(size, room.Free, stride), nil
	case room.Spare(stay) < size:
		return 0, fmt.Errorf("%w in %s: it shares a filesystem with etcd's data, for which %s must stay free", ErrNone, dir, text.Bytes(room.Reserve(stay)))
	}
	return room.Spare(stay), nil
}

// Limit passes on to w what is bound for a file in dir, and fails with ErrNone as soon as that no longer fits.
// It keeps measuring, because etcd and others write meanwhile.
func (g Guard) Limit(w io.Writer, dir string, stay decide.Stay) io.Writer {
	return &limited{w: w, check: func(size int64) (int64, error) { return g.Check(dir, stay, size) }}
}

type limited struct {
	w     io.Writer
	check func(size int64) (spare int64, err error)
	// credit is what may be written before the next measurement.
	credit int64
}

func (l *limited) Write(p []byte) (int, error) {
	size := int64(len(p))
	if size > l.credit {
		spare, err := l.check(size)
		if err != nil {
			return 0, err
		}
		l.credit = min(spare, max(size, stride))
	}
	l.credit -= size
	return l.w.Write(p)
}

type filesystem struct {
	device      uint64
	kind        int64
	free, total int64
}

// filesystemOf finds the filesystem on which dir lies, or would be made.
func filesystemOf(dir string) (filesystem, error) {
	var file unix.Stat_t
	var space unix.Statfs_t
	err := errors.Join(unix.Stat(dir, &file), unix.Statfs(dir, &space))
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return filesystemOf(parent)
	}
	return filesystem{file.Dev, space.Type, int64(space.Bavail) * space.Bsize, int64(space.Blocks) * space.Bsize}, err
}

// mayShareWith knows that Btrfs's subvolumes and ZFS's datasets draw on one pool under many device numbers.
func (f filesystem) mayShareWith(other filesystem) bool {
	return f.device == other.device || f.kind == other.kind && (f.kind == unix.BTRFS_SUPER_MAGIC || f.kind == zfsMagic)
}
