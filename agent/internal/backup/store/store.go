// Package store says what a backup store must do, and keeps one in a directory.
package store

import (
	"context"
	"errors"
	"io"
	"path"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// ErrNotFound means that the store answered, and holds no such object. Every other error means unknown.
var ErrNotFound = errors.New("not in the store")

// Store holds objects under keys whose parts are separated by slashes.
type Store interface {
	// List returns what lies directly in dir ("" is the top), by name. A dir with nothing in it is no error.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Get opens an object.
	Get(ctx context.Context, key string) (io.ReadCloser, error)
	// Put makes an object appear whole and durable, or, if r fails, not at all.
	Put(ctx context.Context, key string, r io.Reader) error
	// Delete removes an object. A missing one is no error.
	Delete(ctx context.Context, key string) error
}

// Entry is an object or a directory.
type Entry struct {
	Name     string
	IsDir    bool
	Size     int64
	Modified time.Time
}

// Directory returns the path at which this process writes to a store, if that is a directory.
func Directory(s Store) (dir string, is bool) {
	d, is := s.(*directory)
	if !is {
		return "", false
	}
	return d.root.Path(d.path), true
}

// InDirectory is the store at a host path.
func InDirectory(root hostfs.Root, dir string) Store {
	return &directory{root: root, path: path.Clean(dir)}
}

// OnVolume is a directory of the agent's own, which is empty for as long as it does not exist.
func OnVolume(root hostfs.Root, dir string) Store {
	return &directory{root: root, path: path.Clean(dir), own: true}
}

// ReadOnly is a store that nothing can change through it.
type ReadOnly struct{ Store }

// ErrReadOnly is a write to a store that is only read.
var ErrReadOnly = errors.New("this store is only read")

// Put fails.
func (ReadOnly) Put(context.Context, string, io.Reader) error { return ErrReadOnly }

// Delete fails.
func (ReadOnly) Delete(context.Context, string) error { return ErrReadOnly }
