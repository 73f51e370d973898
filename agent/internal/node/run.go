package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/aws"
)

const (
	// tick is how often the configuration files are checked for changes.
	tick = time.Second
	// callTimeout keeps metadata and the cloud from starving systemd's watchdog.
	callTimeout = 20 * time.Second
	// lastRetry is the longest pause between reads of metadata that is down or incomplete.
	lastRetry = 15 * time.Second
)

// Agent is the daemon.
type Agent struct {
	Options
	// Once ends the run when every member votes.
	Once bool
	// Reload receives when the configuration should be read again.
	Reload <-chan os.Signal
	// Evidence saves what must outlive the instance, before a failure is signalled.
	Evidence func(ctx context.Context, s settings.Settings, reason string) error

	server  *peers.Server
	cloud   *aws.Node
	changed chan struct{}
	workers sync.WaitGroup
	sidecars
	// stamp is that of the files behind the settings; retryAt is when to ask metadata again.
	stamp   string
	retry   time.Duration
	retryAt time.Time
	// idleSince is when the node was first seen to be no member.
	idleSince time.Time
	// prepared is what the members were last set up with.
	prepared aws.Prepared

	mu       sync.Mutex
	settings settings.Settings
	members  []running
	// waiting is why the node's members cannot be started.
	waiting error
}

// running is a member with the name of its cluster.
type running struct {
	*member.Member
	cluster string
	// life lasts until end is called, and ended is closed once the loop has let go of everything.
	life  context.Context
	end   context.CancelFunc
	ended chan struct{}
}

// Settings returns what the agent last loaded, valid or not.
func (a *Agent) Settings() settings.Settings {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.settings
}

// Messages returns what each member says of itself, and why there are none, if so.
func (a *Agent) Messages() (messages []decide.Message, waiting error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, m := range a.members {
		messages = append(messages, m.Message())
	}
	return messages, a.waiting
}

// Run converges every cluster, and keeps it so until ctx ends. A wait or a refusal does not end it.
func (a *Agent) Run(ctx context.Context) (err error) {
	a.stamp = settings.Stamp(a.Root, a.ConfigFile)
	s, loadErr := settings.Load(ctx, a.Root, a.ConfigFile)
	if err := a.accept(s, loadErr); err != nil {
		return err
	}
	held, err := lock(ctx, a.Root)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, held.Unlock()) }()

	ctx, cancel := context.WithCancel(ctx)
	defer a.workers.Wait()
	defer cancel()
	a.server, a.changed = peers.NewServer(), make(chan struct{}, 1)
	a.cloud = aws.NewNode(a.Root, a.Member, a.Log)
	events := network.Watch(ctx)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	notify := newNotifier()
	defer notify.stopping()

	for fresh := true; ; {
		if err := a.startMembers(ctx, fresh); err != nil {
			return err
		}
		notify.status(a.Messages())
		if done, err := a.finished(ctx); done {
			return err
		}
		reload := false
		select {
		case <-ctx.Done():
			return a.interrupted()
		case <-a.changed:
		case <-events:
			for _, m := range a.members {
				m.Wake()
			}
		case <-a.Reload:
			reload = true
		case <-ticker.C:
			reload = a.stamp != settings.Stamp(a.Root, a.ConfigFile) || a.wantsMetadata()
		}
		if fresh = reload; reload {
			if err := a.reload(ctx); err != nil {
				return err
			}
		}
	}
}

