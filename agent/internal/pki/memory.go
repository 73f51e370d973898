package pki

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	memoryFormat = 1
	// undoWindow is how long a CA that was dropped may come back without an overlap.
	undoWindow = 7 * 24 * time.Hour
)

// remembered is certificates.json: what the certificates themselves do not show.
type remembered struct {
	Format int `json:"format"`
	// Dir holds the files in use.
	Dir string `json:"dir,omitempty"`
	// Unproven is true from when CAs were taken with nothing to compare them to, until the member has voted with them.
	Unproven bool `json:"unproven,omitempty"`
	// Dropped says when each former CA was.
	Dropped   map[decide.CA]time.Time `json:"dropped,omitempty"`
	PeersOnly bool                    `json:"peersOnly,omitempty"`
	// Demands are those that certificates are issued to meet.
	Demands decide.Demands `json:"demands,omitzero"`
}

func (r remembered) former(now time.Time) (cas []decide.CA) {
	for ca, when := range r.Dropped {
		if now.Sub(when) < undoWindow {
			cas = append(cas, ca)
		}
	}
	return cas
}

// memory reads its file until that has worked. Without one, the certificates that are there count as working ones.
type memory struct {
	// mu is never held during a write, so that a disk that hangs holds up no handshake.
	mu, writing sync.Mutex
	// path is "" if nothing is stored, as beside the file of a later release.
	path         string
	loaded       sync.Once
	now, written remembered
	// unread is why the file could not be read. It is not written meanwhile.
	unread error
}

func (m *memory) get() remembered {
	m.loaded.Do(m.load)
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.now
}

func (m *memory) load() {
	r, _, err := hostfs.ReadJSON[remembered](m.path, memoryFormat)
	if errors.Is(err, record.ErrLater) {
		m.path = ""
	} else if err != nil && !errors.Is(err, record.ErrGarbled) {
		m.unread = unreadable(m.path, err)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now, m.written, m.unread = r, r, nil
}

// recall tries again to read a file that could not be read. What it says replaces the changes made meanwhile.
func (m *memory) recall() error {
	m.loaded.Do(m.load)
	m.writing.Lock()
	defer m.writing.Unlock()
	if m.unread != nil {
		m.load()
	}
	return m.unread
}

// change holds for this run even if it cannot be stored. The next change tries again.
func (m *memory) change(edit func(*remembered)) error {
	m.loaded.Do(m.load)
	m.mu.Lock()
	m.now.Format, m.now.Dropped = memoryFormat, maps.Clone(m.now.Dropped)
	edit(&m.now)
	m.mu.Unlock()

	m.writing.Lock()
	defer m.writing.Unlock()
	now := m.get()
	if m.path == "" || m.unread != nil || reflect.DeepEqual(now, m.written) {
		return nil
	}
	if err := writeJSON(m.path, now); err != nil {
		return err
	}
	m.written = now
	return nil
}

func (r *remembered) drop(ca decide.CA, now time.Time) {
	if r.Dropped == nil {
		r.Dropped = map[decide.CA]time.Time{}
	}
	r.Dropped[ca] = now.UTC().Truncate(time.Second)
}

// served is cas.json: the CAs with which the member last voted.
type served struct {
	Format int         `json:"format"`
	CAs    []decide.CA `json:"cas"`
}

// Served notes that the member has voted with the certificates in use, which are from now on worth keeping.
// The note in stateDir, beside the data, lets the old CA come back after a new root disk has brought another.
func (m *Manager) Served(stateDir string) error {
	clients, clientErr := m.held(m.clientCA)
	peers, peerErr := m.held(m.peerCA)
	if clientErr != nil || peerErr != nil {
		// Ensure says why.
		return nil
	}
	file, now := m.root.Path(stateDir, "cas.json"), served{memoryFormat, slices.Concat(clients, peers).ids()}
	last, _, err := hostfs.ReadJSON[served](file, memoryFormat)
	if errors.Is(err, record.ErrLater) {
		last = now
	} else if err != nil && !errors.Is(err, record.ErrGarbled) {
		return unreadable(file, err)
	}
	err = m.memory.change(func(r *remembered) {
		r.Unproven = false
		for _, ca := range last.CAs {
			if !slices.Contains(now.CAs, ca) {
				r.drop(ca, m.now())
			}
		}
	})
	if err != nil || slices.Equal(last.CAs, now.CAs) {
		return err
	}
	return writeJSON(file, now)
}

func unreadable(file string, err error) error {
	return fmt.Errorf("cannot read %s: %w; check its disk, or remove it", file, hostfs.Cause(err))
}

func writeJSON[T remembered | served](file string, document T) error {
	if _, err := hostfs.WriteJSON(file, document, 0o644); err != nil {
		return fmt.Errorf("cannot write %s: %w; check its disk", file, hostfs.Cause(err))
	}
	return nil
}
