package backup

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// scratchDir is on the root disk: /tmp may be memory, and the data volume is etcd's to fill.
func (r *Repository) scratchDir() string { return r.root.Path(hostfs.StateDir) }

// scratch returns a file with no name, which even a kill cannot leave behind.
// It is nil if there is no room for size bytes, or no right to write.
func (r *Repository) scratch(size int64) *os.File {
	if os.MkdirAll(r.scratchDir(), 0o755) != nil || !r.hasRoom(r.scratchDir(), size) {
		return nil
	}
	f, err := os.CreateTemp(r.scratchDir(), ".snapshot*")
	if err != nil {
		return nil
	}
	_ = os.Remove(f.Name())
	return f
}

func (r *Repository) holdsScratch(dir string, size int64) bool {
	room, err := r.guard.Measure(dir)
	return err == nil && room.HoldsScratch(size)
}

// limitScratch is needed although the size was checked: it may be a guess, and the root disk may be etcd's too.
func (r *Repository) limitScratch(scratch *os.File) io.Writer {
	return r.guard.Limit(scratch, r.scratchDir(), decide.Lasting)
}

// writeVerified makes dst appear only if fill succeeds.
func writeVerified(dst string, fill func(*os.File) error) error {
	if err := hostfs.MkdirAll(filepath.Dir(dst), 0o700); err != nil {
		return err
	}
	// A fixed name, so that the next attempt replaces what a killed one left.
	partial := filepath.Join(filepath.Dir(dst), "."+filepath.Base(dst)+".part")
	if err := hostfs.Remove(partial); err != nil {
		return err
	}
	f, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = fill(f); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = hostfs.Rename(partial, dst)
	}
	if err != nil {
		_ = os.Remove(partial)
	}
	return err
}
