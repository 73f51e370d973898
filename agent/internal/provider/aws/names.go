package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	route53types "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
	"github.com/etcdboot/etcdboot/agent/internal/provider/claim"
)

const (
	// refreshEvery is the pace when nothing is amiss, and refreshSoonest when something is.
	refreshEvery   = 30 * time.Second
	refreshSoonest = 2 * time.Second
	recordTTL      = 10
)

// Maintain keeps the hosts block, the discovered members, the link and this
// member's Route 53 record current until ctx ends. It idles until Prepare has
// succeeded. A failure leaves what was last known in place.
func (n *Node) Maintain(ctx context.Context, refresh <-chan struct{}) {
	published := map[string]netip.Addr{}
	idle := newPace(refreshSoonest, refreshEvery)
	failing := newPace(refreshSoonest, refreshEvery)
	var lastErr string
	for {
		select {
		case <-ctx.Done():
			return
		case <-n.prepared:
		case <-refresh:
		case <-time.After(idle.NextBackOff()):
		}
		// Nudges cannot cut this pause short, so they never add to throttling.
		pause := refreshSoonest
		if err := n.maintain(ctx, published); err == nil {
			lastErr = ""
			failing.Reset()
		} else if pause = failing.NextBackOff(); ctx.Err() == nil && err.Error() != lastErr {
			lastErr = err.Error()
			n.log.Warn("keeping the members' last known addresses", "error", err)
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

func (n *Node) maintain(ctx context.Context, published map[string]netip.Addr) error {
	n.mu.Lock()
	cfg, id := n.cfg, n.id
	n.mu.Unlock()
	if cfg == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	r, claimed := readRecord(n.root)
	var inv claim.Inventory
	var sdkConfig sdk.Config
	var err error
	hosts := r.Hosts
	if n.needsListing(cfg) {
		sdkConfig, err = n.session.in(ctx, cmp.Or(sectionOf(cfg).Region, id.Region))
		if err == nil && claimed {
			api := cloud{sdkConfig, n, provider.Identity{InstanceID: r.Instance}}
			if inv, err = request(cfg).Inventory(ctx, api); err == nil {
				hosts, err = locateMembers(ctx, api, cfg, inv, r.Hosts)
			}
		}
	}
	if err != nil {
		hosts = r.Hosts
	}
	p, updateErr := n.update(cfg, inv, hosts)
	if err = errors.Join(err, updateErr); err != nil || sectionOf(cfg).Route53ZoneID == "" {
		return err
	}
	own := map[string]netip.Addr{}
	for _, name := range ownNames(p) {
		own[name] = hosts[name]
	}
	if !claimed {
		if own, err = n.unclaimedNames(ctx, cfg, cmp.Or(n.member, id.Member())); err != nil {
			return err
		}
	}
	return n.publish(ctx, sdkConfig, sectionOf(cfg).Route53ZoneID, own, published)
}

// needsListing is false when nothing that EC2 could say would change anything.
func (n *Node) needsListing(cfg *config.Config) bool {
	return sectionOf(cfg).HostsFile || sectionOf(cfg).Route53ZoneID != "" || onXen(n.root) ||
		slices.ContainsFunc(cfg.Clusters, func(c config.Cluster) bool { return c.Discovery != nil })
}

// update stores what EC2 now says, and puts back whatever was undone on this machine.
func (n *Node) update(cfg *config.Config, inv claim.Inventory, hosts map[string]netip.Addr) (provider.Prepared, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r, claimed := readRecord(n.root)
	if !claimed {
		return n.resume(r, cfg)
	}
	r.Hosts = hosts
	q := request(cfg)
	for _, c := range q.Tagged() {
		own := r.Volumes[c.Name]
		was, _ := q.Label(c, claim.Resource{Tags: own.Tags})
		for _, v := range inv.Volumes[c.Name] {
			// On Xen only EC2 can tell that another volume now has the recorded device name.
			if v.ID != own.ID && v.Holder == r.Instance && v.State == claim.Attached && xenName(v.Position) == xenName(own.Device) {
				return provider.Prepared{}, errors.Join(fmt.Errorf("%s is now %s, not %s; claiming again", own.Device, v.ID, own.ID), hostfs.Remove(n.root.Path(RecordPath)))
			}
			// The tag may gain members, but an edit to it never makes a running member another.
			if now, err := q.Label(c, v); v.ID == own.ID && err == nil && now.Key == was.Key {
				own.Tags = v.Tags
				r.Volumes[c.Name] = own
			}
		}
	}
	if err := r.write(n.root); err != nil {
		return provider.Prepared{}, err
	}
	return n.resume(r, cfg)
}

// locateMembers maps each member's DNS name to the address of its interface, or else
// of the instance that holds its volume. A member that nobody holds keeps its last address.
func locateMembers(ctx context.Context, api cloud, cfg *config.Config, inv claim.Inventory, last map[string]netip.Addr) (map[string]netip.Addr, error) {
	if !sectionOf(cfg).HostsFile && sectionOf(cfg).Route53ZoneID == "" {
		return nil, nil
	}
	q, fixed := request(cfg), map[string]netip.Addr{}
	for _, eni := range inv.Interfaces {
		fixed[q.InterfaceKey(eni)] = eni.Address
	}
	hosts, holders := map[string]netip.Addr{}, map[string][]string{}
	for _, c := range cfg.Clusters {
		for _, m := range c.Members {
			hosts[m.Address] = cmp.Or(fixed[m.Name], last[m.Address])
		}
		for _, v := range inv.Volumes[c.Name] {
			l, err := q.Label(c, v)
			if err != nil {
				continue
			}
			for _, m := range slices.Concat(c.Members, l.Discovered) {
				hosts[m.Address] = cmp.Or(hosts[m.Address], last[m.Address])
				if m.Name == l.Member && fixed[l.Key].IsValid() {
					hosts[m.Address] = fixed[l.Key]
				} else if m.Name == l.Member && v.Holder != "" && hostsfile.ValidName(m.Address) {
					holders[m.Address] = append(holders[m.Address], v.Holder)
				}
			}
		}
	}
	addresses, err := api.addresses(ctx, slices.Concat(slices.Collect(maps.Values(holders))...))
	if err != nil {
		return nil, err
	}
	for name, instances := range holders {
		// Two holders of one name prove nothing about either.
		if len(slices.Compact(instances)) == 1 {
			hosts[name] = cmp.Or(addresses[instances[0]], hosts[name])
		}
	}
	// A listing can lag or lack a volume, so a name stays for as long as nothing is listed at all.
	if len(hosts) == 0 {
		maps.Copy(hosts, last)
	}
	maps.DeleteFunc(hosts, func(name string, address netip.Addr) bool { return !hostsfile.ValidName(name) || !address.IsValid() })
	return hosts, nil
}

// unclaimedNames serves a node that is told its member and attaches nothing.
func (n *Node) unclaimedNames(ctx context.Context, cfg *config.Config, member string) (map[string]netip.Addr, error) {
	if member == "" {
		return nil, fmt.Errorf("aws.route53ZoneID needs to know this node's member; give --member, the instance tag %s, or volume.tags", provider.MemberTag)
	}
	text, err := n.session.metadata(ctx, "local-ipv4")
	if err != nil {
		return nil, err
	}
	address, err := netip.ParseAddr(text)
	names := map[string]netip.Addr{}
	for _, c := range cfg.Clusters {
		if m, ok := c.Member(member); ok && hostsfile.ValidName(m.Address) {
			names[m.Address] = address
		}
	}
	return names, err
}

// publish writes each of this member's records that this process has not yet written.
func (n *Node) publish(ctx context.Context, cfg sdk.Config, zone string, own, published map[string]netip.Addr) error {
	for _, name := range slices.Sorted(maps.Keys(own)) {
		address, kind := own[name], route53types.RRTypeA
		if !address.IsValid() || published[zone+" "+name] == address {
			continue
		}
		if address.Is6() {
			kind = route53types.RRTypeAaaa
		}
		_, err := route53.NewFromConfig(cfg).ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{
			HostedZoneId: &zone,
			ChangeBatch: &route53types.ChangeBatch{Changes: []route53types.Change{{
				Action: route53types.ChangeActionUpsert,
				ResourceRecordSet: &route53types.ResourceRecordSet{
					Name: &name, Type: kind, TTL: sdk.Int64(recordTTL),
					ResourceRecords: []route53types.ResourceRecord{{Value: sdk.String(address.String())}},
				},
			}}},
		})
		if err != nil {
			return fmt.Errorf("publish %s: %w", name, failed("route53:ChangeResourceRecordSets", err))
		}
		published[zone+" "+name] = address
		n.log.Info("published in Route 53", "name", name, "address", address)
	}
	return nil
}
