package adopt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const pollInterval = 100 * time.Millisecond

// findProcess returns the ID of a process that runs the program, itself or as a shell script, or "".
func findProcess(root hostfs.Root, program string) (string, error) {
	proc := root.Path("/proc")
	if _, err := os.Stat(path.Join(proc, "1")); errors.Is(err, fs.ErrNotExist) {
		proc = "/proc"
	}
	entries, err := os.ReadDir(proc)
	if err != nil {
		return "", fmt.Errorf("cannot tell whether %s is running: %w", program, err)
	}
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		// A process that has just ended has no command line.
		line, _ := os.ReadFile(path.Join(proc, entry.Name(), "cmdline"))
		words := strings.Split(string(line), "\x00")
		if shell := path.Base(words[0]); len(words) > 1 && (shell == "sh" || shell == "bash") {
			words = words[1:]
		}
		if path.Base(words[0]) == program {
			return entry.Name(), nil
		}
	}
	return "", nil
}

// isLocked reports whether some process, in whichever container, holds the file's lock.
func isLocked(file string) (bool, error) {
	f, err := os.Open(file)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = f.Close() }()
	switch err := syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("lock %s: %w", file, err)
	}
	return false, syscall.Flock(int(f.Fd()), syscall.LOCK_UN)
}

func databasePath(root hostfs.Root, dataDir string) string {
	return root.Path(dataDir, "member", "snap", "db")
}

// await repeats try until it succeeds. When time runs out it returns try's last error.
func await(ctx context.Context, limit time.Duration, try func(context.Context) error) error {
	deadline := time.After(limit)
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		case <-deadline:
			return fmt.Errorf("after %s: %w", limit, err)
		case <-time.After(pollInterval):
		}
	}
}