// accept takes freshly loaded settings, or says why the agent should end instead.
func (a *Agent) accept(s settings.Settings, loadErr error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := usable(s, loadErr)
	if err == nil && s.ConfigErr != nil && len(a.members) == 0 && !launched(a.Root, s.Config) {
		// The last good configuration is there for a member's sake, and there is none.
		err = BadConfig{s.ConfigErr}
	}
	if err == nil {
		err = a.checkChoice(s.Config)
	}
	hasRun := slices.ContainsFunc(a.members, func(m running) bool { return m.View().Facts.Self.Record.Launched() })
	switch {
	case err != nil && len(a.members) > 0 && (hasRun || !errors.Is(err, ErrOtherRole)):
		a.Log.Error("keeping the configuration that the members run on", "error", err)
		return nil
	case s.MetadataErr != nil && a.settings.Config != nil && a.settings.MetadataErr == nil && s.Config != nil && s.Config.Platform == a.settings.Config.Platform:
		// A role that was read once does not become unknown again.
		s.Identity, s.MetadataErr = a.settings.Identity, nil
	}
	a.settings = s
	if errors.As(err, &NotReady{}) {
		a.wait(err)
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

// wait notes, under mu, why no member can be started.
func (a *Agent) wait(why error) {
	if why != nil && (a.waiting == nil || a.waiting.Error() != why.Error()) {
		a.Log.Warn("decided", "action", "wait", "reason", why.Error())
	}
	a.waiting = why
}

func (a *Agent) reload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	a.stamp = settings.Stamp(a.Root, a.ConfigFile)
	s, err := settings.Reload(ctx, a.Root, a.ConfigFile)
	a.retry = min(a.retry+a.retry/2+tick/2, lastRetry)
	a.retryAt = time.Now().Add(a.retry)
	return a.accept(s, err)
}

// wantsMetadata reports whether it is time to ask again for metadata that was unreadable, or may have been late.
func (a *Agent) wantsMetadata() bool {
	s := a.Settings()
	incomplete := s.Config == nil || s.MetadataErr != nil || s.Identity.Role() == provider.RoleUnknown
	unnamed := s.Identity.Platform != config.PlatformNone && slices.ContainsFunc(a.members, func(m running) bool {
		return m.View().Plan.Rule == member.RuleIdentity
	})
	return (incomplete || unnamed) && time.Now().After(a.retryAt)
}

// startMembers starts a loop for each cluster that has none, and passes new settings to the others.
func (a *Agent) startMembers(ctx context.Context, fresh bool) error {
	s := a.Settings()
	if s.Config == nil || ctx.Err() != nil {
		return nil
	}
	if fresh {
		if err := s.Remember(a.Root); err != nil {
			a.Log.Warn("cannot keep the last good configuration", "error", err)
		}
	}
	a.startSidecars(ctx, s)
	a.endUnlisted(s.Config)
	prepared, news, err := a.prepareCloud(ctx, s)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.wait(err); prepared.Config == nil || !fresh && !news {
		return nil
	}
	setups, setupErr := a.setups(s, prepared)
	if setupErr != nil && err == nil && len(a.members) == 0 {
		return setupErr
	}
	for _, setup := range setups {
		name := setup.Cluster.Name
		i := slices.IndexFunc(a.members, func(m running) bool { return m.cluster == name })
		if i >= 0 {
			a.members[i].Reconfigure(setup)
		} else {
			i, a.members = len(a.members), append(a.members, a.start(ctx, setup))
		}
		warning := ""
		if slices.Contains(s.Dropped, name) {
			warning = fmt.Sprintf("cluster %s is no longer in the configuration, and runs on its last settings because this machine is a member; "+
				"put it back, run 'etcdboot leave --cluster %[1]s', or retire it as docs/configuration.md shows", name)
			a.Log.Warn(warning)
		}
		a.members[i].Relay("dropped", warning)
	}
	return nil
}

func (a *Agent) start(ctx context.Context, setup member.Setup) running {
	ctx, end := context.WithCancel(ctx)
	m := running{member.New(a.Root, setup, a.Log), setup.Cluster.Name, ctx, end, make(chan struct{})}
	a.workers.Go(func() {
		defer close(m.ended)
		m.Run(ctx, a.server, a.noteChange)
		if err := m.Close(); err != nil {
			a.Log.Warn("cannot close", "cluster", m.cluster, "error", err)
		}
	})
	return m
}

// endUnlisted ends the loops of clusters that are no longer configured, and have no member here.
func (a *Agent) endUnlisted(cfg *config.Config) {
	for _, m := range slices.Clone(a.members) {
		listed := slices.ContainsFunc(cfg.Clusters, func(c config.Cluster) bool { return c.Name == m.cluster })
		if rec := m.View().Facts.Self.Record; !listed && (!rec.Launched() || rec.Left) {
			m.end()
		}
		if m.life.Err() == nil {
			continue
		}
		select {
		case <-m.ended:
		case <-time.After(tick):
			// Its disk may hang. The next tick looks again.
			continue
		}
		a.Log.Info("the cluster is no longer configured, and has no member here", "cluster", m.cluster)
		a.mu.Lock()
		a.members = slices.DeleteFunc(a.members, func(other running) bool { return other.cluster == m.cluster })
		a.mu.Unlock()
		// It may have been put back meanwhile, and then needs a new loop.
		a.prepared = aws.Prepared{}
	}
}

func (a *Agent) noteChange() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}
