package member

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/apply"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/member/history"
	"github.com/etcdboot/etcdboot/agent/internal/member/observe"
	"github.com/etcdboot/etcdboot/agent/internal/member/task"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// world is the real loop.World.
type world struct {
	set     atomic.Pointer[deps.Set]
	pending atomic.Pointer[deps.Setup]
	// server is nil for a member that only looks.
	server  *peers.Server
	applier apply.Applier
	history history.Log
}

// FreshToken draws a token or a disk ID.
func FreshToken() record.Token { return record.Token(strings.ToLower(rand.Text()[:16])) }

func (w *world) Begin() decide.Seen {
	if setup := w.pending.Swap(nil); setup != nil {
		w.set.Store(w.set.Load().With(*setup))
	}
	d := w.set.Load()
	return decide.Seen{Fresh: FreshToken(), FreshDisk: record.DiskID(FreshToken()), Config: d.Config(), Identity: d.Machine()}
}

func (w *world) Read(ctx context.Context, need decide.Need, v *decide.View, seen *decide.Seen) error {
	d := w.set.Load()
	if need.Reading == decide.ReadConfig {
		d = d.At(v.Place)
		w.set.Store(d)
	}
	err := observe.Reading{Set: d, Need: need, View: v, Seen: seen}.Make(ctx)
	if need.Reading == decide.ReadPeers && w.server != nil {
		seen.Calls = w.server.Calls.Take(d.Cluster.Name)
	}
	return err
}

func (w *world) Apply(ctx context.Context, v *decide.View, step decide.Step) decide.Outcome {
	return w.applier.Apply(ctx, w.set.Load(), v, step)
}

func (w *world) Work(ctx context.Context, v *decide.View, t decide.Task, report func(decide.Result)) decide.Result {
	d := w.set.Load()
	if t.Kind != decide.FlushHistory {
		return task.Do(ctx, d, v, t, report)
	}
	if err := w.history.Flush(d.Root.Path(d.Cluster.StateDir())); err != nil {
		return decide.Result{Err: fmt.Errorf("decisions are missing from the history: %w; check the data volume", err)}
	}
	return decide.Result{}
}

func (w *world) Notify(ctx context.Context, host string) { notify(ctx, w.set.Load(), host) }

func notify(ctx context.Context, d *deps.Set, host string) {
	ctx, cancel := context.WithTimeout(ctx, decide.StartTimeout)
	defer cancel()
	d.Agents.Wake(ctx, d.AgentAt(host))
}

// Remember leaves out the steps that keep etcd current, which the reason tells of.
func (w *world) Remember(v *decide.View, plan decide.Plan, failure string) {
	plan.Steps = v.Base.Steps
	w.history.Note(history.NewEntry(time.Now(), v.Self.Name, plan, failure))
}

func (w *world) Changed() <-chan struct{} { return w.set.Load().Runtime.Changed() }
