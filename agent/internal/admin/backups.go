package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// BadStore is a configuration that leads to no backup store.
type BadStore struct{ error }

func (e BadStore) Unwrap() error { return e.error }

func loadClusters(ctx context.Context, o node.Options) (settings.Settings, []config.Cluster, error) {
	s, err := o.Load(ctx)
	if errors.Is(err, settings.ErrMetadata) {
		return s, nil, err
	} else if err != nil {
		return s, nil, BadStore{err}
	}
	clusters, err := s.Config.Select(o.Cluster)
	if err != nil {
		return s, nil, BadStore{err}
	}
	return s, clusters, nil
}

// openStore opens where this machine puts a cluster's snapshots.
func openStore(o node.Options, s settings.Settings, c config.Cluster) (*backup.Repository, error) {
	if c.Backup == nil {
		return backup.OnVolume(o.Root, c, s.Config.Clusters...), nil
	}
	repository, err := backup.Open(o.Providers, s.Config.Platform, o.Root, c.Name, *c.Backup, s.Config.Clusters...)
	if err != nil {
		return nil, BadStore{err}
	}
	return repository, nil
}

// openBackups adds the directories of the members that answer. It needs only the configuration,
// and returns what it has seen of the cluster, which may be nothing.
func openBackups(ctx context.Context, o node.Options, s settings.Settings, c config.Cluster) (*backup.Repository, *decide.View, error) {
	own, err := openStore(o, s, c)
	if err != nil {
		return nil, nil, err
	}
	v, seen := glance(ctx, o, c)
	if !seen {
		return own, new(decide.View), nil
	} else if own.Shared() == nil {
		return own, v.View, nil
	}
	if c.Backup == nil {
		if own = v.OnVolume(); v.Self.Disk == decide.Unavailable {
			o.Log.Warn("this member's data volume cannot be read, so its snapshots are left out; run 'etcdboot plan'", "cluster", c.Name)
		}
	}
	for _, p := range v.Peers {
		if p.Agent == nil {
			o.Log.Warn("a member's agent does not answer, so snapshots that only it has are left out", "cluster", c.Name, "member", p.Name)
		}
	}
	all, err := v.Backups(v.Facts)
	if err == nil && len(v.Sharing()) > 0 {
		if _, err = all.List(ctx); err == nil {
			return all, v.View, nil
		}
		o.Log.Warn("the other members' snapshots are left out", "cluster", c.Name, "error", err)
	}
	return own, v.View, nil
}

func glance(ctx context.Context, o node.Options, c config.Cluster) (member.View, bool) {
	o.Cluster = c.Name
	opened, _, err := node.OpenAnyRole(ctx, o)
	if err != nil || len(opened.Members) == 0 {
		return member.View{}, false
	}
	defer opened.Close()
	return opened.Members[0].Glance(ctx), true
}

// openOther opens another cluster's store for reading only, with this cluster's endpoint and age identity.
func openOther(o node.Options, s settings.Settings, c config.Cluster, url string) (*backup.Repository, error) {
	other, err := config.OtherStore(c.Backup, url)
	if err != nil {
		return nil, BadStore{fmt.Errorf("--from: %w", err)}
	}
	c.Backup = &other
	repository, err := openStore(o, s, c)
	if err == nil {
		repository.ReadOnly()
	}
	return repository, err
}

// remembered is what the root disk and the configuration say of the cluster.
func remembered(o node.Options, c config.Cluster) (decide.Report, error) {
	self := decide.Report{Disk: decide.Blank}
	for _, m := range c.Members {
		self.Slots = append(self.Slots, record.Slot{Name: m.Name, PeerURL: c.PeerURL(m.Address)})
	}
	machine, err := datadir.Of(o.Root, c).Machine()
	if machine != nil {
		self.Record = machine.Volume
	}
	return self, err
}
