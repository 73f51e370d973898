package node

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestALockThatCannotBeOpenedIsNotTakenForFree(t *testing.T) {
	root := hostfs.Root(t.TempDir())
	if running, err := IsRunning(root); running || err != nil {
		t.Errorf("before any agent: %t, %v", running, err)
	}
	if err := os.WriteFile(root.Path("/run"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := IsRunning(root); err == nil {
		t.Error("a lock that cannot be reached counts as free")
	}
}

func TestASlowCheckForAnAgentKeepsNoAgentOut(t *testing.T) {
	root := hostfs.Root(t.TempDir())
	if _, err := hostfs.WriteFile(root.Path(lockPath), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		check := flock.New(root.Path(lockPath))
		if err := check.RLock(); err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Second, func() { _ = check.Unlock() })
		held, err := lock(t.Context(), root)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = held.Unlock() }()
		if _, err := lock(t.Context(), root); err == nil || !strings.Contains(err.Error(), "another etcdboot is running") {
			t.Errorf("a second agent got %v", err)
		}
	})
}
