package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
)

// mount is a recursive bind mount.
type mount struct {
	Source, Target string
	ReadOnly       bool
}

// tree is a copy of a mount's source that is not attached yet.
type tree struct {
	mount
	fd    int
	isDir bool
}

// cloneAll comes before any new mount, so that a copy of / holds none of them.
func cloneAll(mounts []mount) (trees []tree, err error) {
	for _, m := range mounts {
		info, err := os.Stat(m.Source)
		if err != nil {
			return nil, err
		}
		fd, err := unix.OpenTree(unix.AT_FDCWD, m.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
		if err == nil && m.ReadOnly {
			err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
		if err != nil {
			return nil, fmt.Errorf("bind %s: %w", m.Source, err)
		}
		trees = append(trees, tree{m, fd, info.IsDir()})
	}
	return trees, nil
}

func attachAll(root string, trees []tree) error {
	for _, t := range trees {
		target, err := securejoin.SecureJoin(root, t.Target)
		if err != nil {
			return err
		}
		if t.isDir {
			err = os.MkdirAll(target, 0o755)
		} else {
			err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), touch(target))
		}
		if err = errors.Join(err, unix.MoveMount(t.fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Close(t.fd)); err != nil {
			return fmt.Errorf("mount %s at %s: %w", t.Source, t.Target, err)
		}
	}
	return nil
}

func touch(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	return file.Close()
}

func mountNew(kind, dir string) error {
	if err := errors.Join(os.MkdirAll(dir, 0o755), unix.Mount(kind, dir, kind, 0, "")); err != nil {
		return fmt.Errorf("mount %s at %s: %w", kind, dir, err)
	}
	return nil
}

// pivot makes a mount point the root of this mount namespace, and drops the old one.
func pivot(root string) error {
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("pivot to %s: %w", root, err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"))
}
