// Package loop keeps a member converged: look, decide, apply, and look again. It is the only writer of
// what it remembers. All I/O lies behind World, so that it can be tested on a fake clock.
package loop

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
)

// World is all that lies outside the loop. Its methods may be called at once from several goroutines.
type World interface {
	// Begin returns what a look starts from, without any I/O.
	Begin() decide.Seen
	// Read makes one reading, and changes nothing.
	Read(context.Context, decide.Need, *decide.View, *decide.Seen) error
	// Apply takes one step, and chooses nothing.
	Apply(context.Context, *decide.View, decide.Step) decide.Outcome
	// Work does one task. One that goes on may report results meanwhile.
	Work(ctx context.Context, v *decide.View, t decide.Task, report func(decide.Result)) decide.Result
	// Notify asks the agent on a host to look again.
	Notify(ctx context.Context, host string)
	// Remember adds a decision to the history.
	Remember(v *decide.View, plan decide.Plan, failure string)
	// Changed receives when etcd's process may have changed. It may be nil.
	Changed() <-chan struct{}
}

// Loop is one member's. Run, Look and LookUntil are for one goroutine; the other methods are for any.
type Loop struct {
	world  World
	wake   chan struct{}
	memory decide.Memory
	reads  reads
	tasks  *tasks
	*board
}

// New returns a loop that has yet to look.
func New(world World, cluster string, log *slog.Logger) *Loop {
	l := &Loop{world: world, wake: make(chan struct{}, 1), memory: decide.Memory{DryRun: true}, board: newBoard(cluster, log)}
	l.tasks = newTasks(world.Work, l.Wake)
	return l
}

// Wake makes the loop look again now.
func (l *Loop) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Run turns until ctx ends. It calls changed when the status has.
func (l *Loop) Run(ctx context.Context, changed func()) {
	l.memory, l.changed = decide.Memory{}, changed
	defer l.tasks.close()
	l.overdue = time.AfterFunc(grace, l.logStuck)
	defer l.overdue.Stop()
	for {
		view, next := l.look(ctx)
		if ctx.Err() != nil {
			return
		}
		round := decide.Begin(view, next)
		pause := l.carryOut(ctx, round)
		l.memory = round.Memory
		l.await(ctx, pause)
	}
}

// Look is one round of Run without its steps.
func (l *Loop) Look(ctx context.Context) (decide.View, decide.Plan) {
	var view decide.View
	view, l.memory = l.look(ctx)
	return view, decide.Decide(&view)
}

// LookUntil returns the view as far as it comes without some readings.
func (l *Loop) LookUntil(ctx context.Context, stop ...decide.Reading) decide.View {
	view, _ := l.look(ctx, stop...)
	return view
}

// look makes the readings that Interpret asks for, until it asks for no more.
func (l *Loop) look(ctx context.Context, stop ...decide.Reading) (decide.View, decide.Memory) {
	seen := l.world.Begin()
	seen.Read, seen.Began = map[decide.Need]error{}, time.Now()
	seen.Results, seen.Busy = l.tasks.collect()
	for {
		seen.Now = time.Now()
		view, next, need := decide.Interpret(l.memory, &seen)
		if need.Reading == "" || slices.Contains(stop, need.Reading) {
			return view, next
		}
		switch need.Reading {
		case decide.AwaitTask:
			task := view.Tasks[len(view.Tasks)-1]
			l.busy("waiting for "+string(task.Kind), task.Wait)
			l.tasks.sync(ctx, &view, task)
			results, busy := l.tasks.collect(task.Kind)
			seen.Results, seen.Busy, seen.Read[need] = append(seen.Results, results...), busy, nil
			continue
		case decide.ReadPeers:
			// Members that boot together would otherwise each wait for the other's first decision.
			l.offer(view.Self.Name, view.Inquiry.Report)
		}
		l.busy("reading "+string(need.Reading), l.reads.timeout(need))
		seen.Read[need] = l.reads.make(ctx, l.world, need, &view, &seen)
	}
}

// carryOut publishes a decision, takes its steps, and says how long to pause.
func (l *Loop) carryOut(ctx context.Context, round *decide.Round) time.Duration {
	decided := round.View
	if decided.Complete() {
		l.keep(decided, round.Plan)
		l.world.Remember(&decided, round.Plan, "")
	}
	l.publish(round)
	l.notify(ctx, round)
	l.begin(ctx, decided, round.Plan.Tasks)
	for step, ok := round.Next(); ok && ctx.Err() == nil; step, ok = round.Next() {
		l.busy(step.Text, step.Timeout())
		outcome := l.world.Apply(ctx, &round.View, step)
		tasks := round.After(step, outcome, time.Now())
		l.begin(ctx, round.View, tasks)
		if outcome.Err == nil && !step.Routine {
			l.log.Info(step.Text, "action", round.Plan.Action)
			crashpoint.Pass(step.Text)
		}
		l.publish(round)
	}
	if ctx.Err() != nil {
		return 0
	}
	before := round.Failure()
	pause := round.End(time.Now())
	if failure := round.Failure(); failure != before && failure != "" {
		l.log.Warn(failure + "; trying again")
		l.world.Remember(&decided, round.Plan, failure)
	}
	l.publish(round)
	l.notify(ctx, round)
	return pause
}

// begin gives the tasks a view of their own, since the round goes on changing its one.
func (l *Loop) begin(ctx context.Context, view decide.View, tasks []decide.Task) {
	for _, task := range tasks {
		l.busy("waiting for "+string(task.Kind), task.Wait)
		l.tasks.sync(ctx, &view, task)
	}
}

func (l *Loop) notify(ctx context.Context, round *decide.Round) {
	for _, host := range round.News() {
		l.tasks.running.Go(func() { l.world.Notify(ctx, host) })
	}
}

// await returns after the pause, or as soon as something may have changed.
func (l *Loop) await(ctx context.Context, pause time.Duration) {
	if pause <= 0 {
		return
	}
	l.busy("pausing", pause)
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	case <-l.wake:
	case <-l.world.Changed():
	}
}
