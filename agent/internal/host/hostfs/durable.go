package hostfs

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// WriteFile replaces a file atomically and durably, and leaves it alone if it
// already holds data. Missing directories are created with mode 0755.
func WriteFile(path string, data []byte, mode fs.FileMode) (changed bool, err error) {
	if holds(path, data) {
		return false, ensureMode(path, mode)
	}
	return true, WriteFrom(path, bytes.NewReader(data), mode)
}

// WriteOwned is WriteFile for a file that another user reads. From the moment it appears it has the owner
// of the one it replaces, or else of its directory. A file that holds data keeps its mode too.
func WriteOwned(path string, data []byte, mode fs.FileMode) (changed bool, err error) {
	if holds(path, data) {
		return false, nil
	}
	return true, replace(path, bytes.NewReader(data), func(tmp *os.File) error {
		model, err := os.Stat(path)
		if errors.Is(err, fs.ErrNotExist) {
			model, err = os.Stat(filepath.Dir(path))
		}
		if err == nil && os.Geteuid() == 0 {
			owner := model.Sys().(*syscall.Stat_t)
			err = tmp.Chown(int(owner.Uid), int(owner.Gid))
		}
		return cmp.Or(err, tmp.Chmod(mode))
	})
}

func holds(path string, data []byte) bool {
	old, err := os.ReadFile(path)
	return err == nil && bytes.Equal(old, data)
}

// WriteFrom replaces a file atomically and durably with what r yields.
func WriteFrom(path string, r io.Reader, mode fs.FileMode) error {
	return replace(path, r, func(tmp *os.File) error { return tmp.Chmod(mode) })
}

func replace(path string, r io.Reader, setAccess func(*os.File) error) error {
	dir := filepath.Dir(path)
	if err := MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// A dotfile, because the kubelet runs every other file in its manifest directory.
	prefix := "." + filepath.Base(path) + ".tmp"
	dropAbandoned(dir, prefix)
	tmp, err := os.CreateTemp(dir, prefix)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, Cause(err))
	}
	_, err = io.Copy(tmp, r)
	if err = cmp.Or(err, setAccess(tmp), tmp.Sync(), tmp.Close()); err == nil {
		err = Rename(tmp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(tmp.Name())
		if strings.Contains(err.Error(), tmp.Name()) {
			// That name differs on every try, and would make one fault read like many.
			err = Cause(err)
		}
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// dropAbandoned deletes what killed writes left, and spares one that may still be going on.
func dropAbandoned(dir, prefix string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		if !strings.HasPrefix(e.Name(), prefix) {
			continue
		}
		if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > time.Minute {
			_ = os.Remove(filepath.Join(dir, e.Name()))
		}
	}
}

// CopyFile replaces a file atomically and durably with a copy of another.
func CopyFile(from, to string, mode fs.FileMode) error {
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	return errors.Join(WriteFrom(to, f, mode), f.Close())
}

func ensureMode(path string, mode fs.FileMode) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm() == mode.Perm() {
		return err
	}
	return os.Chmod(path, mode)
}

// MkdirAll creates a directory durably. Missing parents get mode 0755.
func MkdirAll(dir string, mode fs.FileMode) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := MkdirAll(parent, 0o755); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return err
	}
	return Sync(parent)
}

// Rename moves a file or directory durably.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	if filepath.Dir(from) != filepath.Dir(to) {
		if err := Sync(filepath.Dir(from)); err != nil {
			return err
		}
	}
	return Sync(filepath.Dir(to))
}

// Remove deletes one file durably. A missing file is no error.
func Remove(path string) error {
	// On a frozen disk even the removal of nothing would hang.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Sync flushes a file or a directory's entries to disk.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
