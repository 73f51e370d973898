package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// restoredBuckets are those that a restore writes to.
var restoredBuckets = [][]byte{schema.Key.Name(), schema.Meta.Name(), schema.Members.Name(), schema.MembersRemoved.Name(), schema.Cluster.Name()}

// WriteEmptyDatabase writes a database with no keys.
func WriteEmptyDatabase(file string) error {
	return update(file, func(tx *bbolt.Tx) error {
		for _, name := range restoredBuckets {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return nil
	})
}

// StageSeed stages the only member of a new cluster, and moves a verified database file from
// the scratch directory into it. Its revision starts at floor, which must be above the file's,
// and all before counts as compacted, so that watchers start over.
//
// etcdutl restores an empty database, and what it wrote there is then grafted onto the real one.
// Given the real one it would copy it once more, and count its bump from the last key, which
// after a compaction is not the revision.
func (d Dir) StageSeed(file string, slot record.Slot, token record.Token, baseRevision int64, edit KeyEdit) error {
	empty := file + ".empty"
	if err := errors.Join(d.clearStage(), WriteEmptyDatabase(empty)); err != nil {
		return err
	}
	err := snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: empty, OutputDataDir: d.staged(), SkipHashCheck: true,
		Name: slot.Name, PeerURLs: []string{slot.PeerURL},
		InitialCluster: slot.Name + "=" + slot.PeerURL, InitialClusterToken: string(token),
		RevisionBump: uint64(baseRevision), MarkCompacted: true,
	})
	restored := filepath.Join(d.staged(), "member", "snap", "db")
	if err == nil {
		err = graft(restored, file, edit, baseRevision-1)
	}
	if err != nil {
		return fmt.Errorf("restore: %w", err)
	}
	if err := os.Rename(file, restored); err != nil {
		return err
	}
	err = filepath.WalkDir(d.staged(), func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return hostfs.Sync(name)
	})
	return errors.Join(err, hostfs.Sync(filepath.Dir(d.staged())))
}

// graft replaces the members in file by those in restored, copies all else that restored holds, and makes the edit.
func graft(restored, file string, edit KeyEdit, revision int64) error {
	f, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	dropped, err := edit.dropped(f)
	if err := errors.Join(err, boltfile.AddEmptyFreelist(f), f.Close()); err != nil {
		return err
	}
	// One transaction each, because bbolt holds every page that one changes, with all the values that share it.
	var changes []func(*bbolt.Tx) error
	for _, at := range dropped {
		changes = append(changes, func(tx *bbolt.Tx) error { return tx.Bucket(schema.Key.Name()).Delete(at) })
	}
	return update(restored, func(from *bbolt.Tx) error {
		return update(file, append(changes,
			func(to *bbolt.Tx) error { return copyBuckets(from, to) },
			func(to *bbolt.Tx) error { return edit.put(to, revision) })...)
	})
}

func copyBuckets(from, to *bbolt.Tx) error {
	for _, name := range [][]byte{schema.Members.Name(), schema.MembersRemoved.Name()} {
		if err := to.DeleteBucket(name); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
			return err
		}
	}
	return from.ForEach(func(name []byte, source *bbolt.Bucket) error {
		target, err := to.CreateBucketIfNotExists(name)
		if err != nil {
			return err
		}
		return source.ForEach(target.Put)
	})
}

// update commits each change in turn, and leaves it to StageSeed to sync the file.
func update(file string, changes ...func(*bbolt.Tx) error) error {
	// etcd keeps no freelist on disk, and bbolt would write one unasked.
	db, err := bbolt.Open(file, 0o600, &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, NoSync: true})
	if err != nil {
		return err
	}
	for _, change := range changes {
		if err == nil {
			err = db.Update(change)
		}
	}
	return errors.Join(err, db.Close())
}
