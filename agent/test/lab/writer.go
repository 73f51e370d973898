package lab

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Write is one request that was sent once.
type Write struct {
	Sent, Ended time.Time
	Err         error
	// Term is the raft term in which it was acknowledged.
	Term uint64
}

// Writer sends writes at a steady pace through a client of all members. None waits for the one before, and none is sent again.
type Writer struct {
	cluster *Cluster
	stop    context.CancelFunc
	running sync.WaitGroup

	mutex        sync.Mutex
	writes       []Write
	acknowledged map[string]string
}

// writeTimeout outlasts etcd's own, so that etcd says why a write has failed.
const writeTimeout = 30 * time.Second

// StartWriter begins to write.
func (c *Cluster) StartWriter(pace time.Duration) *Writer {
	c.t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	w, client := &Writer{cluster: c, stop: stop, acknowledged: map[string]string{}}, c.Client()
	c.t.Cleanup(stop)
	w.running.Go(func() {
		for ticks := time.Tick(pace); ctx.Err() == nil; <-ticks {
			w.running.Go(func() {
				ctx, cancel := context.WithTimeout(c.t.Context(), writeTimeout)
				defer cancel()
				write := Write{Sent: time.Now()}
				key := fmt.Sprintf("%swriter/%d", KeyPrefix, write.Sent.UnixNano())
				response, err := client.Put(ctx, key, "value")
				write.Ended, write.Err = time.Now(), err
				w.mutex.Lock()
				defer w.mutex.Unlock()
				if err == nil {
					write.Term, w.acknowledged[key] = response.Header.RaftTerm, "value"
				}
				w.writes = append(w.writes, write)
			})
		}
	})
	return w
}

// Stop returns the writes in the order in which they were sent, and adds the acknowledged ones to those that CheckKeys checks.
func (w *Writer) Stop() []Write {
	w.stop()
	w.running.Wait()
	maps.Copy(w.cluster.written, w.acknowledged)
	slices.SortFunc(w.writes, func(a, b Write) int { return a.Sent.Compare(b.Sent) })
	return w.writes
}
