package datadir

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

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
	files, err := filesEndingIn(dir, suffix)
	if len(files) == 0 {
		return false, err
	}
	// A database that is locked belongs to a running etcd.
	database := filepath.Join(dir, "db")
	lock := flock.New(database, flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	if free, err := lock.TryLock(); !free {
		return false, err
	}
	last, err := lastSnapshot(filepath.Join(memberDir, "wal"))
	received := filepath.Join(dir, fmt.Sprintf("%016x%s", last.GetIndex(), suffix))
	if last == nil || !slices.Contains(files, received) {
		return false, err
	}
	err = hostfs.Rename(received, database)
	return err == nil, err
}
