package systemd

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime/internal/program"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/units"
)

var unitDirs = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

// missingTemplate returns the template unit if the host lacks it, as when the agent runs in a container.
// It goes under /run, so that it never shadows the one that a package installs later for longer than one boot.
func missingTemplate(root hostfs.Root) []runtime.File {
	for _, dir := range unitDirs {
		if _, err := os.Lstat(root.Entry(path.Join(dir, units.Etcd))); err == nil {
			return nil
		}
	}
	return []runtime.File{{Path: path.Join("/run/systemd/system", units.Etcd), Data: units.EtcdTemplate()}}
}

// outdated returns the files that are missing or differ.
func outdated(root hostfs.Root, files []runtime.File) []runtime.File {
	return slices.DeleteFunc(files, func(f runtime.File) bool {
		old, err := os.ReadFile(root.Path(f.Path))
		return err == nil && bytes.Equal(old, f.Data)
	})
}

// copyBuiltIn puts this program where the unit expects the built-in etcd.
func copyBuiltIn(root hostfs.Root, cluster string, p etcd.Program) error {
	target := root.Path(binaryPath(cluster, p))
	if _, err := os.Stat(target); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if p.Version != etcd.BuiltInVersion() {
		return errors.New("this etcdboot has etcd " + etcd.BuiltInVersion().String() + " built in, expected " + p.Version.String() + "; set etcd.binary")
	}
	return hostfs.CopyFile(program.Self, target, 0o755)
}

// pruneCopies removes the copies of this program, whole or partial, that the unit no longer runs.
func pruneCopies(root hostfs.Root, cluster string, p etcd.Program) {
	entries, _ := os.ReadDir(root.Path(copyDir(cluster)))
	for _, entry := range entries {
		if file := path.Join(copyDir(cluster), entry.Name()); file != binaryPath(cluster, p) {
			_ = os.Remove(root.Path(file))
		}
	}
}
