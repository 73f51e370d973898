package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/keyspace"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

// PointInfo is what a choice has resolved to.
type PointInfo struct {
	Snapshot backup.Snapshot
	// IsFile is true if the choice's name was a file's.
	IsFile   bool
	Warnings []string
}

// PointFile is a private copy of a point's database.
type PointFile struct {
	PointInfo
	file *os.File
}

// OpenPoint takes a choice whose name may be a file's. The caller closes the result.
func OpenPoint(ctx context.Context, o node.Options, c PointChoice, progress Progress) (p PointFile, err error) {
	p.PointInfo, err = unpackPoint(ctx, o, c, progress, func(plain backup.Plain) (s backup.Snapshot, err error) {
		p.file, s, err = plain.Open(ctx)
		return s, err
	})
	return p, err
}

// ExportPoint writes a point to a new plain snapshot file.
func ExportPoint(ctx context.Context, o node.Options, c PointChoice, path string, progress Progress) (PointInfo, error) {
	return unpackPoint(ctx, o, c, progress, func(plain backup.Plain) (backup.Snapshot, error) { return plain.Export(ctx, path) })
}

func unpackPoint(ctx context.Context, o node.Options, c PointChoice, progress Progress, unpack func(backup.Plain) (backup.Snapshot, error)) (p PointInfo, err error) {
	for _, file := range []string{c.Name, o.Root.Path(c.Name)} {
		if info, statErr := os.Stat(file); c.Name != "" && statErr == nil && !info.IsDir() {
			o.Log.Info("reading " + c.Name)
			p.Snapshot, err = unpack(SnapshotFiles(ctx, o).Plain(file))
			if p.Snapshot.Name, p.IsFile = c.Name, true; p.Snapshot.Bare {
				p.Warnings = []string{"this is " + backup.BareCaveat}
			}
			return p, err
		}
	}
	found := false
	point, err := readPoint(ctx, o, c, func(point Point) (err error) {
		defer progress(point.Repository, "reading "+point.Snapshot.Name)()
		found = true
		p.Snapshot, err = unpack(point.Repository.Plain(point.Snapshot))
		return err
	})
	if c.Name != "" && !found && (errors.Is(err, store.ErrNotFound) || errors.As(err, &BadStore{})) {
		return p, fmt.Errorf("there is no file %s, and %w", c.Name, err)
	}
	p.Warnings = point.Warnings
	return p, err
}

// Close deletes the copy.
func (p PointFile) Close() { _ = p.file.Close() }

// CopyTo writes it as a plain snapshot file.
func (p PointFile) CopyTo(ctx context.Context, w io.Writer) error {
	defer context.AfterFunc(ctx, p.Close)()
	_, err := io.Copy(w, io.NewSectionReader(p.file, 0, math.MaxInt64))
	return cmp.Or(ctx.Err(), err)
}

// Get returns one key, or all that begin with it. It fails if there is none.
func (p PointFile) Get(ctx context.Context, key string, prefix bool) ([]keyspace.Row, error) {
	keys, err := keyspace.Latest(ctx, p.file, func(k string) bool { return k == key || prefix && strings.HasPrefix(k, key) })
	switch {
	case err != nil || len(keys.Rows) > 0:
		return keys.Rows, err
	case prefix:
		return nil, p.noKeys(fmt.Sprintf("no key begins with %q", key), keys)
	}
	return nil, p.noKeys(fmt.Sprintf("there is no key %q", key), keys)
}

func (p PointFile) noKeys(what string, keys keyspace.Keys) error {
	if last := keys.LastDeletion; last > 0 {
		return fmt.Errorf("%s at revision %d; the last deletion was at revision %d, so try --at %d", what, p.Snapshot.Revision, last, last-1)
	}
	return fmt.Errorf("%s at revision %d; try an earlier point with --at, or list keys with 'etcdboot snapshot get --prefix --keys-only /'", what, p.Snapshot.Revision)
}
