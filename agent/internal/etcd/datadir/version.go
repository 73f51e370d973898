package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// ErrInUse means that a running etcd has locked the database.
var ErrInUse = errors.New("a running etcd holds the database")

// DataVersion reads the minor version of a data directory, at a path that this process can open.
// It is zero if etcd has recorded none yet, or the database is such that no etcd could open it. After an error it is unknown.
func DataVersion(dataDir string) (etcd.Version, error) {
	name := filepath.Join(dataDir, "member", "snap", "db")
	if info, err := os.Stat(name); errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		return etcd.Version{}, nil
	}
	version, err := storedVersion(name)
	if errors.Is(err, bolterrors.ErrTimeout) {
		return version, ErrInUse
	}
	if _, system := errors.AsType[syscall.Errno](err); err == nil || system {
		return version, err
	}
	// bbolt takes a page that it cannot read for a damaged one, so it is believed only if every page can be read.
	return version, readThrough(name)
}

func readThrough(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, f)
	return errors.Join(err, f.Close())
}

func storedVersion(name string) (version etcd.Version, err error) {
	// bbolt panics, or faults, on a damaged page.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	var file *os.File
	open := func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		file, err = os.OpenFile(name, flag, mode)
		return file, err
	}
	// After a panic in Open, nothing else would release the lock.
	defer func() { _ = file.Close() }()
	db, err := bbolt.Open(name, 0o400, &bbolt.Options{ReadOnly: true, Timeout: time.Nanosecond, OpenFile: open})
	if err != nil {
		return version, err
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bbolt.Tx) error {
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
	return version, err
}

// LoggedVersion reads the last cluster version that the WAL sets, which the database may lack. It is zero if the WAL sets none.
func LoggedVersion(dataDir string) (version etcd.Version, err error) {
	err = walkWAL(filepath.Join(dataDir, "member", "wal"), func(entry *raftpb.Entry) bool {
		var request etcdserverpb.InternalRaftRequest
		set := ""
		// Before 3.6 it is a write to the v2 store.
		if fields := v2Fields(entry.Data); fields[methodField] == "PUT" && fields[pathField] == v2Version {
			set = fields[valueField]
		} else if proto.Unmarshal(entry.Data, &request) == nil {
			set = request.GetClusterVersionSet().GetVer()
		}
		if v, err := etcd.ParseVersion(set); err == nil {
			version = v
		}
		return true
	})
	return version, err
}

// Where etcd's v2 store holds its users' keys, and the cluster's version.
const v2Keys, v2Version = "/1", "/0/version"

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

func v2KeyInWAL(dir string, after uint64) (key string, err error) {
	err = walkWAL(dir, func(entry *raftpb.Entry) bool {
		if entry.GetIndex() > after {
			key = v2Write(entry.Data)
		}
		return key == ""
	})
	return key, err
}

// walkWAL visits the entries that hold requests, for as long as visit asks for more.
func walkWAL(dir string, visit func(*raftpb.Entry) (more bool)) error {
	names, err := filesEndingIn(dir, ".wal")
	if err != nil {
		return err
	}
	var readers []fileutil.FileReader
	for _, name := range names {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		readers = append(readers, fileutil.NewFileReader(f))
	}
	for decoder, rec := wal.NewDecoder(readers...), new(walpb.Record); ; {
		switch err := decoder.Decode(rec); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return nil
		case err != nil:
			return err
		case rec.GetType() == wal.CrcType:
			decoder.UpdateCRC(rec.GetCrc())
		case rec.GetType() == wal.EntryType:
			if entry := wal.MustUnmarshalEntry(rec.Data); entry.GetType() == raftpb.EntryNormal && !visit(entry) {
				return nil
			}
		}
	}
}

// The fields of a request to the v2 API. etcd 3.7 has dropped the message's type.
const methodField, pathField, valueField = 2, 3, 4

func v2Fields(entry []byte) map[protowire.Number]string {
	fields := map[protowire.Number]string{}
	for len(entry) > 0 {
		number, kind, n := protowire.ConsumeField(entry)
		if n < 0 {
			return nil
		}
		if kind == protowire.BytesType && number <= valueField {
			fields[number], _ = protowire.ConsumeString(entry[protowire.SizeTag(number):])
		}
		entry = entry[n:]
	}
	return fields
}

// v2Write returns the key that a raft entry writes through the v2 API, or "".
func v2Write(entry []byte) string {
	fields := v2Fields(entry)
	key, isKey := strings.CutPrefix(fields[pathField], v2Keys+"/")
	if method := fields[methodField]; isKey && (method == "PUT" || method == "POST" || method == "DELETE") {
		return "/" + key
	}
	return ""
}
