package datadir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const thisProgram = "/proc/self/exe"

// BinaryCache is where a data volume keeps its etcd:
//
//	etcd.json          the record.EtcdState
//	bin/*              a copy of the working binary, and during a roll of the next
//	before-upgrade.db  the last snapshot before a change of version that no store took
type BinaryCache struct {
	Root hostfs.Root
	// Dir is the cluster's state directory, as a host path.
	Dir string
}

func (s BinaryCache) recordPath() string { return s.Root.Path(s.Dir, "etcd.json") }

// SnapshotPath is the host path of the snapshot for which there is no store.
func (s BinaryCache) SnapshotPath() string { return path.Join(s.Dir, "before-upgrade.db") }

func (s BinaryCache) copyPath(e record.Etcd) string {
	return decide.Binaries{Dir: path.Join(s.Dir, "bin")}.CopyPath(e)
}

// Look describes the copies, and the installed binaries at these host paths.
func (s BinaryCache) Look(installed ...string) decide.Binaries {
	b := decide.Binaries{Dir: path.Join(s.Dir, "bin"), Stamps: map[string]record.Stamp{}}
	for _, binary := range installed {
		b.Stamps[binary] = s.Stamp(binary)
	}
	entries, _ := os.ReadDir(s.Root.Path(b.Dir))
	for _, entry := range entries {
		file := path.Join(b.Dir, entry.Name())
		b.Stamps[file] = s.Stamp(file)
		if info, err := entry.Info(); err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1 {
			b.Linked = append(b.Linked, file)
		}
	}
	return b
}

// Stamp describes the binary at a host path.
func (s BinaryCache) Stamp(binary string) record.Stamp {
	info, err := os.Stat(s.Root.Path(binary))
	if binary == "" || err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return record.Stamp{}
	}
	return record.Stamp{Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

// Identify fills in the digest of a binary.
func (s BinaryCache) Identify(e record.Etcd) (record.Etcd, error) {
	if e.Binary == "" || e.Digest != "" {
		return e, nil
	}
	f, err := os.Open(s.Root.Path(e.Binary))
	if err != nil {
		return e, err
	}
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	if err = errors.Join(err, f.Close(), s.checkInPlace(e)); err == nil {
		e.Digest = fmt.Sprintf("%x", sum.Sum(nil))
	}
	return e, err
}

func (s BinaryCache) checkInPlace(e record.Etcd) error {
	if !s.Look(e.Binary).InPlace(e) {
		return fmt.Errorf("etcd %s is no longer installed", e.Version)
	}
	return nil
}

// Keep puts an etcd on the cache, unless it is there or is larger than room.
func (s BinaryCache) Keep(e record.Etcd, room int64) (record.Etcd, error) {
	if s.Look().Holds(e) {
		return e, nil
	}
	if err := s.checkInPlace(e); err != nil {
		return e, err
	}
	e, err := s.Identify(e)
	if err != nil {
		return e, err
	}
	source, target := thisProgram, s.Root.Path(s.copyPath(e))
	if !e.BuiltIn {
		source = s.Root.Path(e.Binary)
	}
	info, err := os.Stat(source)
	if err != nil {
		return e, err
	}
	if err := hostfs.MkdirAll(path.Dir(target), 0o755); err != nil {
		return e, err
	}
	switch {
	case s.Stamp(s.copyPath(e)).Size == info.Size():
		// An agent made it, and was killed before it could say so.
	case e.BuiltIn && info.Mode()&0o005 == 0o005 && unix.Linkat(unix.AT_FDCWD, thisProgram, unix.AT_FDCWD, target, unix.AT_SYMLINK_FOLLOW) == nil:
		// A link spares a booting machine the copy. Unshare makes one later.
		err = hostfs.Sync(path.Dir(target))
	case info.Size() > room:
		err = fmt.Errorf("the volume cannot spare %d MiB", info.Size()>>20)
	default:
		if err = hostfs.CopyFile(source, target, 0o755); err == nil && s.checkInPlace(e) != nil {
			err = errors.Join(s.checkInPlace(e), hostfs.Remove(target))
		}
	}
	if err == nil {
		e.CopySize = info.Size()
	}
	return e, err
}

// Unshare replaces a link by a copy.
func (s BinaryCache) Unshare(e record.Etcd) error {
	return hostfs.CopyFile(s.Root.Path(s.copyPath(e)), s.Root.Path(s.copyPath(e)), 0o755)
}

// Prune deletes every copy, whole or partial, but those of the given etcds.
func (s BinaryCache) Prune(kept ...record.Etcd) {
	for file := range s.Look().Stamps {
		if !slices.ContainsFunc(kept, func(e record.Etcd) bool { return s.copyPath(e) == file }) {
			_ = os.Remove(s.Root.Path(file))
		}
	}
}
