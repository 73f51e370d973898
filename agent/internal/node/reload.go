package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/observe"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// loaded is one reading of the settings. It is replaced, and never changed.
type loaded struct {
	settings.Settings
	// err is why nothing can run on them.
	err error
}

// Settings returns what the agent last loaded, valid or not.
func (a *Agent) Settings() settings.Settings {
	if now := a.loaded.Load(); now != nil {
		return now.Settings
	}
	return settings.Settings{}
}

// followSettings reads the settings again whenever they may have changed, until ctx ends or they are a reason to end.
func (a *Agent) followSettings(ctx context.Context, stamp string) error {
	pace := backoff.ExponentialBackOff{InitialInterval: tick / 2, Multiplier: 2, MaxInterval: 15 * time.Second}
	var askAgain time.Time
	for ticks := time.Tick(tick); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-a.Reload:
		case <-ticks:
			if stamp == settings.Stamp(a.Root, a.ConfigFile) && (time.Now().Before(askAgain) || !a.wantsMetadata()) {
				continue
			}
		}
		stamp = settings.Stamp(a.Root, a.ConfigFile)
		call, cancel := context.WithTimeout(ctx, callTimeout)
		s, err := a.Settings().Reload(call, a.Providers, a.Root, a.ConfigFile)
		if cancel(); ctx.Err() != nil {
			return nil
		}
		if err := a.accept(s, err); err != nil {
			return err
		}
		askAgain = time.Now().Add(pace.NextBackOff())
		a.changed.ring()
	}
}

// wantsMetadata reports whether metadata was unreadable, or may have been late.
func (a *Agent) wantsMetadata() bool {
	s := a.Settings()
	return s.Config == nil || s.MetadataErr != nil || s.Identity.Role() == provider.RoleUnknown ||
		s.Identity.Platform != config.PlatformNone && a.loops.some(func(v member.View) bool { return v.Plan.Rule == decide.RuleIdentity })
}

// accept takes freshly loaded settings, or says why the agent should end instead.
func (a *Agent) accept(s settings.Settings, loadErr error) error {
	old, running, err := a.Settings(), len(a.loops.list()) > 0, usable(s, loadErr)
	if err == nil && s.ConfigErr != nil && !running && !launched(a.Root, s.Config) {
		// The last good configuration is there for a member's sake, and there is none.
		err = BadConfig{s.ConfigErr}
	}
	if err == nil {
		err = a.checkChoice(s.Config)
	}
	hasRun := a.loops.some(func(v member.View) bool { return v.Self.Record.Launched() })
	switch {
	case err != nil && running && (hasRun || !errors.Is(err, ErrOtherRole)):
		a.Log.Error("keeping the configuration that the members run on", "error", err)
		return nil
	case s.MetadataErr != nil && old.Config != nil && old.MetadataErr == nil && s.Config != nil && s.Config.Platform == old.Config.Platform:
		// A role that was read once does not become unknown again.
		s.Identity, s.MetadataErr = old.Identity, nil
	}
	a.loaded.Store(&loaded{s, err})
	if errors.As(err, &NotReady{}) {
		return nil
	}
	return err
}

func (a *Agent) checkChoice(cfg *config.Config) error {
	clusters, err := cfg.Select(a.Cluster)
	if err != nil {
		return BadConfig{err}
	}
	for _, c := range clusters {
		if a.Once && c.Etcd.Runtime == config.RuntimeProcess && c.Membership != config.MembershipExternal {
			return BadConfig{fmt.Errorf("--once cannot work with cluster %s: under the process runtime etcd ends with the agent; leave out --once, or use systemd or static-pod", c.Name)}
		}
	}
	return nil
}

// launched reports whether any cluster may ever have run on this machine.
func launched(root hostfs.Root, cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Clusters, func(c config.Cluster) bool {
		ran, err := observe.HasRun(root, c)
		return ran || err != nil
	})
}

// rememberer returns the job that stores the last good configuration.
func (a *Agent) rememberer() func(*settings.Settings) {
	var stored *settings.Settings
	return func(s *settings.Settings) {
		if s == stored {
			return
		}
		stored = s
		if err := s.Remember(a.Root); err != nil {
			a.Log.Warn("cannot keep the last good configuration", "error", err)
		}
	}
}
