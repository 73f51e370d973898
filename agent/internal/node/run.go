package node

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
)

const (
	// tick is how often the configuration files are checked for changes.
	tick = time.Second
	// callTimeout bounds one try at metadata or the cloud.
	callTimeout = 20 * time.Second
	// endTimeout is how long the jobs may hold up the agent's end.
	endTimeout = 5 * time.Second
)

// Agent is the daemon. Its supervisor only hands settings to the members' loops. Whatever reads metadata,
// calls a cloud, listens or writes to a disk is a job of its own, so that one that hangs holds up no other.
type Agent struct {
	Options
	// Once ends the run when every member votes.
	Once bool
	// Reload receives when the configuration should be read again.
	Reload <-chan os.Signal
	// Evidence saves what must outlive the instance, before a failure is signalled.
	Evidence Evidence

	jobs sync.WaitGroup
	// changed makes the supervisor take a turn.
	changed bell
	loaded  atomic.Pointer[loaded]
	loops   loops
}

// bell wakes one goroutine, and never blocks.
type bell chan struct{}

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// withSettings runs step if the newest settings can be run on. Their address changes when they do.
func (a *Agent) withSettings(step func(*settings.Settings)) {
	if now := a.loaded.Load(); now.err == nil {
		step(&now.Settings)
	}
}

// job runs step in a goroutine of its own, whenever the bell has rung.
func (a *Agent) job(ctx context.Context, step func(*settings.Settings)) bell {
	b := make(bell, 1)
	a.jobs.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-b:
			}
			a.withSettings(step)
		}
	})
	return b
}

// finish waits for the members, and then for the jobs and last, unless one of those hangs on a disk.
func (a *Agent) finish(last func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		a.jobs.Wait()
		last()
	}()
	a.loops.running.Wait()
	select {
	case <-done:
	case <-time.After(endTimeout):
		a.Log.Warn("ending without a read or write that hangs; check the root disk with 'dmesg'")
	}
}

// Run converges every cluster, and keeps it so until ctx ends. A wait or a refusal does not end it.
func (a *Agent) Run(ctx context.Context) (err error) {
	paceCollector()
	stamp := settings.Stamp(a.Root, a.ConfigFile)
	s, err := a.Load(ctx)
	if s.LastGoodErr != nil {
		a.Log.Warn("cannot use the last good configuration, so there is none to fall back on until a valid one replaces it", "error", s.LastGoodErr)
	}
	if err := a.accept(s, err); err != nil {
		return err
	}
	held, err := lock(ctx, a.Root)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, held.Unlock()) }()

	ctx, cancel := context.WithCancel(ctx)
	remember := a.rememberer()
	serveMetrics, closeMetrics := a.metricsServer(ctx)
	serveFleetLock, closeFleetLock := a.fleetLockServer(ctx)
	defer a.finish(func() {
		closeFleetLock()
		closeMetrics()
		a.withSettings(remember) // A short run may end before the job has had its turn.
	})
	defer cancel()
	a.loops.server, a.changed = peers.NewServer(), make(bell, 1)
	unusable := make(chan error, 1)
	a.jobs.Go(func() { unusable <- a.followSettings(ctx, stamp) })
	var cloud cloud
	var signal signal
	var once once
	jobs := []bell{a.job(ctx, cloud.asker(ctx, a, a.claim)), a.job(ctx, remember), a.job(ctx, a.nodeKeeper(ctx))}
	if !a.Once {
		jobs = append(jobs, a.job(ctx, serveMetrics), a.job(ctx, serveFleetLock), a.job(ctx, a.terminationHolder(ctx)))
	}
	events, ticks := network.Watch(ctx), time.Tick(tick)
	notify := newNotifier()
	defer notify.stopping()

	for ctx.Err() == nil {
		for _, job := range jobs {
			job.ring()
		}
		if now := a.loaded.Load(); now.err != nil {
			a.wait(now.err)
		} else {
			signal.start(ctx, a, now.Settings)
			prepared, lack := cloud.prepared(now.Config)
			a.wait(lack)
			if err := a.assign(ctx, &now.Settings, prepared); err != nil && lack == nil {
				return err
			}
		}
		notify.status(a.Messages())
		if a.Once {
			if done, err := once.finished(ctx, a); done && !signal.pending.Load() {
				return err
			}
		}
		select {
		case <-ctx.Done():
		case <-a.changed:
		case <-ticks:
		case <-events:
			for _, m := range a.loops.list() {
				m.Wake()
			}
		case err := <-unusable:
			if err != nil {
				return err
			}
		}
	}
	if a.Once {
		return errors.New("interrupted before every member was voting")
	}
	return nil
}
