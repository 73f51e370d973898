package drill

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// scratchDirs are host paths. The root disk comes first, because writes to the data volume slow etcd down.
func scratchDirs(d *deps.Set) []string {
	return []string{path.Join(hostfs.StateDir, ".drill"), path.Join(d.Cluster.StateDir(), "drill")}
}

// machineLock is on a directory, so that it leaves no file. Whoever holds it owns the scratch directories.
func machineLock(d *deps.Set) *flock.Flock {
	return flock.New(d.Root.Path(hostfs.StateDir), flock.SetFlag(os.O_RDONLY))
}

func (d *drill) lock(ctx context.Context) (unlock func(), err error) {
	if err := hostfs.MkdirAll(d.Root.Path(hostfs.StateDir), 0o755); err != nil {
		return nil, explainAccess(err)
	}
	l := machineLock(d.Set)
	held, err := l.TryLock()
	if err == nil && !held {
		d.Log.Info("waiting for another drill on this machine to end")
		_, err = l.TryLockContext(ctx, 50*time.Millisecond)
	}
	if err == nil {
		err = removeScratch(d.Set)
	}
	if err != nil {
		return nil, errors.Join(explainAccess(err), l.Close())
	}
	return func() { _ = l.Close() }, nil
}

func explainAccess(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run it as root", err)
	}
	return err
}

// Sweep deletes what a killed drill has left, unless one is running.
func Sweep(d *deps.Set) error {
	if !slices.ContainsFunc(scratchDirs(d), func(dir string) bool { return exists(d.Root.Path(dir)) }) {
		return nil
	}
	l := machineLock(d)
	defer func() { _ = l.Close() }()
	if held, err := l.TryLock(); !held {
		return err
	}
	return removeScratch(d)
}

func exists(file string) bool {
	_, err := os.Lstat(file)
	return err == nil
}

func removeScratch(d *deps.Set) error {
	for _, dir := range scratchDirs(d) {
		// On a read-only filesystem, even removing nothing fails.
		if !exists(d.Root.Path(dir)) {
			continue
		} else if err := os.RemoveAll(d.Root.Path(dir)); err != nil {
			return fmt.Errorf("a drill's copy of the data is left: %w; delete %s", err, dir)
		}
	}
	return nil
}

func (d *drill) spare(dir string) (int64, error) {
	space, err := room.Guard{Root: d.Root, Clusters: d.Clusters}.Measure(d.Root.Path(dir))
	return space.SpareToUnpack(), err
}

// makeScratch returns the host path of a new directory that only this user may enter, where a database of this size fits.
func (d *drill) makeScratch(size int64) (string, error) {
	if free, known := availableMemory(os.DirFS("/")); known && free < decide.DrillMemory(size) {
		return "", fmt.Errorf("a drill needs %s of memory, and %s is available; run 'etcdboot snapshot drill' on a machine with more", text.Bytes(decide.DrillMemory(size)), text.Bytes(free))
	}
	var found []string
	for _, dir := range scratchDirs(d.Set) {
		// A volume that is not mounted has no such directory, and none must be made in its place.
		if !exists(d.Root.Path(path.Dir(dir))) {
			continue
		}
		spare, err := d.spare(dir)
		if err == nil && spare < decide.DrillDisk(size) {
			err = fmt.Errorf("%s can spare %s", path.Dir(dir), text.Bytes(spare))
		} else if err == nil {
			err = explainAccess(os.Mkdir(d.Root.Path(dir), 0o700))
		}
		if err == nil {
			return dir, nil
		}
		found = append(found, err.Error())
	}
	return "", fmt.Errorf("a drill needs %s of disk beside etcd's own room, and %s; make room, or run 'etcdboot snapshot drill' on another machine",
		text.Bytes(decide.DrillDisk(size)), strings.Join(found, ", and "))
}

// watchRoom ends the context as soon as the drill is in etcd's way: its size was a guess, and etcd and others write meanwhile.
func (d *drill) watchRoom(ctx context.Context, dir string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if spare, err := d.spare(dir); err == nil && spare == 0 {
				cancel(fmt.Errorf("it was given up, because %s ran short of room; make room, or run 'etcdboot snapshot drill' on another machine", path.Dir(dir)))
			} else if free, known := availableMemory(os.DirFS("/")); known && free < decide.MemoryToGoOn {
				cancel(errors.New("it was given up, because memory ran short; run 'etcdboot snapshot drill' on a machine with more"))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
