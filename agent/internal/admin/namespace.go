package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"os"

	"go.etcd.io/etcd/api/v3/mvccpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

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

// namespaceState reads a Namespace as the API server stores it: as protobuf in an envelope, or as JSON.
func namespaceState(kv *mvccpb.KeyValue) decide.NamespaceState {
	if kv == nil {
		return decide.NamespaceState{Phase: decide.NamespaceGone}
	}
	var object metav1.PartialObjectMetadata
	var envelope runtime.Unknown
	var err error
	if wrapped, isProtobuf := bytes.CutPrefix(kv.Value, []byte("k8s\x00")); !isProtobuf {
		err = json.Unmarshal(kv.Value, &object)
	} else if err = envelope.Unmarshal(wrapped); err == nil {
		err = object.Unmarshal(envelope.Raw)
	}
	switch {
	case err != nil:
		return decide.NamespaceState{Phase: decide.NamespaceUnreadable}
	case object.DeletionTimestamp != nil:
		return decide.NamespaceState{Phase: decide.NamespaceTerminating, Deleted: object.DeletionTimestamp.Time}
	}
	return decide.NamespaceState{Phase: decide.NamespaceActive}
}
