package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/config/userdata"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// signalTimeout bounds a signal that somebody is waiting on: an operator, or the exit of `run`.
const signalTimeout = 2 * time.Minute

// Evidence saves what explains a failure, where it outlives the machine.
type Evidence func(ctx context.Context, s settings.Settings, reason string) error

func (e Evidence) save(ctx context.Context, s settings.Settings, reason string, log *slog.Logger) {
	if e == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, provider.EvidenceTimeout)
	defer cancel()
	if err := e(ctx, s, reason); err != nil {
		log.Error("the bundle was not uploaded; run 'etcdboot bundle' before this instance goes", "error", err)
	}
}

// signal is the job that tells the platform how the boot went.
type signal struct {
	started bool
	pending atomic.Bool
}

func (j *signal) start(ctx context.Context, a *Agent, s settings.Settings) {
	if j.started || s.MetadataErr != nil {
		return
	}
	listener, err := a.Providers.Listener(a.Root, s.Config, s.Identity, a.Log)
	if j.started = err == nil; j.started {
		j.pending.Store(true)
		a.jobs.Go(func() {
			defer a.changed.ring()
			defer j.pending.Store(false)
			if err := a.watch(ctx, listener, a.Settings, a.readiness); err != nil && ctx.Err() == nil {
				a.Log.Error("the outcome was not signalled; run 'etcdboot signal'", "error", err)
			}
		})
	}
}

// watch fails if the outcome was not delivered.
func (a *Agent) watch(ctx context.Context, l provider.Listener, s func() settings.Settings, progress func() decide.Readiness) error {
	return l.Watch(ctx, progress, func() {
		p := progress()
		a.Evidence.save(ctx, s(), cmp.Or(p.Fatal, p.Reason), a.Log)
	})
}

// SignalBroken reports a configuration on which Run could not even start, which would otherwise leave the listener to its time-out.
func (a *Agent) SignalBroken(ctx context.Context, problem error) {
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	s := a.Settings()
	listener, err := a.listener(ctx, &s)
	if err != nil {
		return
	}
	// An agent that runs has the only say: a mistyped command beside it must not fail the machine.
	if held, err := lock(ctx, a.Root); err != nil || held.Unlock() != nil {
		return
	}
	broken := decide.Readiness{Fatal: fmt.Sprint("the configuration cannot work: ", problem)}
	if err := a.watch(ctx, listener, func() settings.Settings { return s }, func() decide.Readiness { return broken }); err != nil {
		a.Log.Error("the failure was not signalled; run 'etcdboot signal failure'", "error", err)
	}
}

// Signal sends an operator's verdict. It fails with BadConfig if there is nobody to tell.
func Signal(ctx context.Context, o Options, success bool, evidence Evidence) error {
	ctx, cancel := context.WithTimeout(ctx, signalTimeout)
	defer cancel()
	s, _ := o.Load(ctx) // A broken configuration is salvaged.
	listener, err := o.listener(ctx, &s)
	if err != nil {
		return BadConfig{err}
	}
	if !success {
		evidence.save(ctx, s, "an operator signalled failure", o.Log)
	}
	return listener.Tell(ctx, success)
}

// listener returns whom to signal, and adds to s what it had to read to find out.
func (o Options) listener(ctx context.Context, s *settings.Settings) (provider.Listener, error) {
	if s.Config != nil {
		return o.Providers.Listener(o.Root, s.Config, s.Identity, o.Log)
	}
	remnant := config.Salvage(s.Layers)
	// Files too broken to name a platform kept metadata from being read. It is asked only where somebody may be waiting.
	if _, signals := o.Providers.Named(o.Providers.Detect(o.Root, remnant.Source())).(provider.Signaler); signals && s.Identity.Platform == "" && remnant.Platform != "" {
		metadata, _ := o.Providers.Read(ctx, o.Root, remnant.Source())
		documents, _ := userdata.Documents(metadata.UserData)
		s.Identity, s.Layers = metadata.Identity, append(s.Layers, config.UserDataLayers(documents)...)
		remnant = config.Salvage(s.Layers)
	}
	if p, signals := o.Providers.Named(s.Identity.Platform).(provider.Signaler); signals && s.Identity.Role() != provider.RoleOther {
		p.Presume(remnant, s.Identity)
	} else {
		remnant.Sections = nil
	}
	return o.Providers.Listener(o.Root, remnant.Config, s.Identity, o.Log)
}
