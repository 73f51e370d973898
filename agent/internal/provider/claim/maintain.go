package claim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

// refreshEvery is the pace when nothing is amiss, and refreshSoonest when something is. A budget may slow both.
const (
	refreshEvery   = 30 * time.Second
	refreshSoonest = 2 * time.Second
)

// Maintain keeps the hosts block, the discovered members, the link and this member's names in DNS current
// until ctx ends. It idles until Prepare has succeeded. A failure leaves what was last known in place.
func (n *Node) Maintain(ctx context.Context, refresh <-chan struct{}) {
	idle, failing := NewPace(refreshSoonest, refreshEvery), NewPace(refreshSoonest, refreshEvery)
	var lastErr string
	for {
		urgent := true
		select {
		case <-ctx.Done():
			return
		case <-n.prepared:
		case <-refresh:
		case <-time.After(idle.NextBackOff()):
			urgent = false
		}
		// Nudges cannot cut this pause short, so they never add to throttling.
		pause, mayAsk := refreshSoonest, n.meter.allows(urgent)
		switch err := n.maintain(ctx, mayAsk); {
		case err != nil:
			// One failure is no news to an operator.
			if pause = failing.NextBackOff(); lastErr != "" {
				n.warn("the members' addresses are kept as last known, so a replaced instance may not be found: " + err.Error())
			}
			if ctx.Err() == nil && err.Error() != lastErr {
				lastErr = err.Error()
				n.log.Warn("keeping the members' last known addresses", "error", err)
			}
		case mayAsk:
			lastErr = ""
			failing.Reset()
			n.warn("")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (n *Node) warn(warning string) {
	defer n.lock()()
	n.warning = warning
}

func (n *Node) maintain(ctx context.Context, mayAsk bool) (err error) {
	unlock := n.lock()
	cfg, id := n.cfg, n.id
	unlock()
	if cfg == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, TryTimeout)
	defer cancel()
	q := n.platform.request(cfg)
	h, claimed := n.read()
	id.InstanceID = cmp.Or(h.Instance, id.InstanceID)
	var inv inventory
	var located *Addresses
	var mistagged error
	if mayAsk && claimed && (q.HostsFile || q.Publishes || n.unconfirmed(h) || slices.ContainsFunc(cfg.Clusters, func(c config.Cluster) bool { return c.Discovery != nil })) {
		var cloud Cloud
		if cloud, err = n.platform.Connect(ctx, n.connection(cfg, id)); err == nil {
			inv, err = q.inventory(ctx, cloud, h.Instance)
		}
		if err == nil {
			q.follow(n.root, h, inv)
			h.Addresses, mistagged, err = q.locate(ctx, cloud, h, inv)
			located = &h.Addresses
		}
	}
	p, hosts, updateErr := n.update(cfg, inv, located)
	if err = cmp.Or(err, updateErr, inv.partial, mistagged); err != nil || !q.Publishes {
		return err
	}
	var own map[string]netip.Addr
	if claimed {
		own = map[string]netip.Addr{}
		for _, name := range ownNames(p) {
			own[name] = hosts[name]
		}
	}
	return n.platform.Publish(ctx, n.connection(cfg, id), cmp.Or(n.member, id.Member()), own)
}

// update stores what the cloud now says, if anything, and puts back whatever was undone on this machine.
func (n *Node) update(cfg *config.Config, inv inventory, located *Addresses) (provider.Prepared, map[string]netip.Addr, error) {
	defer n.lock()()
	h, claimed := n.read()
	if claimed && inv.volumes != nil {
		if err := n.swapped(h, inv); err != nil {
			n.inEffect.Store(nil)
			return provider.Prepared{}, nil, errors.Join(err, n.doubt(), hostfs.Remove(n.root.Path(HeldPath(n.platform.Name))))
		}
		if n.platform.request(cfg).follow(n.root, h, inv); located != nil {
			h.Addresses = *located
		}
		if err := errors.Join(n.write(h), n.confirm(h, inv)); err != nil {
			return provider.Prepared{}, nil, err
		}
	}
	p, err := n.resume(h, cfg)
	return p, h.Hosts, err
}

// swapped fails if another volume now has the name or place by which a held one is found. Only the cloud can tell.
func (n *Node) swapped(h Held, inv inventory) error {
	for cluster, own := range h.Volumes {
		serial, device := n.platform.Select(n.root, own)
		for _, v := range inv.volumes[cluster] {
			its, itsDevice := n.platform.Select(n.root, Volume{ID: v.ID, Name: v.Name, Position: v.Position})
			if own.ID != "" && v.ID != own.ID && v.Holder == h.Instance && v.State == Attached && its == serial && itsDevice == device {
				return fmt.Errorf("%s is now volume %s, not %s; claiming again", serial+device, v.ID, own.ID)
			}
		}
	}
	return nil
}

// follow brings the held volumes' tags and members up to date.
func (q request) follow(root hostfs.Root, h Held, inv inventory) {
	for _, c := range q.tagged() {
		own := h.Volumes[c.Name]
		was, err := q.label(c, own.resource())
		if own.ID == "" || err != nil {
			continue
		}
		for _, v := range inv.volumes[c.Name] {
			// The tag may gain members, but an edit to it never makes a running member another.
			if now, err := q.label(c, v); v.ID == own.ID && err == nil && (now.key == was.key || !hasBeen(root, c, was.member)) {
				if own.Tags = v.Tags; now.all == nil && was.all != nil {
					own.Members = was.all
				}
				was = now
			}
		}
		if c.Discovery != nil && was.all == nil {
			own.Members = q.listedMembers(c, inv, own.Members)
		}
		h.Volumes[c.Name] = own
	}
}

// hasBeen is false if the machine never took up a name, as when the volume's record contradicts a mistyped tag.
func hasBeen(root hostfs.Root, c config.Cluster, member string) bool {
	machine, err := datadir.Of(root, c).Machine()
	return err != nil || machine != nil && machine.Volume.Member == member
}
