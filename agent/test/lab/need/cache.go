package need

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

func cacheDir() (string, error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(base, "etcdboot-lab")
	return dir, os.MkdirAll(dir, 0o755)
}

// locked runs work on a cache entry's directory, while no other test process does.
func locked(entry string, work func(dir string) error) (string, error) {
	cache, err := cacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, entry)
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	return dir, work(dir)
}

// cached returns the path of file in a cache entry, which fill creates unless it once succeeded.
func cached(entry, file string, fill func(dir string) error) (string, error) {
	dir, err := locked(entry, func(dir string) error {
		done := dir + ".done"
		if exists(done) && exists(filepath.Join(dir, file)) {
			return nil
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := fill(dir); err != nil {
			return err
		}
		return os.WriteFile(done, nil, 0o644)
	})
	return filepath.Join(dir, file), err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// run runs a command in dir, which it creates.
func run(dir string, argv ...string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, out)
	}
	return nil
}

// startDir is read before any test can change directory.
var startDir, _ = os.Getwd()

var moduleDir = sync.OnceValues(func() (string, error) {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "go.mod")) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no go.mod above %s; run the tests from a checkout", startDir)
})
