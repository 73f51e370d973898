package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// maxRecord is far above any record of nine members.
const maxRecord = 1 << 20

// Read returns the document at path, and whether there is one.
func Read[T record.Stored](path string) (doc T, found bool, err error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return doc, false, nil
	} else if err != nil {
		return doc, false, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxRecord))
	if err == nil {
		doc, err = record.Decode[T](data)
	}
	if err != nil {
		return doc, false, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return doc, true, nil
}

// Write stores the document durably, unless it is there already.
func Write[T record.Stored](path string, doc T) (changed bool, err error) {
	data, err := json.MarshalIndent(doc, "", "  ")
	if err != nil {
		return false, err
	}
	return hostfs.WriteFile(path, append(data, '\n'), 0o644)
}
