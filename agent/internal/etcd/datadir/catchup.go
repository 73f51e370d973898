package datadir

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
)

// SnapshotWithout reports whether a new member's log begins with a snapshot from the leader, and no entry
// after that holds the text. It may be asked while etcd writes. Any doubt is a no.
func (d Dir) SnapshotWithout(text string) bool {
	dir := filepath.Join(d.member(), "wal")
	names, _ := walFiles(dir)
	if len(names) != 1 {
		return false
	}
	f, err := os.Open(filepath.Join(dir, names[0]))
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()

	decoder, rec := wal.NewDecoder(fileutil.NewFileReader(f)), &walpb.Record{}
	var s scan
	for {
		if err := decoder.Decode(rec); err != nil {
			return errors.Is(err, io.EOF) && s.Index > 0
		}
		if rec.GetType() == wal.EntryType && (s.Index == 0 || bytes.Contains(rec.Data, []byte(text))) || s.take(decoder, rec) != nil {
			return false
		}
	}
}
