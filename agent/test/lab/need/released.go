package need

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// Release is the commit of the last release. Its agents, and all that they stored, must go on working.
const Release = "98545ec"

// Released returns the path of the last release's etcdboot, built from the repository's history.
func Released(t testing.TB) string {
	t.Helper()
	path, err := FindReleased()
	return must(t, path, err)
}

// FindReleased is Released outside a test.
func FindReleased() (string, error) {
	return cached("etcdboot-"+Release, "etcdboot", func(dir string) error {
		module, err := moduleDir()
		if err != nil {
			return err
		}
		source := filepath.Join(dir, "source")
		if err := os.MkdirAll(source, 0o755); err != nil {
			return err
		}
		if err := run(module, "git", "archive", "--output", filepath.Join(source, "source.tar"), Release); err != nil {
			return fmt.Errorf("the release %s is %w: it is built from git's history, so use a clone, and run 'git fetch --unshallow' in a shallow one: %w", Release, errUnavailable, err)
		}
		if err := run(source, "tar", "-xf", "source.tar"); err != nil {
			return err
		}
		const version = "github.com/etcdboot/etcdboot/agent/internal/cli.version=" + Release
		if err := run(source, "go", "build", "-buildvcs=false", "-ldflags=-s -w -X "+version, "-o", "../etcdboot", "./agent/cmd/etcdboot"); err != nil {
			return err
		}
		return os.RemoveAll(source)
	})
}
