package backup

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// scratchDir is on the root disk: /tmp may be memory, and the data volume is etcd's to fill.
func (r *Repository) scratchDir() string { return r.root.Path(hostfs.StateDir) }

// scratch returns a file with no name, which even a kill cannot leave behind.
// It is nil if there is no room for size bytes, or no right to write.
func (r *Repository) scratch(size int64) *os.File {
	if os.MkdirAll(r.scratchDir(), 0o755) != nil || !r.hasRoom(r.scratchDir(), size) {
		return nil
	}
	f, _ := unnamedFile(r.scratchDir())
	return f
}

func unnamedFile(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, ".snapshot*")
	if err == nil {
		_ = os.Remove(f.Name())
	}
	return f, err
}

// roomiestScratch returns a file with no name, on the root disk or a data volume, whichever can spare more.
// A user who may write to neither gets one in the temporary directory.
func roomiestScratch(guard room.Guard) (f *os.File, dir string, err error) {
	dirs := []string{guard.Root.Path(hostfs.StateDir)}
	_ = os.MkdirAll(dirs[0], 0o755)
	for _, c := range guard.Clusters {
		dirs = append(dirs, guard.Root.Path(c.StateDir()))
	}
	spare := map[string]int64{}
	for _, dir := range dirs {
		if space, err := guard.Measure(dir); err == nil {
			spare[dir] = space.SpareToUnpack()
		}
	}
	slices.SortStableFunc(dirs, func(a, b string) int { return cmp.Compare(spare[b], spare[a]) })
	for _, dir := range append(dirs, cmp.Or(os.Getenv("TMPDIR"), "/var/tmp")) {
		if f, err = unnamedFile(dir); err == nil {
			return f, dir, nil
		}
	}
	return nil, "", fmt.Errorf("there is nowhere to unpack it: %w; set TMPDIR to a directory that you may write to", err)
}

// limitUnpacking fails with room.ErrNone once a file in dir, of a size that nobody knows, has taken all that can be spared.
func limitUnpacking(guard room.Guard, f *os.File, dir string) (io.Writer, error) {
	space, err := guard.Measure(dir)
	return &capped{w: guard.Limit(f, dir, decide.Replaced), dir: dir, spare: space.SpareToUnpack()}, err
}

type capped struct {
	w              io.Writer
	dir            string
	spare, written int64
}

func (c *capped) Write(p []byte) (int, error) {
	if c.written += int64(len(p)); c.written > c.spare {
		return 0, fmt.Errorf("%w in %s: it unpacks to more than the %s that can be spared there; free some space, or unpack it elsewhere", room.ErrNone, c.dir, text.Bytes(c.spare))
	}
	return c.w.Write(p)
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
