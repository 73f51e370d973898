package datadir

import (
	"bytes"
	"slices"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// KeyEdit brings the agent's own keys in a restored database up to date.
type KeyEdit struct {
	// Drop picks the keys that go, with all their history.
	Drop func(key []byte) bool
	Put  []*mvccpb.KeyValue
}

// apply writes at a revision that lies above all in the database.
func (e KeyEdit) apply(tx *bbolt.Tx, revision int64) error {
	keys := tx.Bucket(schema.Key.Name())
	var dropped [][]byte
	err := keys.ForEach(func(at, value []byte) error {
		if e.Drop != nil && e.Drop(keyOf(value)) {
			dropped = append(dropped, bytes.Clone(at))
		}
		return nil
	})
	for at := range slices.Values(dropped) {
		if err == nil {
			err = keys.Delete(at)
		}
	}
	for i, kv := range e.Put {
		var value []byte
		if err == nil {
			value, err = proto.Marshal(&mvccpb.KeyValue{Key: kv.Key, Value: kv.Value, CreateRevision: revision, ModRevision: revision, Version: 1})
		}
		if err == nil {
			err = keys.Put(mvcc.RevToBytes(mvcc.Revision{Main: revision, Sub: int64(i)}, mvcc.NewRevBytes()), value)
		}
	}
	return err
}

// keyOf reads only the first field of an encoded KeyValue, so that gigabytes of values stay on disk.
func keyOf(encoded []byte) []byte {
	number, kind, n := protowire.ConsumeTag(encoded)
	if number != 1 || kind != protowire.BytesType {
		return nil
	}
	key, _ := protowire.ConsumeBytes(encoded[n:])
	return key
}
