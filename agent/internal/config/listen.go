package config

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// Listen is where etcd listens besides the member's address and loopback.
type Listen struct {
	Clients []string `json:"Clients"`
	Metrics []string `json:"Metrics"`
	// HTTP takes etcd's HTTP API off the client URLs, which then serve only gRPC.
	HTTP []string `json:"HTTP,omitempty"`
}

func listenShape(l *Listen) shape {
	const hosts = " The host is " + etcd.OwnAddress + ", 0.0.0.0 or a loopback address."
	return object(
		Field{"clients", "Further https URLs at which etcd serves clients." + hosts, texts(&l.Clients, listenURL("https"))},
		Field{"metrics", "Further http or https URLs at which etcd serves metrics and health." + hosts, texts(&l.Metrics, listenURL("http", "https"))},
		Field{"http", "https URLs at which etcd serves its HTTP API, in place of the client URLs." + hosts, texts(&l.HTTP, listenURL("https"))},
	)
}

// listenURL takes only hosts that are always there: etcd does not start without every one of its addresses.
func listenURL(schemes ...string) rule[string] {
	suggestion := "write one such as " + schemes[0] + "://0.0.0.0:4001; the host is " + etcd.OwnAddress + ", 0.0.0.0 or a loopback address"
	return textRule(func(text string) (string, *fault) {
		u, f := parseURL(strings.Replace(text, "//"+etcd.OwnAddress+":", "//0.0.0.0:", 1), suggestion, schemes...)
		if f != nil {
			return "", f
		}
		if ip, err := netip.ParseAddr(u.Hostname()); err != nil || !ip.IsLoopback() && !ip.IsUnspecified() {
			return "", &fault{quote(u.Hostname()) + " is not an address that every member always has", suggestion}
		}
		if !port.accepts(u.Port()) || u.Path != "" {
			return "", &fault{"the URL does not end in a port", suggestion}
		}
		return text, nil
	})
}

// portsOf returns each port of the URLs once.
func portsOf(urls []string) (ports []uint16) {
	for _, url := range urls {
		number, _ := strconv.ParseUint(url[strings.LastIndex(url, ":")+1:], 10, 16)
		ports = append(ports, uint16(number))
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// furtherPorts are those that are not the client port and the plain metrics port over again.
func (c Cluster) furtherPorts() (clients, metrics []uint16) {
	clients = slices.DeleteFunc(portsOf(c.Listen.Clients), func(p uint16) bool { return p == c.Ports.Client })
	var plain, secure []string
	for _, url := range c.Listen.Metrics {
		if strings.HasPrefix(url, "https:") {
			secure = append(secure, url)
		} else {
			plain = append(plain, url)
		}
	}
	return clients, append(slices.DeleteFunc(portsOf(plain), func(p uint16) bool { return p == c.Ports.Metrics }), portsOf(secure)...)
}
