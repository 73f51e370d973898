package client

import (
	"bytes"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Outdated reports whether a key in restored data is the agent's, and must not come back with it:
// every lock, and the tombstones of the given names.
func Outdated(key []byte, names []string) bool {
	if name, isTombstone := bytes.CutPrefix(key, []byte(tombstonePrefix)); isTombstone {
		return slices.Contains(names, string(name))
	}
	return bytes.HasPrefix(key, []byte(KeyPrefix))
}

// Tombstone is the key that says that a name left on purpose.
func Tombstone(name string) *mvccpb.KeyValue {
	return &mvccpb.KeyValue{Key: []byte(tombstonePrefix + name), Value: fmt.Appendf(nil, `{"format":%d}`, record.Format)}
}
