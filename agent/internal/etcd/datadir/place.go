package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// PlacePath is the host path of the record of where a cluster's member lies.
func PlacePath(cluster string) string { return path.Join(hostfs.StateDir, cluster, "place.json") }

// TracePath is the host path of a note, in plain words, of a cluster that a blank member has come across.
func TracePath(cluster string) string { return path.Join(hostfs.StateDir, cluster, "trace.txt") }

// Place returns the root disk's record of where the member lies, or nil.
func (d Dir) Place() (*record.Place, error) {
	return readOrNil[record.Place](d.root.Path(PlacePath(d.cluster)))
}

// SavePlace stores that record.
func (d Dir) SavePlace(p record.Place) error {
	p.Format = record.Format
	_, err := Write(d.root.Path(PlacePath(d.cluster)), p)
	return err
}

// Trace returns the note, or "".
func (d Dir) Trace() (string, error) {
	data, err := os.ReadFile(d.root.Path(TracePath(d.cluster)))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(data)), err
}

// SaveTrace stores the note.
func (d Dir) SaveTrace(trace string) error {
	_, err := hostfs.WriteFile(d.root.Path(TracePath(d.cluster)), []byte(trace+"\n"), 0o644)
	return err
}

// FindLogs returns the data directories, as host paths, that lie at most so deep in dir and hold an etcd's log.
func FindLogs(root hostfs.Root, dir string, depth int) (found []string, err error) {
	entries, err := os.ReadDir(root.Path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		switch {
		// What the agent has staged or set aside belongs to the data directory around it.
		case !e.IsDir() || e.Name() == "etcdboot" || e.Name() == "lost+found":
		case e.Name() == "member":
			names, walErr := filesEndingIn(root.Path(dir, "member", "wal"), ".wal")
			if err = errors.Join(err, walErr); len(names) > 0 {
				found = append(found, dir)
			}
		case depth > 0:
			below, belowErr := FindLogs(root, path.Join(dir, e.Name()), depth-1)
			found, err = append(found, below...), errors.Join(err, belowErr)
		}
	}
	return found, err
}
