package node

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gofrs/flock"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

const (
	lockPath = hostfs.RunDir + "/lock"
	// The tries outlast a command that is only checking for an agent. They are counted, since a busy machine could use up a time-out before the first.
	lockTries, lockPause = 200, 10 * time.Millisecond
)

var errLockHeld = errors.New("the lock is held")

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
	l := flock.New(file)
	held, err := backoff.Retry(ctx, func() (bool, error) {
		if held, err := l.TryLock(); held || err != nil {
			return held, backoff.Permanent(err)
		}
		return false, errLockHeld
	}, backoff.WithBackOff(backoff.NewConstantBackOff(lockPause)), backoff.WithMaxTries(lockTries))
	switch {
	case held:
		return l, nil
	case errors.Is(err, errLockHeld):
		return nil, fmt.Errorf("another etcdboot is running on this root: it holds the lock %s; run 'etcdboot status' to see what it does", file)
	}
	return nil, fmt.Errorf("cannot take the agent's lock %s: %w", file, err)
}
