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

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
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
	if e.BuiltIn {
		return path.Join(s.Dir, "bin", "etcdboot-etcd-"+e.Version.String())
	}
	return path.Join(s.Dir, "bin", fmt.Sprintf("etcd-%s-%.12s", e.Version, e.Digest))
}

// Stamp describes the binary at a host path.
func (s BinaryCache) Stamp(binary string) record.Stamp {
	info, err := os.Stat(s.Root.Path(binary))
	if binary == "" || err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
		return record.Stamp{}
	}
	return record.Stamp{Size: info.Size(), Modified: info.ModTime().UnixNano()}
}

// InPlace reports whether an etcd is still where the configuration found it.
func (s BinaryCache) InPlace(e record.Etcd) bool {
	switch {
	case e.Image != "":
		return true
	case e.BuiltIn:
		return e.Version == etcd.BuiltInVersion()
	}
	return e.Stamp != record.Stamp{} && s.Stamp(e.Binary) == e.Stamp
}

// Holds reports whether the cache has all that it needs to run an etcd. Of an image that is the name.
func (s BinaryCache) Holds(e record.Etcd) bool {
	return e.Image != "" || e.CopySize > 0 && s.Stamp(s.copyPath(e)).Size == e.CopySize
}

// Locate returns the program that runs an etcd: the original while that is in place, else the copy. It reads neither.
func (s BinaryCache) Locate(e record.Etcd) (etcd.Program, bool) {
	p := e.Program
	if s.InPlace(e) {
		return p, e.Exists()
	}
	p.Binary = s.copyPath(e)
	return p, s.Holds(e)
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
	if !s.InPlace(e) {
		return fmt.Errorf("etcd %s is no longer installed", e.Version)
	}
	return nil
}

// Keep puts an etcd on the cache, unless it is there or is larger than room.
func (s BinaryCache) Keep(e record.Etcd, room int64) (record.Etcd, error) {
	if s.Holds(e) {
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
		if err = copyProgram(source, target); err == nil && !s.InPlace(e) {
			err = errors.Join(s.checkInPlace(e), hostfs.Remove(target))
		}
	}
	if err == nil {
		e.CopySize = info.Size()
	}
	return e, err
}

// Shared reports whether an etcd's copy is a hard link, which a write to the original would change too.
func (s BinaryCache) Shared(e record.Etcd) bool {
	info, err := os.Stat(s.Root.Path(s.copyPath(e)))
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1
}

// Unshare replaces a link by a copy.
func (s BinaryCache) Unshare(e record.Etcd) error {
	return copyProgram(s.Root.Path(s.copyPath(e)), s.Root.Path(s.copyPath(e)))
}

func copyProgram(source, target string) error {
	f, err := os.Open(source)
	if err != nil {
		return err
	}
	return errors.Join(hostfs.WriteFrom(target, f, 0o755), f.Close())
}

// Prune deletes every copy, whole or partial, but those of the given etcds.
func (s BinaryCache) Prune(kept ...record.Etcd) {
	entries, _ := os.ReadDir(s.Root.Path(s.Dir, "bin"))
	for _, entry := range entries {
		file := path.Join(s.Dir, "bin", entry.Name())
		if !slices.ContainsFunc(kept, func(e record.Etcd) bool { return s.copyPath(e) == file }) {
			_ = os.Remove(s.Root.Path(file))
		}
	}
}
