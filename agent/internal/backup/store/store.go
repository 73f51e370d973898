// Package store keeps objects in a directory or in an S3 bucket.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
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

// Option tells a bucket about the machine that it is used on.
type Option func(*bucket)

// On names the machine's platform. Without it, that is detected.
func On(platform config.Platform) Option { return func(b *bucket) { b.platform = platform } }

// Directory returns the path at which this process writes to a store, if that is a directory.
func Directory(s Store) (dir string, is bool) {
	d, is := s.(*directory)
	if !is {
		return "", false
	}
	return d.root.Path(d.path), true
}

// Open does no I/O.
func Open(root hostfs.Root, c config.Backup, options ...Option) (Store, error) {
	u, err := url.Parse(c.Store)
	switch {
	case err != nil:
	case u.Scheme == "file" && u.Host == "" && path.IsAbs(u.Path):
		return &directory{root: root, path: path.Clean(u.Path)}, nil
	case u.Scheme == "s3" && u.Host != "":
		b := &bucket{root: root, config: c, name: u.Host, prefix: strings.Trim(u.Path, "/")}
		for _, option := range options {
			option(b)
		}
		return b, nil
	}
	return nil, fmt.Errorf("backup store %q: expected file:///absolute/path or s3://bucket/prefix", c.Store)
}
