package claim

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

// Volumes is what claiming needs of a cloud, for one instance. An error means unknown.
type Volumes interface {
	// List may return more than the query selects by tags, and may lag.
	List(ctx context.Context, q Query) ([]Resource, error)
	// MayClaim keeps an instance that will not serve from taking a member.
	MayClaim(ctx context.Context) error
	// Attach never detaches by force, and fails with ErrLostRace if another instance has the part. Given the same
	// taken positions it must ask for the same one, so that the cloud itself keeps an instance from holding two members.
	Attach(ctx context.Context, p Part, taken []string) (position string, err error)
}

// Query selects volumes or network interfaces: by their tags, or without any those attached to this instance.
type Query struct {
	Interfaces bool
	Tags       map[string]string
}

// Resource is a volume or a network interface, as the cloud last described it.
type Resource struct {
	ID, Zone string
	Tags     map[string]string
	// State is the attachment's if there is one, else the resource's own. Others than the two below are only shown.
	State string
	// Holder is the instance that it is attached to, and Position its device name or index there.
	Holder, Position string
	// Shared means that several instances can attach it at once.
	Shared bool
	// Only an interface has these.
	MAC     string
	Address netip.Addr
}

// The states that claiming acts on.
const (
	Available = "available"
	Attached  = "attached"
)

// Request is what one instance is after.
type Request struct {
	Clusters []config.Cluster
	// InterfaceTags select the members' network interfaces; empty attaches none.
	InterfaceTags  map[string]string
	Instance, Zone string
	// Member, if set, is the only one that may be claimed.
	Member string
	Words  Words
}

// Words are a cloud's own names and commands, for messages. Terminate and Unshare take an ID.
type Words struct{ Cloud, Selectors, Record, List, Tag, Detach, Terminate, Unshare string }

// Tagged are the clusters with a volume to claim, in the order in which every instance attaches them.
func (q Request) Tagged() []config.Cluster {
	tagged := slices.DeleteFunc(slices.Clone(q.Clusters), func(c config.Cluster) bool { return !c.Tagged() })
	slices.SortFunc(tagged, func(a, b config.Cluster) int { return strings.Compare(a.Name, b.Name) })
	return tagged
}

// Inventory is everything that a request selects, in every zone.
type Inventory struct {
	// Volumes are keyed by cluster.
	Volumes    map[string][]Resource
	Interfaces []Resource
	// taken are the positions in use on this instance.
	taken []string
}

// Inventory lists the tagged resources. Whether one is attached here and
// whether its position is taken come from one and the same read, so a stale
// read can only make the cloud refuse a second claim, never permit it.
func (q Request) Inventory(ctx context.Context, cloud Volumes) (inv Inventory, err error) {
	own := map[bool][]Resource{}
	list := func(query Query) (found []Resource) {
		if _, read := own[query.Interfaces]; !read && err == nil {
			own[query.Interfaces], err = cloud.List(ctx, Query{Interfaces: query.Interfaces})
		}
		if err == nil {
			found, err = cloud.List(ctx, query)
		}
		// Where the two listings differ, this instance's own is believed.
		byID := map[string]Resource{}
		for _, r := range slices.Concat(found, own[query.Interfaces]) {
			if HasTags(r.Tags, query.Tags) {
				byID[r.ID] = r
			}
		}
		return slices.SortedFunc(maps.Values(byID), func(a, b Resource) int { return strings.Compare(a.ID, b.ID) })
	}
	inv.Volumes = map[string][]Resource{}
	for _, c := range q.Tagged() {
		inv.Volumes[c.Name] = list(Query{Tags: c.Volume.Tags})
	}
	if len(q.InterfaceTags) > 0 {
		inv.Interfaces = list(Query{Interfaces: true, Tags: q.InterfaceTags})
	}
	if err != nil {
		return Inventory{}, err
	}
	for _, r := range slices.Concat(own[false], own[true]) {
		inv.taken = append(inv.taken, r.Position)
	}
	return inv, nil
}

// HasTags reports whether have holds all of want, in which an empty value matches any.
func HasTags(have, want map[string]string) bool {
	for key, value := range want {
		if got, ok := have[key]; !ok || value != "" && got != value {
			return false
		}
	}
	return true
}
