package node

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// firstTrim comes once a boot is usually over; laterTrims give back what a snapshot or a recovery took.
	firstTrim, laterTrims = 5 * time.Second, 5 * time.Minute
)

// trimMemory keeps a long-lived agent small, until ctx ends.
func trimMemory(ctx context.Context) {
	for timer := time.NewTimer(firstTrim); ; timer.Reset(laterTrims) {
		select {
		case <-ctx.Done():
			timer.Stop()
			return
		case <-timer.C:
			debug.FreeOSMemory()
			unmapUnusedCode()
		}
	}
}

// unmapUnusedCode lets go of the binary's pages. Starting up touches much of etcd's server and
// the AWS SDK, which the loop never runs; what it does run comes back from the page cache.
func unmapUnusedCode() {
	maps, err := os.Open("/proc/self/smaps")
	if err != nil {
		return
	}
	defer func() { _ = maps.Close() }()
	var start, end uintptr
	readOnlyFile := false
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		fields := strings.Fields(lines.Text())
		switch {
		case len(fields) >= 5 && !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			readOnlyFile = err == nil && (fields[1] == "r-xp" || fields[1] == "r--p") && fields[4] != "0"
		// A page that was ever written, by a loader or a debugger, could not be read back.
		case readOnlyFile && len(fields) == 3 && fields[0] == "Anonymous:" && fields[1] == "0":
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
