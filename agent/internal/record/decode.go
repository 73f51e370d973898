package record

import (
	"encoding/json"
	"fmt"
)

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
