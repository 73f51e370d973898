package node

import (
	"os"
	"testing"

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
