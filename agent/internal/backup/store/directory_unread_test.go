package store

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestAMountUnitThatCannotBeReadLeavesNoEmptyStore(t *testing.T) {
	const unit = "/etc/systemd/system/backup.mount"
	root := hostfs.Root(t.TempDir())
	// This link fails every read, for root too.
	if err := errors.Join(os.MkdirAll(root.Path("/etc/systemd/system"), 0o755), os.Symlink("backup.mount", root.Entry(unit))); err != nil {
		t.Fatal(err)
	}
	if _, err := (&directory{root: root, path: "/backup"}).List(t.Context(), ""); !strings.Contains(fmt.Sprint(err), unit) {
		t.Errorf("the listing gave the error %v", err)
	}
	// No unit can have so long a name.
	long := strings.Repeat("/a-b", 50)
	if err := os.MkdirAll(root.Path(long), 0o755); err != nil {
		t.Fatal(err)
	}
	if _, err := (&directory{root: root, path: long}).List(t.Context(), ""); err != nil {
		t.Error(err)
	}
}
