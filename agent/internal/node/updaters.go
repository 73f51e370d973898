package node

import (
	"context"
	"errors"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node/fleetlock"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// fleetLockServer returns the job that has FleetLock follow the configuration.
func (a *Agent) fleetLockServer(ctx context.Context) (step func(*settings.Settings), end func()) {
	return a.endpoint(ctx, "fleetLock", "FleetLock is not served, so the OS is not updated", fleetlock.Handler(Updater{a}, a.Log),
		func(c *config.Config) string { return c.FleetLock.Listen })
}

// AnswerUpdaters is for after Run has failed with ErrOtherRole. Such a machine may share its Ignition config with the members,
// and its updater would wait for ever.
func (a *Agent) AnswerUpdaters(ctx context.Context) (end func()) {
	a.loops.mu.Lock()
	a.loops.waiting = ErrOtherRole
	a.loops.mu.Unlock()
	serve, end := a.fleetLockServer(ctx)
	if s := a.Settings(); s.Config != nil {
		serve(&s)
	}
	return end
}

// terminationHolder returns the job that has the platform, if it can, wait with this machine's end until etcd can spare it.
func (a *Agent) terminationHolder(ctx context.Context) func(*settings.Settings) {
	started := false
	return func(s *settings.Settings) {
		p, holds := a.Providers.Named(s.Identity.Platform).(provider.Terminator)
		if started || !holds {
			return
		}
		started = true
		a.jobs.Go(func() {
			p.HoldTermination(ctx, func() *config.Config { return a.Settings().Config }, s.Identity, a.mayEnd, a.Log)
			// A member may yet start on a machine that was let go without one. It must not give the lock back.
			for ctx.Err() == nil && a.beginAsOperator(ctx) != nil {
				select {
				case <-ctx.Done():
				case <-time.After(tick):
				}
			}
		})
	}
}

func (a *Agent) mayEnd(ctx context.Context) error {
	if a.loops.some(func(v member.View) bool { return v.Self.Disk == "" }) {
		return errors.New("the agent is still starting")
	}
	cfg := a.Settings().Config
	hasDisk := a.loops.some(func(v member.View) bool { return v.Self.Disk != decide.Unavailable })
	if cfg != nil && decide.NobodyCountsOn(launched(a.Root, cfg), hasDisk) {
		return nil
	}
	return a.beginAsOperator(ctx)
}

// beginAsOperator builds on an operator's maintenance, and no updater can end it.
func (a *Agent) beginAsOperator(ctx context.Context) error {
	return Updater{a}.begin(ctx, decide.Operator)
}
