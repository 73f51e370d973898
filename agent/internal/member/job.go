package member

import (
	"context"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// A job that fails is run again after firstRetry, and then ever later.
const firstRetry, lastRetry = 10 * time.Second, 10 * time.Minute

// outcome is what a job came to, once it is known.
type outcome struct {
	known bool
	etcd  record.Etcd
	err   error
}

// job runs slow work on an etcd beside the loop, once for each key.
type job struct {
	key string
	// running delivers the next outcome. It is nil while nothing runs.
	running chan outcome
	cancel  context.CancelFunc
	last    outcome
	retry   time.Duration
	due     time.Time
}

// poll starts the work if it is due, and returns its last outcome. A member that only looks waits for it.
func (j *job) poll(ctx context.Context, m *Member, key string, work func(context.Context) (record.Etcd, error)) outcome {
	if key != j.key {
		j.stop()
		j.key = key
	}
	if j.running == nil && (!j.last.known || j.last.err != nil && time.Now().After(j.due)) {
		running := make(chan outcome, 1)
		ctx, j.cancel = context.WithCancel(ctx)
		j.running = running
		go func() {
			e, err := work(ctx)
			running <- outcome{true, e, err}
			m.Wake()
		}()
	}
	if j.running != nil && (len(j.running) > 0 || !m.daemon()) {
		j.last, j.running = <-j.running, nil
		j.cancel()
		j.retry = min(max(2*j.retry, firstRetry), lastRetry)
		j.due = time.Now().Add(j.retry)
	}
	return j.last
}

func (j *job) busy() bool { return j.running != nil }

// stop ends the work, and forgets it.
func (j *job) stop() {
	if j.running != nil {
		j.cancel()
		<-j.running
	}
	*j = job{}
}
