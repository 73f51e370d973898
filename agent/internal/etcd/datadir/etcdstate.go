package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Read returns the record, which is empty if there is none or on an error.
func (s BinaryCache) Read() (record.EtcdState, error) {
	data, err := os.ReadFile(s.recordPath())
	if errors.Is(err, fs.ErrNotExist) {
		return record.EtcdState{}, nil
	}
	var r record.EtcdState
	if err == nil {
		r, err = decodeEtcdState(data)
	}
	if err != nil {
		return record.EtcdState{}, fmt.Errorf("cannot read %s: %w", s.recordPath(), err)
	}
	return r, nil
}

func decodeEtcdState(data []byte) (r record.EtcdState, err error) {
	// A later format need not fit this one's types.
	var head struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &head) == nil && head.Format > record.EtcdFormat {
		return r, fmt.Errorf("it has format %d, and this etcdboot reads format %d", head.Format, record.EtcdFormat)
	}
	if err = json.Unmarshal(data, &r); err != nil {
		return r, fmt.Errorf("%w: %w", decide.ErrGarbled, err)
	}
	if r.Format != record.EtcdFormat {
		return r, fmt.Errorf("%w: found format %d, expected %d", decide.ErrGarbled, r.Format, record.EtcdFormat)
	}
	return r, nil
}

// Write stores the record durably, unless it is there already. It never replaces one that may be a later release's.
func (s BinaryCache) Write(r record.EtcdState) (changed bool, err error) {
	if _, err := s.Read(); err != nil && !errors.Is(err, decide.ErrGarbled) {
		return false, err
	}
	r.Format = record.EtcdFormat
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return false, err
	}
	// Flags may hold what others should not read.
	return hostfs.WriteFile(s.recordPath(), append(data, '\n'), 0o600)
}
