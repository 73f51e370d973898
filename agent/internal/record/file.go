package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// maxSize is far above any record of nine members.
const maxSize = 1 << 20

// Stored is a JSON document whose "format" field holds Format.
type Stored interface {
	Volume | Machine | Request | Place
}

// Decode parses a stored document, and refuses one that a later release wrote.
func Decode[T Stored](data []byte) (T, error) {
	var doc T
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return doc, fmt.Errorf("it is not valid JSON: %w", err)
	}
	if head.Format < 1 || head.Format > Format {
		return doc, fmt.Errorf("it has format %d, and this etcdboot reads format %d", head.Format, Format)
	}
	err := json.Unmarshal(data, &doc)
	return doc, err
}

// Read returns the document at path, and whether there is one.
func Read[T Stored](path string) (doc T, found bool, err error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return doc, false, nil
	} else if err != nil {
		return doc, false, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxSize))
	if err == nil {
		doc, err = Decode[T](data)
	}
	if err != nil {
		return doc, false, fmt.Errorf("cannot read %s: %w", path, err)
	}
	return doc, true, nil
}

// Write stores the document durably, unless it is there already.
func Write[T Stored](path string, doc T) (changed bool, err error) {
	data, err := json.MarshalIndent(doc, "", "  ")
	if err != nil {
		return false, err
	}
	return hostfs.WriteFile(path, append(data, '\n'), 0o644)
}
