package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// ErrInUse means that a running etcd has locked the database.
var ErrInUse = errors.New("a running etcd holds the database")

// DataVersion reads the minor version of a data directory, at a path that this process can open.
// It is zero if etcd has recorded none yet, or the database is such that no etcd could open it.
func DataVersion(dataDir string) (version etcd.Version, err error) {
	// bbolt panics, or faults, on a damaged page.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	var file *os.File
	open := func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(name, flag, mode)
		return file, err
	}
	// After a panic in Open, nothing else would release the lock.
	defer func() { _ = file.Close() }()
	db, err := bbolt.Open(filepath.Join(dataDir, "member", "snap", "db"), 0o400, &bbolt.Options{ReadOnly: true, Timeout: time.Nanosecond, OpenFile: open})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return version, ErrInUse
	} else if err != nil {
		return version, nil
	}
	defer func() { _ = db.Close() }()
	return version, db.View(func(tx *bbolt.Tx) error {
		// A new cluster starts at 3.0, which only says that its members have yet to compare versions.
		note := func(bucket, key []byte) {
			if b := tx.Bucket(bucket); b != nil {
				if v, _ := etcd.ParseVersion(string(b.Get(key))); v.Minor > version.Minor {
					version = v
				}
			}
		}
		note(schema.Cluster.Name(), schema.ClusterClusterVersionKeyName)
		note(schema.Meta.Name(), schema.MetaStorageVersionName)
		return nil
	})
}

// v2Keys is where etcd's v2 store holds its users' keys.
const v2Keys = "/1"

// V2Key returns a v2 key that etcd 3.6 would meet in a data directory, or "". That is one in the
// last raft snapshot, or any write in the WAL after it, even of a key that was deleted again.
func V2Key(dataDir string) (string, error) {
	key, index, err := v2KeyInSnapshot(filepath.Join(dataDir, "member", "snap"))
	if key != "" || err != nil {
		return key, err
	}
	return v2KeyInWAL(filepath.Join(dataDir, "member", "wal"), index)
}

type v2Node struct {
	Path     string
	Children map[string]v2Node
}

func v2KeyInSnapshot(dir string) (key string, index uint64, err error) {
	names, err := filesEndingIn(dir, ".snap")
	if len(names) == 0 {
		return "", 0, err
	}
	snapshot, err := snap.Read(zap.NewNop(), names[len(names)-1])
	if err != nil {
		return "", 0, err
	}
	var store struct{ Root v2Node }
	if err := json.Unmarshal(snapshot.Data, &store); err != nil {
		return "", 0, fmt.Errorf("read %s: %w", names[len(names)-1], err)
	}
	for _, node := range store.Root.Children["1"].Children {
		key = max(key, strings.TrimPrefix(node.Path, v2Keys))
	}
	return key, snapshot.GetMetadata().GetIndex(), nil
}

func filesEndingIn(dir, suffix string) (files []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), suffix) {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	return files, err
}

func v2KeyInWAL(dir string, after uint64) (string, error) {
	names, err := filesEndingIn(dir, ".wal")
	if err != nil {
		return "", err
	}
	var readers []fileutil.FileReader
	for _, name := range names {
		f, err := os.Open(name)
		if err != nil {
			return "", err
		}
		defer func() { _ = f.Close() }()
		readers = append(readers, fileutil.NewFileReader(f))
	}
	for decoder, rec := wal.NewDecoder(readers...), new(walpb.Record); ; {
		switch err := decoder.Decode(rec); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return "", nil
		case err != nil:
			return "", err
		case rec.GetType() == wal.CrcType:
			decoder.UpdateCRC(rec.GetCrc())
		case rec.GetType() == wal.EntryType:
			if entry := wal.MustUnmarshalEntry(rec.Data); entry.GetIndex() > after && entry.GetType() == raftpb.EntryNormal {
				if key := v2Write(entry.Data); key != "" {
					return key, nil
				}
			}
		}
	}
}

// v2Write returns the key that a raft entry writes through the v2 API, or "". etcd 3.7 has dropped the message's type.
func v2Write(entry []byte) string {
	const methodField, pathField = 2, 3
	fields := map[protowire.Number]string{}
	for len(entry) > 0 {
		number, kind, n := protowire.ConsumeField(entry)
		if n < 0 {
			return ""
		}
		if kind == protowire.BytesType && number <= pathField {
			fields[number], _ = protowire.ConsumeString(entry[protowire.SizeTag(number):])
		}
		entry = entry[n:]
	}
	key, isKey := strings.CutPrefix(fields[pathField], v2Keys+"/")
	if method := fields[methodField]; isKey && (method == "PUT" || method == "POST" || method == "DELETE") {
		return "/" + key
	}
	return ""
}
