package member

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

func TestASnapshotThatDoesNotFitIsTurnedDown(t *testing.T) {
	snapshot := backup.Snapshot{Name: "large", DatabaseSize: 200 << 20}
	tight := View{Space: decide.Space{Total: 1 << 30, Free: 271 << 20}}
	if err := tight.CanRestore(snapshot); err == nil || !strings.Contains(err.Error(), "needs 272 MiB") {
		t.Errorf("with 271 MiB free: %v", err)
	}
	tight.Space.Free += 1 << 20
	if err := tight.CanRestore(snapshot); err != nil {
		t.Errorf("with 272 MiB free: %v", err)
	}
}
