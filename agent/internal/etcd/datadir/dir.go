// Package datadir reads and changes one member's files: etcd's own, and the agent's records.
//
//	DATADIR/member                   etcd's
//	DATADIR/etcdboot/record.json     the volume record
//	DATADIR/etcdboot/request.json    an operator's command
//	DATADIR/etcdboot/stopped         exists while etcd is stopped for maintenance
//	DATADIR/etcdboot/staged/member   a new member that has never run
//	DATADIR/etcdboot/scratch         copies that a recovery works on
//	DATADIR/etcdboot/quarantine/*    data that was set aside
package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Dir is a cluster's data directory on this node.
type Dir struct {
	root    hostfs.Root
	cluster string
	// data and state are host paths.
	data, state string
}

// Of returns a cluster's data directory. It does no I/O.
func Of(root hostfs.Root, c config.Cluster) Dir {
	return Dir{root: root, cluster: c.Name, data: c.DataDir, state: c.StateDir()}
}

func (d Dir) member() string      { return d.root.Path(d.data, "member") }
func (d Dir) staged() string      { return d.root.Path(d.state, "staged") }
func (d Dir) recordPath() string  { return d.root.Path(d.state, "record.json") }
func (d Dir) requestPath() string { return d.root.Path(d.state, "request.json") }

// MachinePath is the host path of a cluster's record on the root disk.
func MachinePath(cluster string) string { return path.Join(hostfs.StateDir, cluster, "machine.json") }

// Record returns the volume record, or nil.
func (d Dir) Record() (*record.Volume, error) { return readOrNil[record.Volume](d.recordPath()) }

// Machine returns the root disk's record, or nil.
func (d Dir) Machine() (*record.Machine, error) {
	return readOrNil[record.Machine](d.root.Path(MachinePath(d.cluster)))
}

// Request returns the operator's last request, or nil.
func (d Dir) Request() (*record.Request, error) { return readOrNil[record.Request](d.requestPath()) }

func readOrNil[T record.Stored](file string) (*T, error) {
	doc, found, err := Read[T](file)
	if !found {
		return nil, err
	}
	return &doc, nil
}

// SaveRecord stores the volume record. A new one learns where its home is.
func (d Dir) SaveRecord(rec record.Volume, volume record.Fingerprint) (record.Volume, error) {
	if err := d.makeState(); err != nil {
		return rec, err
	}
	if !rec.Launched() {
		rec.Fingerprint = d.Fingerprint(volume)
	}
	_, err := Write(d.recordPath(), rec)
	return rec, err
}

// SaveMachine stores the root disk's record.
func (d Dir) SaveMachine(m record.Machine) (changed bool, err error) {
	m.Format = record.Format
	return Write(d.root.Path(MachinePath(d.cluster)), m)
}

// SaveRequest stores an operator's request, or its outcome.
func (d Dir) SaveRequest(r record.Request) error {
	r.Format = record.Format
	if err := d.makeState(); err != nil {
		return err
	}
	_, err := Write(d.requestPath(), r)
	return err
}

func (d Dir) makeState() error {
	if err := hostfs.MkdirAll(d.root.Path(d.data), 0o700); err != nil {
		return err
	}
	return hostfs.MkdirAll(d.root.Path(d.state), 0o755)
}

// Fingerprint is where the volume record lies now.
func (d Dir) Fingerprint(volume record.Fingerprint) record.Fingerprint {
	return fingerprintOf(d.root.Path(d.state), volume)
}

func fingerprintOf(dir string, volume record.Fingerprint) record.Fingerprint {
	fingerprint := volume
	var fsys unix.Statfs_t
	if unix.Statfs(dir, &fsys) != nil {
		return fingerprint
	}
	// Elsewhere, as on overlayfs or NFS, inode numbers can change with no copy being made.
	switch uint32(fsys.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC:
	default:
		return fingerprint
	}
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &st) == nil && st.Mask&unix.STATX_BTIME != 0 {
		fingerprint.Inode = fmt.Sprintf("%d@%d.%09d", st.Ino, st.Btime.Sec, st.Btime.Nsec)
	}
	return fingerprint
}

// Space measures the filesystem that holds, or would hold, the data directory.
func (d Dir) Space() (decide.Space, error) {
	dir := d.root.Path(d.data)
	for {
		var st unix.Statfs_t
		err := unix.Statfs(dir, &st)
		if errors.Is(err, fs.ErrNotExist) && dir != "/" {
			dir = filepath.Dir(dir)
			continue
		}
		return decide.Space{Free: int64(st.Bavail) * st.Bsize, Total: int64(st.Blocks) * st.Bsize}, err
	}
}

// Leftovers counts the files that etcd has given up on and never deletes.
func (d Dir) Leftovers() (files int, size int64) {
	for _, sub := range []string{"snap", "wal"} {
		entries, _ := os.ReadDir(filepath.Join(d.member(), sub))
		for _, e := range entries {
			if info, err := e.Info(); err == nil && strings.HasSuffix(e.Name(), ".broken") {
				files, size = files+1, size+info.Size()
			}
		}
	}
	return files, size
}

// MachineID reads the host's machine ID, or "" if it has none yet.
func MachineID(root hostfs.Root) (string, error) {
	data, err := os.ReadFile(root.Path("/etc/machine-id"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("cannot read the machine's ID: %w", err)
	}
	if id := strings.TrimSpace(string(data)); id != "uninitialized" {
		return id, nil
	}
	return "", nil
}
