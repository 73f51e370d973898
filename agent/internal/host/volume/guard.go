package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const guardText = "Written by etcdboot. If you can read this, etcd's volume is not mounted here.\n" +
	"This file keeps etcd from starting afresh on the root disk. Run 'etcdboot plan'.\n"

// Guard keeps an etcd that another tool starts off the root disk, with or without an agent.
// Beneath the mount point it puts a file where that etcd, or a kubelet, would make a directory.
// The volume hides the file whenever it is mounted.
func Guard(root hostfs.Root, mountPoint, dataDir string) error {
	below, err := filepath.Rel(mountPoint, filepath.Join(dataDir, "member"))
	if err != nil || !filepath.IsLocal(below) {
		return fmt.Errorf("%s is not on the volume at %s; correct dataDir", dataDir, mountPoint)
	}
	name, _, _ := strings.Cut(below, "/")
	table, err := readMounts(root, mountPoint)
	if err != nil {
		return err
	}
	dir := table.path
	if table.top != nil {
		// A copy of the parent's mount, without the mounts on it, shows what the volume covers.
		parent, err := unix.OpenTree(unix.AT_FDCWD, filepath.Dir(dir), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return fmt.Errorf("cannot look beneath %s to guard it: %w; run the agent as root, on Linux 5.2 or later", mountPoint, err)
		}
		defer func() { _ = unix.Close(parent) }()
		dir = fmt.Sprintf("/proc/self/fd/%d/%s", parent, filepath.Base(dir))
	}
	guard := filepath.Join(dir, name)
	// It looks first, because on a frozen disk even a removal that would fail hangs.
	switch info, err := os.Lstat(guard); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || !info.IsDir():
		return err
	// An empty directory, as a kubelet leaves it, gives way.
	case unix.Rmdir(guard) != nil:
		return fmt.Errorf("the root disk has its own %s beneath the mount point, in which etcd could start while the volume is absent; "+
			"stop etcd, unmount the volume and move that directory away", filepath.Join(mountPoint, name))
	}
	return hostfs.WriteFrom(guard, strings.NewReader(guardText), 0o444)
}
