package need

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	etcdServer = "go.etcd.io/etcd/server/v3"
	etcdUtl    = "go.etcd.io/etcd/etcdutl/v3"
	// builtInEtcd is the version in go.mod, whose build shares the agent's compiled packages.
	builtInEtcd = "3.7.4"
)

// FindEtcd is Etcd outside a test.
func FindEtcd(version string) (string, error) {
	switch version {
	case "3.4":
		return cached("etcd-3.4", "usr/bin/etcd", unpackDebianEtcd)
	case builtInEtcd:
		return buildInModule("etcd", etcdServer)
	}
	return cached("etcd-"+version, "etcd", func(dir string) error {
		if err := run(dir, "go", "mod", "init", "etcdbuild"); err != nil {
			return err
		}
		if err := run(dir, "go", "get", "-tool", etcdServer+"@v"+version); err != nil {
			return err
		}
		return run(dir, "go", "build", "-o", "etcd", etcdServer)
	})
}

// buildInModule builds a package that go.mod names as a tool, or `go mod tidy` would drop what it needs.
func buildInModule(name, pkg string) (string, error) {
	return cached(name+"-"+builtInEtcd, name, func(dir string) error {
		module, err := moduleDir()
		if err != nil {
			return err
		}
		return run(module, "go", "build", "-o", filepath.Join(dir, name), pkg)
	})
}

// unpackDebianEtcd only unpacks the package: installing it would start a service.
func unpackDebianEtcd(dir string) error {
	if err := run(dir, "apt-get", "download", "etcd-server"); err != nil {
		return fmt.Errorf("etcd 3.4 is %w: %w", errUnavailable, err)
	}
	debs, _ := filepath.Glob(filepath.Join(dir, "etcd-server_3.4.*.deb"))
	if len(debs) != 1 {
		return fmt.Errorf("etcd 3.4 is %w: this distribution's etcd-server is another version", errUnavailable)
	}
	return run(dir, "dpkg", "-x", debs[0], dir)
}

var findAgent = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("ETCDBOOT_BIN"); path != "" {
		return filepath.Abs(path)
	}
	return buildFromCheckout("agent", "etcdboot", "./agent/cmd/etcdboot")
})

var findKopsHelper = sync.OnceValues(func() (string, error) {
	return buildFromCheckout("kopslab", "kopslab", "./agent/test/lab/kopslab/helper")
})

func buildFromCheckout(entry, name, pkg string) (string, error) {
	module, err := moduleDir()
	if err != nil {
		return "", err
	}
	var pinned string
	checkout := sha256.Sum256([]byte(module))
	_, err = locked(fmt.Sprintf("%s-%x", entry, checkout[:4]), func(dir string) error {
		latest := filepath.Join(dir, name)
		err := run(module, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", latest, pkg)
		if err == nil {
			pinned, err = pin(latest)
		}
		return err
	})
	return pinned, err
}

// pin links a build under its own ID, so that a later build cannot swap it under a running test.
func pin(latest string) (string, error) {
	id, err := exec.Command("go", "tool", "buildid", latest).Output()
	if err != nil {
		return "", fmt.Errorf("go tool buildid %s: %w", latest, err)
	}
	dir := fmt.Sprintf("%s-%.8x", latest, sha256.Sum256(id))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	pinned := filepath.Join(dir, filepath.Base(latest))
	if err := os.Link(latest, pinned); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	if err := os.Chtimes(dir, time.Now(), time.Now()); err != nil {
		return "", err
	}
	return pinned, pruneBuilds(filepath.Split(latest))
}

func pruneBuilds(dir, name string) error {
	const longerThanAnyRun = 12 * time.Hour
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		info, statErr := entry.Info()
		if statErr == nil && strings.HasPrefix(entry.Name(), name+"-") && time.Since(info.ModTime()) > longerThanAnyRun {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
