package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
)

const (
	// steadyPause is the longest that a healthy member goes without looking.
	steadyPause = 3 * time.Second
	// A loop that gets nowhere pauses for firstPause, and then ever longer.
	firstPause = 5 * time.Millisecond
	// eagerPause is the limit while etcd itself is about to be ready; waitingPause while anything else is awaited.
	eagerPause   = 200 * time.Millisecond
	waitingPause = time.Second
	// costlyPause is the limit after a recovery has failed.
	costlyPause = time.Minute
	// An etcd that exits is started again after firstRestart, and then ever later.
	firstRestart, lastRestart = 50 * time.Millisecond, 10 * time.Second
)

// Run keeps the member converged until ctx ends. It calls changed when Status has.
func (m *Member) Run(ctx context.Context, server *peers.Server, changed func()) {
	m.server, m.changed = server, changed
	var duties sync.WaitGroup
	defer duties.Wait()
	views := make(chan View, 1)
	duties.Go(func() { m.runDuties(ctx, views) })

	var pace pacing
	for ctx.Err() == nil {
		v := m.Observe(ctx)
		if ctx.Err() != nil {
			return
		}
		m.publish(v, pace.failure)
		m.remember(v, "")
		if v.Voting() {
			offer(views, v)
		}
		pause, interruptible := m.act(ctx, &v, &pace)
		m.nudge(ctx, v)
		if !interruptible {
			_ = sleep(ctx, pause)
		} else if pause > 0 {
			m.await(ctx, pause)
		}
	}
}

// offer replaces the view that the duties have not yet taken.
func offer(views chan View, v View) {
	select {
	case <-views:
	default:
	}
	views <- v
}

// pacing keeps a loop that gets nowhere from spinning.
type pacing struct {
	// situation is what the last turn came to, and repeats how many turns in a row have.
	situation string
	repeats   int
	failure   string
	// exits is the runtime's count for which the restart delay has been served.
	exits int
}

func (p *pacing) backOff(situation string, first, limit time.Duration) time.Duration {
	if situation != p.situation {
		p.situation, p.repeats = situation, 0
	}
	p.repeats++
	// It grows by a half, so that the wait overshoots what it waits for by no more than that.
	pause := first
	for i := 1; i < p.repeats && pause < limit; i++ {
		pause += pause / 2
	}
	return min(pause, limit)
}

// act carries out the view's plan, and says how long to pause before the next look.
func (m *Member) act(ctx context.Context, v *View, pace *pacing) (pause time.Duration, interruptible bool) {
	if m.programs.judgeTrial(ctx, m, v) {
		return 0, true
	}
	plan, self := v.Plan, v.Facts.Self
	if exits := v.Process.Exits - m.health.exitsWhenWell; exits > 1 && pace.exits != v.Process.Exits && has(plan, decide.StartEtcd) {
		pace.exits = v.Process.Exits
		return min(firstRestart<<min(exits-1, 10), lastRestart), false
	}
	if self.Disk != decide.Unavailable && self.Disk != decide.Foreign && !v.Facts.Unrecorded && plan.Rule != decide.RuleOtherCluster && self.Record.Disk != "" {
		m.mirror(v, self.Record)
	}

	if plan.Rule == decide.RuleObstacle && !self.Running && self.Disk != decide.Unavailable && !v.Facts.Staged {
		// The copies of a recovery that was killed may be what fills the disk.
		m.warnErr("scratch", errors.Join(m.Dir.DropScratch(), m.Dir.DropStaged()))
	}
	step, err := m.apply(ctx, v)
	if err == nil && len(plan.Steps) == 0 && plan.Rule == decide.RuleIntact && self.Running {
		step, err = decide.Step{Text: "bring etcd to its current settings"}, m.programs.converge(ctx, m, v)
	}
	if step.Effect == decide.StageSeed && !step.Seed.Retried(m.seed) {
		m.log.Warn(fmt.Sprintf("cannot %s: %v", step.Text, err))
		return 0, true
	}
	failure := ""
	if err != nil && ctx.Err() == nil {
		failure = fmt.Sprintf("cannot %s: %v", step.Text, err)
	}
	if failure != pace.failure {
		pace.failure = failure
		if failure != "" {
			m.log.Warn(failure + "; looking again")
			m.remember(*v, failure)
		}
		m.publish(*v, failure)
	}

	switch {
	case step.Effect == decide.StageSeed:
		// The end of the private etcd is no news.
		select {
		case <-m.Runtime.Changed():
		default:
		}
		return pace.backOff(failure, time.Second, costlyPause), true
	case step.Effect == decide.Promote, step.Effect == decide.AddLearner, step.Effect == decide.RemoveMember:
		return pace.backOff(failure, firstPause, eagerPause), true
	case err != nil:
		return pace.backOff(failure, eagerPause, steadyPause), true
	case len(plan.Steps) > 0:
		// Steps that succeed and yet come back must not make a hot loop either.
		if pause := pace.backOff(fmt.Sprint(plan.Rule, plan.Steps[0].Text, len(plan.Steps)), firstPause, waitingPause); pace.repeats > 2 {
			return pause, true
		}
		return 0, true
	case v.Voting():
		return pace.backOff("voting", steadyPause, steadyPause), true
	case plan.Action == decide.Restart && len(v.Facts.Quorums) > 0:
		return pace.backOff("catching up", firstPause, eagerPause), true
	}
	return pace.backOff(string(plan.Rule), firstPause, waitingPause), true
}

func has(plan decide.Plan, effect decide.Effect) bool {
	return slices.ContainsFunc(plan.Steps, func(s decide.Step) bool { return s.Effect == effect })
}

// await returns after the pause, or as soon as something may have changed.
func (m *Member) await(ctx context.Context, pause time.Duration) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-timer.C:
	case <-m.wake:
	case <-m.Runtime.Changed():
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-timer.C:
		return nil
	}
}
