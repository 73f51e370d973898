package hostfs

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// ReadAtMost is os.ReadFile for a file that may be huge, or endless.
func ReadAtMost(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, int64(limit)))
}

// MaxJSON is far above any record of nine members.
const MaxJSON = 1 << 20

// ReadJSON returns the document at path, and whether there is one. It is zero on an error: see record.Decode.
func ReadJSON[T any](path string, newestFormat int) (doc T, found bool, err error) {
	data, err := ReadAtMost(path, MaxJSON)
	if errors.Is(err, fs.ErrNotExist) {
		return doc, false, nil
	} else if err != nil {
		return doc, false, err
	}
	if doc, err = record.Decode[T](data, newestFormat); err != nil {
		return doc, false, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return doc, true, nil
}

// WriteJSON is WriteFile for a document.
func WriteJSON[T any](path string, doc T, mode fs.FileMode) (changed bool, err error) {
	data, err := json.MarshalIndent(doc, "", "  ")
	if err != nil {
		return false, err
	}
	return WriteFile(path, append(data, '\n'), mode)
}
