package admin

import (
	"bytes"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// objectMeta reads a Kubernetes object as the API server stores it: as protobuf in an envelope, or as JSON.
func objectMeta(value []byte) (metav1.ObjectMeta, error) {
	var object metav1.PartialObjectMetadata
	var envelope runtime.Unknown
	var err error
	if wrapped, isProtobuf := bytes.CutPrefix(value, []byte("k8s\x00")); !isProtobuf {
		err = json.Unmarshal(value, &object)
	} else if err = envelope.Unmarshal(wrapped); err == nil {
		// Only the metadata is the same field in every kind.
		err = object.Unmarshal(envelope.Raw)
	}
	return object.ObjectMeta, err
}

func ownership(value []byte) (o decide.Ownership) {
	if object, err := objectMeta(value); err == nil {
		o.UID = decide.ObjectUID(object.UID)
		for _, owner := range object.OwnerReferences {
			o.Owners = append(o.Owners, decide.Owner{UID: decide.ObjectUID(owner.UID), Name: owner.Name})
		}
	}
	return o
}
