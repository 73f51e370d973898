package aws

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// firstTable numbers routing tables and rules as Amazon Linux does, so that the two agree.
const firstTable = 10000

// claimedInterface is all that is needed to set up the link with AWS unreachable.
type claimedInterface struct {
	ID     string `json:"id"`
	Member string `json:"member"`
	MAC    string `json:"mac"`
	Index  int    `json:"index"`
	// Address has the subnet's prefix length.
	Address netip.Prefix `json:"address"`
}

func describeInterfaces(ctx context.Context, api *ec2.Client, in *ec2.DescribeNetworkInterfacesInput) ([]resource, error) {
	var found []resource
	for more := true; more; {
		page, err := api.DescribeNetworkInterfaces(ctx, in)
		if err != nil {
			return nil, failed("ec2:DescribeNetworkInterfaces", err)
		}
		in.NextToken, more = page.NextToken, sdk.ToString(page.NextToken) != ""
		for _, eni := range page.NetworkInterfaces {
			r := resource{
				id: sdk.ToString(eni.NetworkInterfaceId), zone: sdk.ToString(eni.AvailabilityZone), tags: tagMap(eni.TagSet),
				state: string(eni.Status), mac: sdk.ToString(eni.MacAddress),
			}
			r.address, _ = netip.ParseAddr(sdk.ToString(eni.PrivateIpAddress))
			if a := eni.Attachment; a != nil && a.Status != "detached" {
				r.state, r.holder, r.position = string(a.Status), sdk.ToString(a.InstanceId), strconv.Itoa(int(sdk.ToInt32(a.DeviceIndex)))
			}
			found = append(found, r)
		}
	}
	return found, nil
}

// describeLink takes the device index from the API, since instance metadata can briefly give a wrong one.
func (s *session) describeLink(ctx context.Context, p part) (*claimedInterface, error) {
	if !p.address.Is4() {
		return nil, fmt.Errorf("interface %s has no IPv4 address; put it in a subnet that has IPv4", p.id)
	}
	cidr, err := s.metadata(ctx, "network/interfaces/macs/"+p.mac+"/subnet-ipv4-cidr-block")
	if err != nil {
		return nil, fmt.Errorf("interface %s is attached; waiting for its subnet: %w", p.id, err)
	}
	subnet, err := netip.ParsePrefix(cidr)
	if err != nil || !subnet.Contains(p.address) {
		return nil, fmt.Errorf("instance metadata puts interface %s in the subnet %q; expected one that holds %s", p.id, cidr, p.address)
	}
	index, err := strconv.Atoi(p.position)
	return &claimedInterface{ID: p.id, Member: p.key, MAC: p.mac, Index: index, Address: netip.PrefixFrom(p.address, subnet.Bits())}, err
}

// setUp gives the link its address and a routing table of its own. Without the
// table, replies would leave through the first interface, and the VPC would drop them.
func (eni claimedInterface) setUp() error {
	links, err := netlink.LinkList()
	if err != nil {
		return fmt.Errorf("list links: %w", err)
	}
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return strings.EqualFold(l.Attrs().HardwareAddr.String(), eni.MAC) })
	if i < 0 {
		return fmt.Errorf("interface %s is attached, but no link has the address %s yet; check 'ip link'", eni.ID, eni.MAC)
	}
	if err := eni.configure(links[i]); err != nil {
		return fmt.Errorf("set up %s on %s, which needs CAP_NET_ADMIN in the host's network: %w", eni.Address, links[i].Attrs().Name, err)
	}
	return nil
}

// configure changes only what is missing, because every change wakes the agent's loop.
func (eni claimedInterface) configure(link netlink.Link) error {
	if link.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); err != nil {
			return err
		}
	}
	if eni.Index == 0 {
		return nil // The OS addresses and routes the first interface.
	}
	table, subnet := firstTable+eni.Index, eni.Address.Masked()
	rule := netlink.NewRule()
	rule.Src, rule.Table, rule.Priority = ipNet(netip.PrefixFrom(eni.Address.Addr(), 32)), table, table
	rules, err := netlink.RuleListFiltered(netlink.FAMILY_V4, rule, netlink.RT_FILTER_SRC|netlink.RT_FILTER_TABLE)
	if err == nil && len(rules) == 0 {
		err = netlink.RuleAdd(rule)
	}
	return errors.Join(
		unlessPresent(err),
		unlessPresent(netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Table: table, Dst: ipNet(subnet), Scope: netlink.SCOPE_LINK})),
		// A VPC's router is the first address of every subnet.
		unlessPresent(netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Table: table, Gw: subnet.Addr().Next().AsSlice(), Flags: int(netlink.FLAG_ONLINK)})),
		// The address comes last, so that nothing is ever sent from it the wrong way.
		unlessPresent(netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(eni.Address), Flags: unix.IFA_F_NOPREFIXROUTE})),
	)
}

func unlessPresent(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
