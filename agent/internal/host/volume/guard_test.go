package volume_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// Guarding beneath a mounted volume is tested in agent/test/e2e/boot.

func TestAGuardedMountPointStopsAnEtcdThatWouldFoundACluster(t *testing.T) {
	etcd := need.Etcd(t, "3.7.4")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for _, dataDir := range []string{"/mnt/etcd", "/mnt/etcd/data", "/mnt/etcd/var/etcd/data"} {
		root := hostfs.Root(t.TempDir())
		for range 2 {
			if err := volume.Guard(root, "/mnt/etcd", dataDir); err != nil {
				t.Fatal(err)
			}
		}
		out, err := exec.CommandContext(ctx, etcd, "--data-dir", root.Path(dataDir),
			"--listen-peer-urls=http://127.0.0.1:0", "--listen-client-urls=http://127.0.0.1:0",
			"--advertise-client-urls=http://127.0.0.1:0").CombinedOutput()
		var exit *exec.ExitError
		if !errors.As(err, &exit) || !strings.Contains(string(out), "not a directory") {
			t.Errorf("%s: etcd gave %v:\n%s", dataDir, err, out)
		}
	}
}

func TestTheGuardReplacesAnEmptyDirectoryAndNamesAFullOne(t *testing.T) {
	root := hostfs.Root(t.TempDir())
	data := root.Path("/mnt/etcd/data")
	if err := os.MkdirAll(filepath.Join(data, "member"), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := volume.Guard(root, "/mnt/etcd", "/mnt/etcd/data"); err == nil || !strings.Contains(err.Error(), "its own /mnt/etcd/data") {
		t.Errorf("with data on the root disk: %v", err)
	}
	if err := errors.Join(os.Remove(filepath.Join(data, "member")), volume.Guard(root, "/mnt/etcd", "/mnt/etcd/data")); err != nil {
		t.Fatal(err)
	}
	if info, err := os.Stat(data); err != nil || !info.Mode().IsRegular() {
		t.Errorf("the guard is %v (%v)", info, err)
	}
}
