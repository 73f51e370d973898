package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/claim"
)

// Node is this instance's hold on one member.
type Node struct {
	root    hostfs.Root
	member  string
	log     *slog.Logger
	session *session
	// prepared receives when Maintain has something to maintain.
	prepared chan struct{}

	// mu guards the fields below, the record and the hosts file.
	mu       sync.Mutex
	attempts claim.Attempts
	// A failed try is not repeated before notBefore; until then its error stands.
	pace      *backoff.ExponentialBackOff
	notBefore time.Time
	lastErr   error
	// hostsFailing keeps one fault from being logged on every try.
	hostsFailing bool
	// cfg and id are those of the last Prepare that succeeded.
	cfg *config.Config
	id  provider.Identity
}

// NewClaim implements provider.Claimer.
func (Provider) NewClaim(root hostfs.Root, member string, log *slog.Logger) provider.Claim {
	return &Node{
		root: root, member: member, log: log, session: &session{}, prepared: make(chan struct{}, 1),
		attempts: claim.Attempts{}, pace: newPace(250*time.Millisecond, 8*time.Second),
	}
}

// uses reports whether a configuration gives a Node anything to do.
func uses(cfg *config.Config) bool {
	return slices.ContainsFunc(cfg.Clusters, config.Cluster.Tagged) || len(sectionOf(cfg).InterfaceTags) > 0 || sectionOf(cfg).Route53ZoneID != ""
}

// Cached implements provider.Claim.
func (n *Node) Cached(cfg *config.Config) (provider.Prepared, error) {
	if !uses(cfg) {
		return provider.Prepared{Config: cfg}, nil
	}
	r, _ := readRecord(n.root)
	p, err := r.apply(n.root, cfg)
	if p.Config != nil {
		// A cluster that lacks its volume says so itself.
		return p, nil
	}
	return p, err
}

// Prepare holds a member, with its link up and its name in the hosts file.
func (n *Node) Prepare(ctx context.Context, cfg *config.Config, id provider.Identity) (provider.Prepared, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !uses(cfg) {
		n.cfg = nil
		return provider.Prepared{Config: cfg}, nil
	}
	r, _ := readRecord(n.root)
	if id.InstanceID != "" && r.Instance != id.InstanceID {
		r = record{} // It was baked into the image.
	}
	p, err := n.resume(r, cfg)
	switch {
	case err == nil:
	case time.Now().Before(n.notBefore):
		err = n.lastErr
	case p.Config != nil && n.cfg == nil:
		// What is here starts before EC2 is asked for the rest.
	default:
		if r, err = n.acquire(ctx, cfg, id, r); err == nil {
			p, err = n.resume(r, cfg)
		}
		if err != nil {
			n.lastErr, n.notBefore = err, time.Now().Add(n.pace.NextBackOff())
		}
	}
	if p.Config == nil {
		return p, err
	}
	if err == nil {
		n.pace.Reset()
	}
	if n.cfg == nil && len(n.prepared) == 0 {
		n.prepared <- struct{}{}
	}
	n.cfg, n.id = cfg, id
	return p.Runnable(), err
}

// resume puts a record into effect on this machine.
func (n *Node) resume(r record, cfg *config.Config) (provider.Prepared, error) {
	p, lack := r.apply(n.root, cfg)
	if p.Config != nil && len(sectionOf(cfg).InterfaceTags) > 0 {
		if err := r.Interface.setUp(); err != nil {
			return provider.Prepared{}, err
		}
	}
	if p.Config == nil || !sectionOf(cfg).HostsFile {
		return p, lack
	}
	for _, name := range ownNames(p) {
		if !r.Hosts[name].IsValid() {
			return provider.Prepared{}, fmt.Errorf("EC2 does not yet show this instance's address for %s", name)
		}
	}
	changed, err := hostsfile.Update(n.root, r.Hosts)
	// The names may resolve all the same, so this must not stop a member.
	if err != nil && !n.hostsFailing {
		n.log.Warn("cannot keep the members' names in "+hostsfile.Path+"; make it writable, or turn off aws.hostsFile", "error", err)
	} else if err == nil && changed {
		n.log.Info("updated "+hostsfile.Path, "hosts", r.Hosts)
	}
	n.hostsFailing = err != nil
	return p, lack
}

// acquire claims a member through EC2, and records it.
func (n *Node) acquire(ctx context.Context, cfg *config.Config, id provider.Identity, old record) (record, error) {
	if id.InstanceID == "" || id.Zone == "" {
		return old, errors.New("claiming a member needs this instance's ID and zone, and instance metadata has not given them; check that platform is aws or auto")
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	sdkConfig, err := n.session.in(ctx, cmp.Or(sectionOf(cfg).Region, id.Region))
	if err != nil {
		return old, err
	}
	api, q := cloud{sdkConfig, n, id}, request(cfg)
	q.Instance, q.Zone, q.Member = id.InstanceID, id.Zone, cmp.Or(n.member, id.Member())
	inv, err := q.Inventory(ctx, api)
	if err != nil {
		return old, err
	}
	parts, err := n.attempts.Claim(ctx, api, q, inv, n.log)
	if err != nil {
		return old, err
	}
	r := record{Format: recordFormat, Instance: id.InstanceID, Volumes: claim.Held{}}
	for _, c := range q.Tagged() {
		r.Volumes[c.Name] = claim.Volume{}
	}
	for _, p := range parts {
		if p.Cluster != "" {
			r.Volumes[p.Cluster] = claim.Volume{ID: p.ID, Device: p.Position, Tags: p.Tags}
		} else if r.Interface, err = n.session.describeLink(ctx, p); err != nil {
			return old, err
		}
	}
	if r.Hosts, err = locateMembers(ctx, api, cfg, inv, old.Hosts); err != nil {
		return old, err
	}
	return r, r.write(n.root)
}

// ownNames are the DNS names of the members that this instance claimed.
func ownNames(p provider.Prepared) []string {
	var names []string
	for _, c := range p.Config.Clusters {
		if m, ok := c.Member(p.Members[c.Name]); ok && hostsfile.ValidName(m.Address) && !slices.Contains(names, m.Address) {
			names = append(names, m.Address)
		}
	}
	return names
}
