package aws

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

// resource is a volume or a network interface, as EC2 last described it.
type resource struct {
	id, zone string
	tags     map[string]string
	// state is the attachment's if there is one, else the resource's own.
	state string
	// holder is the instance that it is attached to, and position its device name or index there.
	holder, position string
	multiAttach      bool
	// Only an interface has these.
	mac     string
	address netip.Addr
}

const (
	stateAvailable = "available"
	stateAttached  = "attached"
)

// inventory is everything that the configuration selects, in every zone.
type inventory struct {
	// volumes are keyed by cluster.
	volumes    map[string][]resource
	interfaces []resource
	// taken holds the device names and interface indexes in use on this instance.
	taken map[string]bool
}

// takeInventory lists the tagged resources. Whether one is attached here and
// whether its position is taken come from one and the same read, so a stale
// read can only make EC2 refuse a second claim, never permit it.
func takeInventory(ctx context.Context, api *ec2.Client, cfg *config.Config, instance string) (inventory, error) {
	inv := inventory{volumes: map[string][]resource{}, taken: map[string]bool{}}
	here := &ec2.DescribeVolumesInput{}
	here.Filters = append(here.Filters, filter("attachment.instance-id", instance))
	var own []resource
	var err error
	if len(taggedClusters(cfg)) > 0 {
		if own, err = describeVolumes(ctx, api, here); err != nil {
			return inv, err
		}
	}
	for _, c := range taggedClusters(cfg) {
		tagged, err := describeVolumes(ctx, api, &ec2.DescribeVolumesInput{Filters: tagFilters(c.Volume.Tags)})
		if err != nil {
			return inv, err
		}
		inv.volumes[c.Name] = selected(tagged, own, c.Volume.Tags)
	}
	if tags := cfg.AWS.InterfaceTags; len(tags) > 0 {
		attached, err := describeInterfaces(ctx, api, &ec2.DescribeNetworkInterfacesInput{Filters: here.Filters})
		if err != nil {
			return inv, err
		}
		tagged, err := describeInterfaces(ctx, api, &ec2.DescribeNetworkInterfacesInput{Filters: tagFilters(tags)})
		if err != nil {
			return inv, err
		}
		inv.interfaces, own = selected(tagged, attached, tags), append(own, attached...)
	}
	for _, r := range own {
		inv.taken[xenName(r.position)] = true
	}
	return inv, nil
}

// selected merges two listings in order of ID, believing own where they differ.
func selected(tagged, own []resource, tags map[string]string) []resource {
	byID := map[string]resource{}
	for _, r := range slices.Concat(tagged, own) {
		if hasTags(r.tags, tags) && r.state != "deleting" && r.state != "deleted" {
			byID[r.id] = r
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b resource) int { return strings.Compare(a.id, b.id) })
}

// describeVolumes pages without the SDK's paginator, as all EC2 listings must: once the client
// is put in an interface, the linker keeps every one of EC2's operations, a third of the binary.
func describeVolumes(ctx context.Context, api *ec2.Client, in *ec2.DescribeVolumesInput) ([]resource, error) {
	var found []resource
	for more := true; more; {
		page, err := api.DescribeVolumes(ctx, in)
		if err != nil {
			return nil, failed("ec2:DescribeVolumes", err)
		}
		in.NextToken, more = page.NextToken, sdk.ToString(page.NextToken) != ""
		for _, v := range page.Volumes {
			r := resource{
				id: sdk.ToString(v.VolumeId), zone: sdk.ToString(v.AvailabilityZone), tags: tagMap(v.Tags),
				state: string(v.State), multiAttach: sdk.ToBool(v.MultiAttachEnabled),
			}
			for _, a := range v.Attachments {
				if a.State != "detached" {
					r.state, r.holder, r.position = string(a.State), sdk.ToString(a.InstanceId), sdk.ToString(a.Device)
				}
			}
			found = append(found, r)
		}
	}
	return found, nil
}

// holderAddresses returns the primary address of each instance that has one.
func holderAddresses(ctx context.Context, api *ec2.Client, instances []string) (map[string]netip.Addr, error) {
	addresses := map[string]netip.Addr{}
	if len(instances) == 0 {
		return addresses, nil
	}
	// A filter, because listing by ID fails as a whole when one ID is not yet known.
	in := &ec2.DescribeInstancesInput{}
	in.Filters = append(in.Filters, filter("instance-id", instances...))
	for more := true; more; {
		page, err := api.DescribeInstances(ctx, in)
		if err != nil {
			return nil, failed("ec2:DescribeInstances", err)
		}
		in.NextToken, more = page.NextToken, sdk.ToString(page.NextToken) != ""
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				for _, text := range []*string{instance.Ipv6Address, instance.PrivateIpAddress} {
					if address, err := netip.ParseAddr(sdk.ToString(text)); err == nil {
						addresses[sdk.ToString(instance.InstanceId)] = address
					}
				}
			}
		}
	}
	return addresses, nil
}

// taggedClusters are those with a volume to claim, in the order in which every instance attaches them.
func taggedClusters(cfg *config.Config) []config.Cluster {
	var tagged []config.Cluster
	for _, c := range cfg.Clusters {
		if isTagged(c) {
			tagged = append(tagged, c)
		}
	}
	slices.SortFunc(tagged, func(a, b config.Cluster) int { return strings.Compare(a.Name, b.Name) })
	return tagged
}

func isTagged(c config.Cluster) bool { return c.Volume != nil && len(c.Volume.Tags) > 0 }
