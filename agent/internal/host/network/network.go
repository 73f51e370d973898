// Package network says which addresses are this machine's, and when that may have changed.
package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostsfile"
)

const (
	lookupTimeout = 3 * time.Second
	dumpAttempts  = 5
)

// LocalAddresses returns the addresses that can be listened on now, sorted.
// An IPv6 address that is still being checked for duplicates is not yet among them.
func LocalAddresses() ([]netip.Addr, error) {
	var list []netlink.Addr
	var err error
	for range dumpAttempts {
		// The kernel abandons a listing during which an address changes.
		if list, err = netlink.AddrList(nil, netlink.FAMILY_ALL); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	if err != nil {
		return nil, fmt.Errorf("list this machine's addresses: %w", err)
	}
	var addresses []netip.Addr
	for _, a := range list {
		if a.IPNet == nil || a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0 {
			continue
		}
		if address, ok := netip.AddrFromSlice(a.IP); ok {
			addresses = append(addresses, address)
		}
	}
	return tidy(addresses), nil
}

// Resolve returns the addresses of an IP literal, a name in the root's /etc/hosts, or a DNS name, sorted.
func Resolve(ctx context.Context, root hostfs.Root, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	addresses, err := lookupHostsFile(root, host)
	if err != nil || len(addresses) > 0 {
		return addresses, err
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return nil, fmt.Errorf("%s is not in /etc/hosts, and DNS gave no address: %w", host, err)
	}
	return tidy(addresses), nil
}

// Local returns those of host's addresses that are this machine's. All of 127.0.0.0/8 is.
func Local(ctx context.Context, root hostfs.Root, host string) ([]netip.Addr, error) {
	addresses, err := Resolve(ctx, root, host)
	if err != nil {
		return nil, err
	}
	own, err := LocalAddresses()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(addresses, func(a netip.Addr) bool {
		loopback := a.Is4() && a.IsLoopback()
		return !loopback && !slices.Contains(own, a.WithZone(""))
	}), nil
}

func lookupHostsFile(root hostfs.Root, host string) ([]netip.Addr, error) {
	data, err := os.ReadFile(root.Path(hostsfile.Path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("resolve %s: %w", host, err)
	}
	var addresses []netip.Addr
	for name, address := range hostsfile.Entries(string(data)) {
		if name == hostsfile.Canonical(host) {
			addresses = append(addresses, address)
		}
	}
	return tidy(addresses), nil
}

// tidy gives equal sets of addresses one form, so that what is rendered from them does not change.
func tidy(addresses []netip.Addr) []netip.Addr {
	for i, a := range addresses {
		addresses[i] = a.Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}
