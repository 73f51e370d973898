package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// InstallReceived puts the leader's snapshot in the database's place, if the WAL starts from it and it still lies beside.
//
// etcd renames it there without a sync, and then stamps the old database with the snapshot's index.
// If a power cut undoes the rename, etcd takes the old database for current: it lacks keys, or panics.
func (d Dir) InstallReceived() (installed bool, err error) { return installReceived(d.member()) }

func installReceived(memberDir string) (installed bool, err error) {
	const suffix = ".snap.db"
	dir := filepath.Join(memberDir, "snap")
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return strings.HasSuffix(e.Name(), suffix) }) {
		return false, nil
	}
	// A database that is locked belongs to a running etcd.
	database := filepath.Join(dir, "db")
	lock := flock.New(database, flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	if free, err := lock.TryLock(); !free {
		return false, err
	}
	committed, err := wal.ValidSnapshotEntries(zap.NewNop(), filepath.Join(memberDir, "wal"))
	if err != nil || len(committed) == 0 {
		return false, err
	}
	received := fmt.Sprintf("%016x%s", committed[len(committed)-1].GetIndex(), suffix)
	if !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Name() == received }) {
		return false, nil
	}
	err = hostfs.Rename(filepath.Join(dir, received), database)
	return err == nil, err
}
