package datadir

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Scratch empties the directory for a recovery's copies, and returns its host path.
func (d Dir) Scratch() (string, error) {
	dir := path.Join(d.state, "scratch")
	if err := errors.Join(d.makeState(), d.DropScratch()); err != nil {
		return "", err
	}
	return dir, hostfs.MkdirAll(d.root.Path(dir), 0o711)
}

// DropScratch deletes a recovery's copies. The originals are elsewhere.
func (d Dir) DropScratch() error { return os.RemoveAll(d.root.Path(d.state, "scratch")) }

// ImportPath is the host path for a copy of the file that a recovery is to restore. It differs for
// every request, so that a second command cannot swap the first one's file.
func (d Dir) ImportPath(request record.Token) string {
	return path.Join(d.state, "imported", string(request)+".db")
}

// DropImported deletes those copies.
func (d Dir) DropImported() error { return os.RemoveAll(d.root.Path(d.state, "imported")) }

// SizeOfCopies is what a recovery from this member writes: all of etcd's files, and then its database again.
func (d Dir) SizeOfCopies() (int64, error) {
	all, err := diskUsage(d.member())
	if err != nil {
		return 0, err
	}
	database, _ := diskUsage(d.database())
	return all + database, nil
}

// CopyCommitted copies etcd's files to the data directory at a host path, and marks every
// entry of the copy's WAL committed. After a kill the WAL holds acknowledged writes beyond
// its commit index, and --force-new-cluster would drop them.
func (d Dir) CopyCommitted(dataDir string) error {
	target := d.root.Path(dataDir, "member")
	if err := hostfs.MkdirAll(d.root.Path(dataDir), 0o700); err != nil {
		return err
	}
	if err := os.CopyFS(target, os.DirFS(d.member())); err != nil {
		return fmt.Errorf("copy the surviving data: %w", err)
	}
	dir := filepath.Join(target, "wal")
	err := commitAll(dir)
	if errors.Is(err, io.ErrUnexpectedEOF) && wal.Repair(zap.NewNop(), dir) {
		err = commitAll(dir)
	}
	if err == nil {
		_, err = installReceived(target)
	}
	return err
}

func commitAll(dir string) error {
	var s scan
	if err := s.runAll(dir, func(*raftpb.Entry) bool { return true }); err != nil {
		return err
	}
	// ReadAll, without which no WAL takes a write, keeps every entry after the snapshot that it is told of.
	w, err := wal.Open(zap.NewNop(), dir, &walpb.Snapshot{Index: new(uint64(math.MaxUint64)), Term: new(uint64(0))})
	if err != nil {
		return err
	}
	if _, _, _, err = w.ReadAll(); errors.Is(err, wal.ErrSnapshotNotFound) {
		err = nil
	}
	if err == nil && s.lastEntry > s.state.GetCommit() {
		s.state.Commit = &s.lastEntry
		err = w.Save(&s.state, nil)
	}
	return errors.Join(err, w.Close())
}
