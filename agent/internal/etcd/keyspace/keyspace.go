// Package keyspace reads keys from etcd's database file, with no etcd running. Values stay on disk until they are asked for.
package keyspace

import (
	"context"
	"encoding/binary"
	"maps"
	"os"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// revisionSize is that of a row's own key: the revision, '_', and its place in the transaction. A deletion's ends in a further 't'.
const revisionSize = 8 + 1 + 8

// Row is one change of one key.
type Row struct {
	Key      string
	Revision int64
	Deleted  bool

	stored boltfile.Span
}

// Load reads the row from the file, which must still be open.
func (r Row) Load() (*mvccpb.KeyValue, error) {
	data, err := r.stored.Bytes()
	if err != nil {
		return nil, err
	}
	kv := new(mvccpb.KeyValue)
	if err := proto.Unmarshal(data, kv); err != nil {
		return nil, boltfile.Damaged("revision %d is unreadable: %v", r.Revision, err)
	}
	return kv, nil
}

// Keys is what a file holds at its last revision.
type Keys struct {
	// Rows are the last of each key that exists, in the order of the keys.
	Rows []Row
	// LastDeletion is the revision at which the last key went that no longer exists, or 0 if the file does not tell.
	LastDeletion int64
}

// Latest reads the keys that match.
func Latest(ctx context.Context, f *os.File, match func(key string) bool) (keys Keys, err error) {
	last := map[string]Row{}
	if err := walk(ctx, f, match, func(r Row) { last[r.Key] = r }); err != nil {
		return keys, err
	}
	for key, r := range last {
		if r.Deleted {
			keys.LastDeletion = max(keys.LastDeletion, r.Revision)
			delete(last, key)
		}
	}
	keys.Rows = slices.SortedFunc(maps.Values(last), func(a, b Row) int { return strings.Compare(a.Key, b.Key) })
	return keys, nil
}

// History returns the changes of one key that compaction has left, oldest first.
func History(ctx context.Context, f *os.File, key string) (rows []Row, err error) {
	err = walk(ctx, f, func(k string) bool { return k == key }, func(r Row) { rows = append(rows, r) })
	return rows, err
}

// Leases returns the seconds that each lease was granted for, by its ID.
func Leases(f *os.File) (map[int64]int64, error) {
	granted := map[int64]int64{}
	err := boltfile.Walk(f, func(bucket string, _ []byte, stored boltfile.Span) error {
		data, err := stored.Bytes()
		if bucket == "" || err != nil {
			return err
		}
		var lease leasepb.Lease
		if err := proto.Unmarshal(data, &lease); err != nil {
			return boltfile.Damaged("one of its leases is unreadable: %v", err)
		}
		granted[lease.ID] = lease.TTL
		return nil
	}, schema.Lease.String())
	return granted, err
}

func walk(ctx context.Context, f *os.File, match func(key string) bool, visit func(Row)) error {
	return boltfile.Walk(f, func(bucket string, at []byte, stored boltfile.Span) error {
		if bucket == "" || ctx.Err() != nil {
			return ctx.Err()
		} else if len(at) < revisionSize {
			return boltfile.Damaged("one of its revisions is cut short")
		}
		key, err := keyOf(stored)
		// A restore that raises the revision leaves a row with no key.
		if key != "" && match(key) {
			visit(Row{key, int64(binary.BigEndian.Uint64(at)), len(at) > revisionSize, stored.Unread()})
		}
		return err
	}, schema.Key.String())
}

// keyOf reads no more than the first field of a KeyValue.
func keyOf(stored boltfile.Span) (string, error) {
	head, err := stored.Head(1 + binary.MaxVarintLen64)
	number, kind, tag := protowire.ConsumeTag(head)
	if err != nil || number != 1 || kind != protowire.BytesType {
		return "", err
	}
	size, n := protowire.ConsumeVarint(head[tag:])
	if head, err = stored.Head(uint64(tag+n) + size); err != nil {
		return "", err
	}
	key, n := protowire.ConsumeBytes(head[min(tag, len(head)):])
	if n < 0 {
		return "", boltfile.Damaged("one of its keys is cut short")
	}
	return string(key), nil
}
