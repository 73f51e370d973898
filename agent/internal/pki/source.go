package pki

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// Fetch reads an ssm:// or s3:// URL.
type Fetch func(ctx context.Context, url string) ([]byte, error)

const (
	fetchTimeout = 20 * time.Second
	// refetchAfter is how long it takes to notice a CA that changed at its URL.
	refetchAfter = 10 * time.Minute
	retryAfter   = 2 * time.Second
)

// errFetching says that a URL has not answered yet.
var errFetching = errors.New("no answer yet")

// IsURL reports whether a CA location is fetched rather than read from the host.
func IsURL(location string) bool { return strings.Contains(location, "://") }

// sources reads CA locations. What a URL gave is kept in memory and refreshed in the
// background, so a source that hangs never holds up a member with valid certificates.
type sources struct {
	root  hostfs.Root
	fetch Fetch
	now   func() time.Time

	mu      sync.Mutex
	fetched map[string]*fetched
}

type fetched struct {
	data     []byte
	err      error
	started  time.Time
	failures int
	// done is closed when the latest attempt ends.
	done chan struct{}
}

// read waits for a URL's first answer until ctx ends. After that it returns the last good answer at once.
func (s *sources) read(ctx context.Context, location string) ([]byte, error) {
	if !IsURL(location) {
		data, err := os.ReadFile(s.root.Path(location))
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w; copy the cluster's CA there, or for a new cluster run 'etcdboot pki init' once and copy it to every node", err)
		}
		return data, err
	}
	if s.fetch == nil {
		return nil, fmt.Errorf("%s: this command cannot fetch URLs", location)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.refresh(location)
	if done := f.done; f.data == nil {
		s.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
		s.mu.Lock()
	}
	switch {
	case f.data != nil:
		return f.data, nil
	case strings.Contains(fmt.Sprint(f.err), location):
		return nil, f.err
	}
	return nil, fmt.Errorf("fetch %s: %w", location, f.err)
}

// refresh starts a fetch if one is due. The caller holds s.mu.
func (s *sources) refresh(url string) *fetched {
	f := s.fetched[url]
	if f == nil {
		f = &fetched{err: errFetching}
		s.fetched[url] = f
	} else {
		select {
		case <-f.done:
		default:
			return f
		}
		pause := refetchAfter
		if f.failures > 0 {
			pause = retryAfter * time.Duration(min(f.failures, 15))
		}
		if s.now().Sub(f.started).Abs() < pause {
			return f
		}
	}
	done := make(chan struct{})
	f.started, f.done = s.now(), done
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
		defer cancel()
		data, err := s.fetch(ctx, url)
		if err == nil && len(data) == 0 {
			err = errors.New("it is empty")
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if f.err = err; err != nil {
			f.failures++
		} else {
			f.data, f.failures = data, 0
		}
	}()
	return f
}
