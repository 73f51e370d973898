package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	lockPath = hostfs.RunDir + "/lock"
	// lockTimeout outlasts a command that is only checking for an agent.
	lockTimeout = 200 * time.Millisecond
)

// IsRunning reports whether an agent holds the root's lock.
func IsRunning(root hostfs.Root) (bool, error) {
	held, err := hostfs.IsLocked(root.Path(lockPath))
	if err != nil {
		return false, fmt.Errorf("cannot tell whether the agent is running: %w", err)
	}
	return held, nil
}

func lock(ctx context.Context, root hostfs.Root) (*flock.Flock, error) {
	file := root.Path(lockPath)
	if err := hostfs.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return nil, fmt.Errorf("cannot take the agent's lock: %w; run as root, or pass a --root that you own", err)
	}
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	l := flock.New(file)
	held, err := l.TryLockContext(ctx, 10*time.Millisecond)
	switch {
	case held:
		return l, nil
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("another etcdboot is running on this root: it holds the lock %s; run 'etcdboot status' to see what it does", file)
	}
	return nil, fmt.Errorf("cannot take the agent's lock %s: %w", file, err)
}
