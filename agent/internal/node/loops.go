package node

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// loops are the members that run. Only the supervisor changes them.
type loops struct {
	server  *peers.Server
	running sync.WaitGroup
	// settings and prepared are what the members were last set up with.
	settings *settings.Settings
	prepared provider.Prepared

	// mu is never held across I/O.
	mu  sync.Mutex
	all []running
	// waiting is why some of the node's members cannot be started.
	waiting error
}

// running is a member with the name of its cluster.
type running struct {
	*member.Member
	cluster string
	end     context.CancelFunc
	// ended is done once the loop has let go of everything.
	ended context.Context
}

func (l *loops) list() []running {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all
}

// set replaces the list, which readers may still hold.
func (l *loops) set(all []running) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = all
}

func (l *loops) some(is func(member.View) bool) bool {
	return slices.ContainsFunc(l.list(), func(m running) bool { return is(m.View()) })
}

// Members are those whose loops run.
func (a *Agent) Members() (all []*member.Member) {
	for _, m := range a.loops.list() {
		all = append(all, m.Member)
	}
	return all
}

// Messages returns what each member says of itself, and why there are none, if so.
func (a *Agent) Messages() (messages []decide.Message, waiting error) {
	a.loops.mu.Lock()
	defer a.loops.mu.Unlock()
	for _, m := range a.loops.all {
		messages = append(messages, m.Message())
	}
	return messages, a.loops.waiting
}

// readiness holds only the reason while a member cannot be started.
func (a *Agent) readiness() decide.Readiness {
	messages, waiting := a.Messages()
	if waiting != nil {
		return decide.Readiness{Reason: waiting.Error()}
	}
	return decide.ReadinessOf(messages)
}

func (a *Agent) wait(why error) {
	if why != nil && fmt.Sprint(a.loops.waiting) != why.Error() {
		a.Log.Warn("decided", "action", "wait", "reason", why.Error())
	}
	a.loops.mu.Lock()
	defer a.loops.mu.Unlock()
	a.loops.waiting = why
}

// assign starts a loop for each cluster that has none, and passes new settings to the others.
// It fails if no member runs, and none is chosen.
func (a *Agent) assign(ctx context.Context, s *settings.Settings, prepared provider.Prepared) error {
	l := &a.loops
	a.endUnlisted(s.Config)
	if prepared.Config == nil || s == l.settings && reflect.DeepEqual(prepared, l.prepared) {
		return nil
	}
	setups, err := a.setups(*s, prepared)
	all := slices.Clone(l.list())
	if err != nil && len(all) == 0 {
		return err
	}
	for _, setup := range setups {
		name := setup.Cluster.Name
		i := slices.IndexFunc(all, func(m running) bool { return m.cluster == name })
		if i >= 0 {
			all[i].Reconfigure(setup)
		} else {
			i, all = len(all), append(all, a.start(ctx, setup))
		}
		warning := ""
		if slices.Contains(s.Dropped, name) {
			warning = fmt.Sprintf("cluster %s is no longer in the configuration, and runs on its last settings because this machine is a member; "+
				"put it back, run 'etcdboot leave --cluster %[1]s', or retire it as docs/reference/configuration.md shows", name)
			a.Log.Warn(warning)
		}
		all[i].Relay("dropped", warning)
		all[i].Relay("cloud", prepared.Warning)
	}
	l.settings, l.prepared = s, prepared
	l.set(all)
	return nil
}

func (a *Agent) start(ctx context.Context, setup deps.Setup) running {
	ctx, end := context.WithCancel(ctx)
	ended, markEnded := context.WithCancel(context.Background())
	m := running{member.New(a.Root, setup, a.Log), setup.Cluster.Name, end, ended}
	a.loops.running.Go(func() {
		defer a.changed.ring()
		defer markEnded()
		m.Run(ctx, a.loops.server, a.changed.ring)
		if err := m.Close(); err != nil {
			a.Log.Warn("cannot close", "cluster", m.cluster, "error", err)
		}
	})
	return m
}

// endUnlisted ends the loops of clusters that are no longer configured, and have no member here.
// It does not wait for them, as a loop's disk may hang.
func (a *Agent) endUnlisted(cfg *config.Config) {
	var rest []running
	for _, m := range a.loops.list() {
		listed := slices.ContainsFunc(cfg.Clusters, func(c config.Cluster) bool { return c.Name == m.cluster })
		if rec := m.View().Self.Record; !listed && (!rec.Launched() || rec.Left) {
			m.end()
		}
		if m.ended.Err() == nil {
			rest = append(rest, m)
			continue
		}
		a.Log.Info("the cluster is no longer configured, and has no member here", "cluster", m.cluster)
		a.loops.settings = nil // It may have been put back meanwhile, and then needs a new loop.
	}
	a.loops.set(rest)
}
