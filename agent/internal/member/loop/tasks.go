package loop

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// closeTimeout is how long an agent that ends waits for its tasks. One on a disk that hangs never ends.
const closeTimeout = 10 * time.Second

type work = func(context.Context, *decide.View, decide.Task, func(decide.Result)) decide.Result

// tasks runs work beside the loop, one task of each kind, so that none holds up another. It is for the loop's goroutine.
type tasks struct {
	work    work
	wake    func()
	slots   map[decide.TaskKind]*slot
	last    map[decide.TaskKind]decide.Result
	running sync.WaitGroup
}

// slot is a task, from when it begins until its result is collected.
type slot struct {
	key    string
	cancel context.CancelFunc
	// done is closed once result is set. That stays nil if the task was cancelled.
	done   chan struct{}
	result *decide.Result
	// interim is the last result that the task has reported, until that is collected.
	interim atomic.Pointer[decide.Result]
}

func (s *slot) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func newTasks(work work, wake func()) *tasks {
	return &tasks{work: work, wake: wake, slots: map[decide.TaskKind]*slot{}, last: map[decide.TaskKind]decide.Result{}}
}

// sync begins a task, unless one of its kind is at work. If that has another key it is cancelled, and wakes the loop when it ends.
func (t *tasks) sync(ctx context.Context, view *decide.View, task decide.Task) {
	if s := t.slots[task.Kind]; s != nil && (s.key == task.Key || !s.ended()) {
		if s.key != task.Key || task.Stop {
			s.cancel()
		}
		return
	} else if task.Stop {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	s, last := &slot{key: task.Key, cancel: cancel, done: make(chan struct{})}, t.last[task.Kind]
	t.slots[task.Kind] = s
	t.running.Go(func() {
		defer cancel()
		result := t.work(ctx, view, task, func(r decide.Result) {
			r.Kind, r.Key = task.Kind, task.Key
			if s.interim.Store(&r); !alike(r, last) {
				t.wake()
			}
			last = r
		})
		if result.Kind, result.Key = task.Kind, task.Key; ctx.Err() == nil {
			s.result = &result
		}
		if close(s.done); !task.Routine || s.result == nil || !alike(result, last) {
			t.wake()
		}
	})
	if task.Wait > 0 {
		select {
		case <-s.done:
		case <-time.After(task.Wait):
		}
	}
}

// alike compares errors by their words.
func alike(a, b decide.Result) bool {
	return fmt.Sprint(a.Err, a.Warning, a.Renewal, a.Badges, a.Shipped.From, a.Checkup.Access) == fmt.Sprint(b.Err, b.Warning, b.Renewal, b.Badges, b.Shipped.From, b.Checkup.Access)
}

// collect returns the results of the given kinds, or else of all, and which kinds are still to be collected.
func (t *tasks) collect(only ...decide.TaskKind) (results []decide.Result, busy []decide.TaskKind) {
	for _, kind := range slices.Sorted(maps.Keys(t.slots)) {
		s := t.slots[kind]
		ended, wanted := s.ended(), len(only) == 0 || slices.Contains(only, kind)
		if wanted && s.interim.Load() != nil {
			results = append(results, *s.interim.Swap(nil))
		}
		if !ended || !wanted {
			busy = append(busy, kind)
			continue
		}
		if delete(t.slots, kind); s.result != nil {
			results, t.last[kind] = append(results, *s.result), *s.result
		}
	}
	return results, busy
}

// close waits for the tasks, whose context has ended.
func (t *tasks) close() {
	done := make(chan struct{})
	go func() {
		t.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closeTimeout):
	}
}
