package datadir

import (
	"context"
	"os"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// preloading gives callers one read between them, so that a disk that hangs costs one thread.
var preloading singleflight.Group

// Preload reads etcd's database into the page cache.
func (d Dir) Preload(ctx context.Context) error {
	database := d.database()
	select {
	case result := <-preloading.DoChan(database, func() (any, error) { return nil, readThrough(database) }):
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// readThrough copies nothing, so a file that is cached already costs next to no time.
func readThrough(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	for {
		if n, err := unix.Sendfile(int(null.Fd()), int(file.Fd()), nil, 16<<20); n <= 0 && err != unix.EINTR {
			return err
		}
	}
}
