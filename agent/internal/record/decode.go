package record

import (
	"encoding/json"
	"errors"
	"fmt"
)

var (
	// ErrGarbled means that a document was read, and is of no use to any release.
	ErrGarbled = errors.New("it is garbled")
	// ErrLater means that a document must stay as it is, for the release that can read it.
	ErrLater = errors.New("a later release wrote it")
)

// Stored is a JSON document whose "format" field holds Format.
type Stored interface {
	Volume | Machine | Request | Place
}

// Decode parses a document whose "format" is from 1 to newest. It fails with ErrGarbled or ErrLater.
func Decode[T any](data []byte, newest int) (T, error) {
	var doc, none T
	// A later format need not fit this one's types.
	var head struct {
		Format int `json:"format"`
	}
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return none, fmt.Errorf("%w, and not valid JSON: %w", ErrGarbled, err)
	case head.Format < 1:
		return none, fmt.Errorf("%w: found format %d, expected %d", ErrGarbled, head.Format, newest)
	case head.Format > newest:
		return none, fmt.Errorf("%w: it has format %d, and this etcdboot reads format %d", ErrLater, head.Format, newest)
	}
	if err := json.Unmarshal(data, &doc); err != nil {
		return none, fmt.Errorf("%w: %w", ErrGarbled, err)
	}
	return doc, nil
}
