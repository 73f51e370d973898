// Package hostfs opens the host's files under a root, and changes them durably.
package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// Host paths of the agent's own files.
const (
	// StateDir holds what the agent keeps on the root disk.
	StateDir = "/var/lib/etcdboot"
	// RunDir holds what is true only until the next boot.
	RunDir = "/run/etcdboot"
)

// Root is the absolute path at which this process sees the host's "/".
type Root string

// IsHost reports whether this process sees the host's files at their own paths.
func (r Root) IsHost() bool { return r == "" || r == "/" }

// Path turns a host path into one that this process can open.
// Symbolic links are followed as the host would follow them.
// If that cannot be done, every use of the result fails, and none takes it for a missing file.
func (r Root) Path(hostPath ...string) string {
	joined := filepath.Join(hostPath...)
	if r.IsHost() {
		return filepath.Join("/", joined)
	}
	if plain := filepath.Join(string(r), filepath.Join("/", joined)); linkless(plain) {
		return plain
	}
	resolved, err := securejoin.SecureJoinVFS(filepath.Clean(string(r)), joined, passable{})
	if err != nil {
		// The plain path could lead out of the root. No system call takes a NUL, and at the front it outlasts Dir and Join.
		// The cause's own path is left out, since its slashes would become part of the result.
		return filepath.Join(fmt.Sprintf("/\x00(%v)", Cause(err)), string(r), filepath.Join("/", joined))
	}
	return resolved
}

// linkless reports whether a path, as far as it exists, is known to hold no symbolic link.
// That takes one call, where following links takes one for each directory.
func linkless(path string) bool {
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil || errors.Is(err, unix.ENOENT)
}

// Cause is a system call's error without the path that it was for.
func Cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// passable sees no links in a directory that this user may not enter. The kernel follows
// none there either, so whoever uses the path is told that permission is denied.
type passable struct{}

func (passable) Readlink(name string) (string, error) { return os.Readlink(name) }

func (passable) Lstat(name string) (fs.FileInfo, error) {
	info, err := os.Lstat(name)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fs.ErrNotExist
	}
	return info, err
}
