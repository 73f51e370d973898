package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// Host is where this member is on the network.
type Host struct {
	Address string
	// Own are the IPs behind Address that are this machine's.
	Own []netip.Addr
	// Shared is true if other members live on this machine too.
	Shared bool
	// clientsOnLoopback is true if Address is only known to be the peers'. kubeadm's etcd always serves on loopback.
	clientsOnLoopback bool
}

const (
	loopback   = "127.0.0.1"
	loopback6  = "::1"
	everywhere = "0.0.0.0"
)

// IsFixed tells an IP address from a name.
func IsFixed(address string) bool {
	_, err := netip.ParseAddr(address)
	return err == nil
}

// Dial is where the local member is reached. Behind a name that leads elsewhere, or nowhere, that is loopback.
func (h Host) Dial() string {
	if len(h.Own) == 0 && !IsFixed(h.Address) {
		return loopback
	}
	return h.Address
}

// Bind is the address to listen on. A member at a name that has the machine to itself listens everywhere, on IPv6 too:
// what the name leads to may change, and may differ for the peers, as where Debian maps a machine's own to 127.0.1.1.
func (h Host) Bind() string {
	switch {
	case IsFixed(h.Address):
		return h.Address
	case len(h.Own) > 0 && (h.Shared || h.Own[0].IsLoopback() && strings.Contains(strings.ToLower(h.Address), "localhost")):
		return h.Own[0].String()
	}
	return everywhere
}

// loopbacks are where clients are served besides Bind. kubeadm points the API server at the one of the member's family.
func (h Host) loopbacks() []string {
	switch ip, err := netip.ParseAddr(h.Bind()); {
	case err != nil, h.Shared, ip.IsLoopback(), ip.IsUnspecified():
		return nil
	case ip.Is6():
		return []string{loopback, loopback6}
	}
	return []string{loopback}
}

// Occupies returns the addresses at which another listener would be in etcd's way, given those that the machine serves at.
func (h Host) Occupies(serving []netip.Addr) []netip.Addr {
	all, besides := slices.Clone(h.Own), h.loopbacks()
	if h.Bind() == everywhere {
		all, besides = append(all, serving...), []string{loopback, loopback6}
	}
	for _, address := range besides {
		all = append(all, netip.MustParseAddr(address))
	}
	return all
}

// clientHosts are where the local etcd may serve, the likeliest first.
func (h Host) clientHosts() []string {
	switch ip, err := netip.ParseAddr(h.Address); {
	case !h.clientsOnLoopback:
		return []string{h.Dial()}
	case err == nil && ip.Is6():
		return []string{loopback6, loopback}
	case err == nil && !ip.IsLoopback():
		return []string{loopback}
	}
	return []string{loopback, loopback6}
}

// listenClientURLs are those of the configured spec.
func (in *interpreter) listenClientURLs() (urls []string) {
	for _, host := range append([]string{in.Host.Bind()}, in.Host.loopbacks()...) {
		urls = append(urls, in.Config.clientURL(host))
	}
	return in.bindable(urls)
}

// bindable leaves out an additional ::1 that the machine lacks, over which etcd would exit.
func (in *interpreter) bindable(urls []string) []string {
	return slices.DeleteFunc(slices.Clone(urls), func(url string) bool {
		return len(urls) > 1 && etcd.HostOf(url) == loopback6 && in.lookUp(loopback6).Answer == No
	})
}

// staleHostsWarning names the peers that etcd looks for in the wrong place. No roll mends that:
// it would wait for the very joiner that needs this etcd to call it.
func staleHostsWarning(stale []string, members []ConfiguredMember, self string) string {
	var peers []string
	for _, m := range members {
		if m.Name != self && slices.Contains(stale, strings.ToLower(strings.TrimSuffix(m.Address, "."))) {
			peers = append(peers, m.Address)
		}
	}
	if len(peers) == 0 {
		return ""
	}
	return fmt.Sprintf("etcd's pod has an earlier /etc/hosts, which differs for %s, so it can send no snapshot there; "+
		"stop its container with 'crictl stop', on one node at a time, and from now on change that file in place and not by a rename", strings.Join(peers, ", "))
}
