package datadir

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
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
	return err
}

func commitAll(dir string) error {
	snaps, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return err
	}
	start := &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))}
	if len(snaps) > 0 {
		start = snaps[len(snaps)-1]
	}
	w, err := wal.Open(zap.NewNop(), dir, start)
	if err != nil {
		return err
	}
	_, state, entries, err := w.ReadAll()
	if err == nil && len(entries) > 0 {
		state.Commit = entries[len(entries)-1].Index
		err = w.Save(state, nil)
	}
	return errors.Join(err, w.Close())
}

// WriteEmptyDatabase writes a database with no keys, for StageSeed.
func WriteEmptyDatabase(file string) error {
	db, err := bbolt.Open(file, 0o600, nil)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{schema.Key.Name(), schema.Meta.Name(), schema.Members.Name(), schema.MembersRemoved.Name(), schema.Cluster.Name()} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return nil
	})
	return errors.Join(err, db.Close())
}

// StageSeed stages the only member of a new cluster that holds a verified database file.
// Its revision starts at floor, and all before counts as compacted, so that watchers start over.
func (d Dir) StageSeed(file string, seat record.Seat, token record.Token, floor int64) error {
	// etcdutl counts its bump from the last key, which after a compaction is not the revision.
	last, err := lastKeyRevision(file)
	if err != nil {
		return err
	}
	if floor <= last {
		return fmt.Errorf("the source is at revision %d, beyond the new cluster's first, %d", last, floor)
	}
	if err := d.clearStage(); err != nil {
		return err
	}
	err = snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: file, OutputDataDir: d.staged(), SkipHashCheck: true,
		Name: seat.Name, PeerURLs: []string{seat.PeerURL},
		InitialCluster: seat.Name + "=" + seat.PeerURL, InitialClusterToken: string(token),
		RevisionBump: uint64(floor - last), MarkCompacted: true,
	})
	if err != nil {
		return fmt.Errorf("restore %s: %w", file, err)
	}
	err = filepath.WalkDir(d.staged(), func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return hostfs.Sync(name)
	})
	return errors.Join(err, hostfs.Sync(filepath.Dir(d.staged())))
}

func lastKeyRevision(file string) (revision int64, err error) {
	db, err := bbolt.Open(file, 0o400, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	err = db.View(func(tx *bbolt.Tx) error {
		if keys := tx.Bucket(schema.Key.Name()); keys != nil {
			if key, _ := keys.Cursor().Last(); len(key) >= 8 {
				revision = int64(binary.BigEndian.Uint64(key))
			}
		}
		return nil
	})
	return revision, errors.Join(err, db.Close())
}
