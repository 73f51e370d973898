package store

import (
	"context"
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

func TestADirectoryThatHangsCostsOneThread(t *testing.T) {
	// Every listing reads fstab, and opening a pipe hangs until it has a writer.
	root := hostfs.Root(t.TempDir())
	if err := errors.Join(os.Mkdir(root.Path("/etc"), 0o755), syscall.Mkfifo(root.Path("/etc/fstab"), 0o600)); err != nil {
		t.Fatal(err)
	}
	const tries = 20
	before := runtime.NumGoroutine()
	for range tries {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		_, err := (&directory{root: root, path: "/backup"}).List(ctx, "")
		if cancel(); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
	}
	// The timers' goroutines may not have ended yet.
	if gained := runtime.NumGoroutine() - before; gained > tries/4 {
		t.Errorf("%d tries left %d goroutines", tries, gained)
	}
}
