package datadir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// DataVersion reads the minor version of a data directory, at a path that this process can open.
// It is zero if etcd has recorded none yet, or the database is such that no etcd could open it. After an error it is unknown.
func DataVersion(dataDir string) (version etcd.Version, err error) {
	keys := map[string][]byte{schema.Cluster.String(): schema.ClusterClusterVersionKeyName, schema.Meta.String(): schema.MetaStorageVersionName}
	err = walkDatabase(filepath.Join(dataDir, "member", "snap", "db"), func(bucket string, key []byte, value boltfile.Span) error {
		if !bytes.Equal(key, keys[bucket]) {
			return nil
		}
		text, err := value.Bytes()
		// A new cluster starts at 3.0, which only says that its members have yet to compare versions.
		if v, _ := etcd.ParseVersion(string(text)); v.Minor > version.Minor {
			version = v
		}
		return err
	}, schema.Cluster.String(), schema.Meta.String())
	if _, damaged := errors.AsType[boltfile.Damage](err); damaged {
		return version, nil
	}
	return version, err
}

// LoggedVersion reads the last cluster version that the WAL sets, which the database may lack. It is zero if the WAL sets none.
func LoggedVersion(dataDir string) (version etcd.Version, err error) {
	err = walkRequests(dataDir, func(entry *raftpb.Entry) bool {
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
	err = walkRequests(dataDir, func(entry *raftpb.Entry) bool {
		if entry.GetIndex() > index {
			key = v2Write(entry.Data)
		}
		return key == ""
	})
	return key, err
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

// walkRequests visits the WAL's entries that hold requests, for as long as visit asks for more.
func walkRequests(dataDir string, visit func(*raftpb.Entry) (more bool)) error {
	return new(scan).runAll(filepath.Join(dataDir, "member", "wal"), func(entry *raftpb.Entry) bool {
		return entry == nil || entry.GetType() != raftpb.EntryNormal || visit(entry)
	})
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
