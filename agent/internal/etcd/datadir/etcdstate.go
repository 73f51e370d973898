package datadir

import (
	"errors"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Read returns the record, which is empty if there is none or on an error.
func (s BinaryCache) Read() (record.EtcdState, error) {
	r, _, err := hostfs.ReadJSON[record.EtcdState](s.recordPath(), record.EtcdFormat)
	return r, err
}

// Write stores the record durably, unless it is there already. It never replaces one that may be a later release's.
func (s BinaryCache) Write(r record.EtcdState) (changed bool, err error) {
	if _, err := s.Read(); err != nil && !errors.Is(err, record.ErrGarbled) {
		return false, err
	}
	r.Format = record.EtcdFormat
	// Flags may hold what others should not read.
	return hostfs.WriteJSON(s.recordPath(), r, 0o600)
}
