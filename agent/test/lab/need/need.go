// Package need gives tests the real programs that they run, and skips those that cannot run here.
package need

import (
	"errors"
	"os"
	"testing"
)

// errUnavailable marks what this machine cannot get, as opposed to what failed to build.
var errUnavailable = errors.New("not available")

// Skip skips the test, or fails it when CI=true.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("a skip is a failure with CI=true: %s", why)
	}
	t.Skip(why)
}

// Root skips the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "needs root")
	}
}

// CacheDir returns the directory that keeps downloads and builds between runs.
func CacheDir(t testing.TB) string {
	t.Helper()
	dir, err := cacheDir()
	return must(t, dir, err)
}

// Program returns the path of a program. It installs those that come from conda-forge, Go modules or npm.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := FindProgram(name)
	return must(t, path, err)
}

// Etcd returns the path of a real etcd: "3.5.36", "3.6.17", "3.7.4", or "3.4" for Debian's.
func Etcd(t testing.TB, version string) string {
	t.Helper()
	path, err := FindEtcd(version)
	return must(t, path, err)
}

// Agent returns the path of the etcdboot binary: $ETCDBOOT_BIN, or one built once per test process.
func Agent(t testing.TB) string {
	t.Helper()
	path, err := findAgent()
	return must(t, path, err)
}

// KopsHelper returns the path of the program that package kopslab runs on its machines, built once per test process.
func KopsHelper(t testing.TB) string {
	t.Helper()
	path, err := findKopsHelper()
	return must(t, path, err)
}

func must(t testing.TB, path string, err error) string {
	t.Helper()
	if errors.Is(err, errUnavailable) {
		Skip(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}
