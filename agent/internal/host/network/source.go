package network

import (
	"net"
	"net/netip"
)

// SourceFor is the address from which this machine would dial another. It sends nothing.
func SourceFor(destination netip.Addr) (netip.Addr, bool) {
	const discard = 9
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(destination, discard)))
	if err != nil {
		return netip.Addr{}, false
	}
	defer func() { _ = conn.Close() }()
	source, err := netip.ParseAddrPort(conn.LocalAddr().String())
	return source.Addr().Unmap(), err == nil
}

// ServingAddresses are those at which others may reach this machine. It leaves out interfaces
// that are down, such as the one on which kube-proxy keeps every Service's address.
func ServingAddresses() (addresses []netip.Addr) {
	interfaces, _ := net.Interfaces()
	for _, link := range interfaces {
		if link.Flags&net.FlagUp == 0 {
			continue
		}
		all, _ := link.Addrs()
		for _, a := range all {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				addresses = append(addresses, prefix.Addr())
			}
		}
	}
	return tidy(addresses)
}
