package hostfs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// IsLocked reports whether some process, in whichever container, holds the file's lock.
func IsLocked(file string) (bool, error) {
	l := flock.New(file, flock.SetFlag(os.O_RDONLY))
	free, err := l.TryRLock()
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && !free, errors.Join(err, l.Close())
}

// TryLock makes a file and takes its lock, or fails with taken if another has that.
func TryLock(file string, taken error) (release func() error, err error) {
	if err := MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return nil, err
	}
	l := flock.New(file)
	if held, err := l.TryLock(); !held {
		return nil, cmp.Or(err, taken)
	}
	return l.Close, nil
}
