package config

import "net/netip"

// FleetLock is where this machine's updater asks whether it may reboot.
type FleetLock struct {
	// Listen is a loopback address and a port, or empty when turned off.
	Listen string `json:"Listen"`
}

func (l FleetLock) port() uint16 {
	address, _ := netip.ParseAddrPort(l.Listen)
	return address.Port()
}

var loopbackAddress = textRule(func(text string) (string, *fault) {
	if on, f := boolean.parse(text); f == nil && !on {
		return "", nil
	}
	address, err := netip.ParseAddrPort(text)
	if ip := address.Addr(); err != nil || !ip.IsLoopback() || ip.Zone() != "" || address.Port() == 0 {
		return "", &fault{quote(text) + " is not a loopback address with a port", "write 127.0.0.1:2373, or off; callers are not authenticated, so only this machine may ask"}
	}
	return address.String(), nil
})
