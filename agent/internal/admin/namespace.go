package admin

import (
	"context"
	"os"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/keyspace"
)

// namespaceHistory reads what a snapshot file knows of the Kubernetes namespace at a key.
func namespaceHistory(ctx context.Context, f *os.File, key string) (history []decide.NamespaceState, err error) {
	rows, err := keyspace.History(ctx, f, key)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		var kv *mvccpb.KeyValue
		if !row.Deleted {
			if kv, err = row.Load(); err != nil {
				return nil, err
			}
		}
		state := namespaceState(kv)
		state.Revision = row.Revision
		history = append(history, state)
	}
	return history, nil
}

func namespaceState(kv *mvccpb.KeyValue) decide.NamespaceState {
	if kv == nil {
		return decide.NamespaceState{Phase: decide.NamespaceGone}
	}
	object, err := objectMeta(kv.Value)
	switch {
	case err != nil:
		return decide.NamespaceState{Phase: decide.NamespaceUnreadable}
	case object.DeletionTimestamp != nil:
		return decide.NamespaceState{Phase: decide.NamespaceTerminating, Deleted: object.DeletionTimestamp.Time}
	}
	return decide.NamespaceState{Phase: decide.NamespaceActive}
}
