package datadir

import (
	"bytes"
	"os"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// longestKey is far above any key of the agent's.
const longestKey = 1 << 10

// KeyEdit brings the agent's own keys in a restored database up to date.
type KeyEdit struct {
	// Drop picks the keys that go, with all their history.
	Drop func(key []byte) bool
	Put  []*mvccpb.KeyValue
}

// dropped returns the revisions that go.
func (e KeyEdit) dropped(database *os.File) (revisions [][]byte, err error) {
	if e.Drop == nil {
		return nil, nil
	}
	err = boltfile.Walk(database, func(_ string, revision []byte, value boltfile.Span) error {
		// The key is the first field of a KeyValue, so gigabytes of values stay on disk.
		head, err := value.Head(longestKey)
		if number, kind, n := protowire.ConsumeTag(head); number == 1 && kind == protowire.BytesType {
			if key, _ := protowire.ConsumeBytes(head[n:]); e.Drop(key) {
				revisions = append(revisions, bytes.Clone(revision))
			}
		}
		return err
	}, schema.Key.String())
	return revisions, err
}

// put writes at a revision that lies above all in the database.
func (e KeyEdit) put(tx *bbolt.Tx, revision int64) error {
	for i, kv := range e.Put {
		value, err := proto.Marshal(&mvccpb.KeyValue{Key: kv.Key, Value: kv.Value, CreateRevision: revision, ModRevision: revision, Version: 1})
		if err == nil {
			err = tx.Bucket(schema.Key.Name()).Put(mvcc.RevToBytes(mvcc.Revision{Main: revision, Sub: int64(i)}, mvcc.NewRevBytes()), value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
