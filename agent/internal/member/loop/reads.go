package loop

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// reads makes every reading end in time. A system call on a disk that hangs cannot be cancelled, so
// such a reading is left behind, and no other of its kind begins until it has returned.
type reads struct {
	// behind are those that were left, each of which delivers how long it took.
	behind map[decide.Reading]chan time.Duration
	// slowest is how long such a one took, so that a disk that is merely slow gets read in the end.
	slowest map[decide.Reading]time.Duration
}

// maxTimeout bounds what one hang can add to the next.
const maxTimeout = 10

func (r *reads) timeout(need decide.Need) time.Duration {
	return min(max(need.Timeout(), 2*r.slowest[need.Reading]), maxTimeout*need.Timeout())
}

// make returns why the reading is unknown, or nil.
func (r *reads) make(ctx context.Context, world World, need decide.Need, view *decide.View, seen *decide.Seen) error {
	unanswered := fmt.Errorf("there is no answer when %s is read", need.Reading)
	if r.behind == nil {
		r.behind, r.slowest = map[decide.Reading]chan time.Duration{}, map[decide.Reading]time.Duration{}
	}
	if earlier := r.behind[need.Reading]; earlier != nil && len(earlier) == 0 {
		return unanswered
	} else if earlier != nil {
		r.slowest[need.Reading] = <-earlier
		delete(r.behind, need.Reading)
	}

	timeout := r.timeout(need)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var err error
	// One that is left behind must write to nothing that the loop still uses.
	own, took, began := *seen, make(chan time.Duration, 1), time.Now()
	own.Read = nil
	go func() {
		err = world.Read(ctx, need, view, &own)
		took <- time.Since(began)
	}()
	select {
	case <-took:
	case <-ctx.Done():
		// One that heeds its context says better what went wrong.
		select {
		case <-took:
		case <-time.After(100 * time.Millisecond):
			r.behind[need.Reading] = took
			return unanswered
		}
	}
	own.Read = seen.Read
	*seen = own
	return err
}
