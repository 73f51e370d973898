// Package history keeps a member's last decisions on its volume, one JSON document a line.
//
// It serves operators only. No decision reads it, so it is never synced, and a line that a
// power cut tore is skipped.
package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Format is the version of an Entry.
const Format = 1

const (
	// The current file takes the older one's place when it would pass maxSize.
	currentFile, olderFile = "history.jsonl", "history.1.jsonl"
	maxSize                = 128 << 10
	// maxPending bounds the decisions that wait for the volume, and maxText each of their fields.
	maxPending = 32
	maxText    = 1000
)

// Entry is one decision.
type Entry struct {
	Format int           `json:"format"`
	Time   time.Time     `json:"time"`
	Member string        `json:"member"`
	Action decide.Action `json:"action"`
	Rule   decide.Rule   `json:"rule"`
	Reason string        `json:"reason"`
	Next   string        `json:"next,omitempty"`
	// Steps leave out starting etcd and keeping the record current, which any boot may do.
	Steps   []string `json:"steps,omitempty"`
	Failure string   `json:"failure,omitempty"`
}

// NewEntry describes a plan, and the failure of one of its steps, if any.
func NewEntry(now time.Time, member string, plan decide.Plan, failure string) Entry {
	clip := func(s string) string { return text.Clip(text.Plain(s), maxText) }
	e := Entry{
		Format: Format, Time: now.UTC(), Member: member, Action: plan.Action, Rule: plan.Rule,
		Reason: clip(plan.Reason), Next: clip(plan.Next), Failure: clip(failure),
	}
	for _, step := range plan.Steps {
		if step.Effect != decide.StartEtcd && step.Effect != decide.SaveRecord {
			e.Steps = append(e.Steps, clip(step.Text))
		}
	}
	return e
}

// repeats reports whether e says nothing that last has not.
func (e Entry) repeats(last Entry) bool {
	return e.Action == last.Action && e.Rule == last.Rule && e.Reason == last.Reason &&
		(len(e.Steps) == 0 || slices.Equal(e.Steps, last.Steps)) && (e.Failure == "" || e.Failure == last.Failure)
}

// Log holds decisions until they can be stored. Its zero value is ready for use.
type Log struct {
	// mu is never held during I/O.
	mu      sync.Mutex
	last    Entry
	pending []Entry
}

// Note takes a decision unless it repeats the last. It does no I/O.
func (l *Log) Note(e Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.repeats(l.last) {
		return
	}
	l.last, l.pending = e, append(l.pending, e)
	if len(l.pending) > maxPending {
		l.pending = l.pending[1:]
	}
}

// Flush appends the noted decisions to the history in dir. It never creates dir, and keeps
// them for the next call while dir is missing or cannot be written.
func (l *Log) Flush(dir string) error {
	l.mu.Lock()
	pending := l.pending
	l.pending = nil
	l.mu.Unlock()
	if len(pending) == 0 {
		return nil
	}
	err := add(dir, pending)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pending = append(pending, l.pending...)
		l.pending = l.pending[max(0, len(l.pending)-maxPending):]
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func add(dir string, pending []Entry) error {
	file := filepath.Join(dir, currentFile)
	stored, err := readIfThere(file)
	if err != nil {
		return err
	}
	lines, err := newLines(stored, pending)
	if err == nil && len(lines) > 0 {
		if len(stored) > 0 && len(stored)+len(lines) > maxSize {
			err = os.Rename(file, filepath.Join(dir, olderFile))
		}
		if err == nil {
			err = appendTo(file, lines)
		}
	}
	return err
}

// newLines returns what must follow stored to add the entries that are news.
func newLines(stored []byte, entries []Entry) ([]byte, error) {
	lastLine := stored[bytes.LastIndexByte(bytes.TrimSpace(stored), '\n')+1:]
	if last, ok := decode(lastLine); ok && entries[0].repeats(last) {
		entries = entries[1:]
	}
	var lines bytes.Buffer
	if len(entries) > 0 && len(stored) > 0 && stored[len(stored)-1] != '\n' {
		lines.WriteByte('\n')
	}
	for _, e := range entries {
		if err := json.NewEncoder(&lines).Encode(e); err != nil {
			return nil, err
		}
	}
	return lines.Bytes(), nil
}

func appendTo(file string, data []byte) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}

// Read returns the history in dir, oldest first, and how many lines were torn or of another format.
func Read(dir string) (entries []Entry, skipped int, err error) {
	for _, name := range []string{olderFile, currentFile} {
		data, err := readIfThere(filepath.Join(dir, name))
		if err != nil {
			return nil, 0, err
		}
		for line := range bytes.Lines(data) {
			if e, ok := decode(line); ok {
				entries = append(entries, e)
			} else if len(bytes.TrimSpace(line)) > 0 {
				skipped++
			}
		}
	}
	return entries, skipped, nil
}

func decode(line []byte) (e Entry, ok bool) {
	err := json.Unmarshal(line, &e)
	return e, err == nil && e.Format == Format
}

func readIfThere(file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}
