package datadir

import (
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Read returns the document at path, and whether there is one.
func Read[T record.Stored](path string) (doc T, found bool, err error) {
	return hostfs.ReadJSON[T](path, record.Format)
}

// Write stores the document durably, unless it is there already.
func Write[T record.Stored](path string, doc T) (changed bool, err error) {
	return hostfs.WriteJSON(path, doc, 0o644)
}
