package adopt

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

const loopback, everywhere = "127.0.0.1", "0.0.0.0"

func isEverywhere(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsUnspecified()
}

func withHost(url, host string) string {
	scheme, _, _ := strings.Cut(url, "://")
	_, port := etcd.SplitURL(url)
	return scheme + "://" + etcd.HostPort(host, port)
}

func (m *oldMember) urls(flags ...string) (all []string) {
	for _, name := range flags {
		all = append(all, strings.FieldsFunc(m.flags[name], func(r rune) bool { return r == ',' || r == ' ' })...)
	}
	return all
}

// listenHost is the host of `listen` that serves whom the URL did.
func (m *oldMember) listenHost(url, address string) string {
	host := etcd.HostOf(url)
	switch ip, err := netip.ParseAddr(host); {
	case host == "localhost":
		return loopback
	case err == nil && ip.IsLoopback():
		return host
	case host == address:
		return etcd.OwnAddress
	case !isEverywhere(host):
		m.note("etcd will listen at " + withHost(url, everywhere) + " instead of " + url + ", so that it starts when that address is away")
	}
	return everywhere
}

// describeListeners has etcd go on listening wherever it did.
func describeListeners(m *oldMember, c *config.Cluster, address, clientURL string) error {
	for _, url := range m.urls("listen-metrics-urls") {
		host, plain := m.listenHost(url, address), strings.HasPrefix(url, "http://")
		if plain && c.Ports.Metrics == 0 && (host == loopback || host == everywhere) {
			if _, c.Ports.Metrics = etcd.SplitURL(url); host == loopback {
				continue
			}
		}
		c.Listen.Metrics = append(c.Listen.Metrics, withHost(url, host))
	}
	for _, url := range m.urls("listen-client-urls", "listen-client-http-urls") {
		if !strings.HasPrefix(url, "https://") {
			return fmt.Errorf("etcd also serves clients at %s, and etcdboot runs etcd only with mutual TLS; "+
				"move those clients to https, and take that URL out of etcd's settings first (docs/start/adopting.md)", url)
		}
	}
	for _, url := range m.urls("listen-client-http-urls") {
		c.Listen.HTTP = append(c.Listen.HTTP, withHost(url, m.listenHost(url, address)))
	}
	for _, url := range m.urls("listen-client-urls") {
		// A member at a DNS name listens everywhere.
		_, port := etcd.SplitURL(url)
		if port == c.Ports.Client && !decide.IsFixed(address) {
			continue
		}
		if host := m.listenHost(url, address); port != c.Ports.Client || host != loopback && host != etcd.OwnAddress {
			c.Listen.Clients = append(c.Listen.Clients, withHost(url, host))
		}
	}
	if !slices.Contains(m.urls("advertise-client-urls"), clientURL) {
		m.note("etcd will advertise " + clientURL + " to clients, instead of " + m.flags["advertise-client-urls"])
	}
	if !m.isOn("client-cert-auth") {
		m.note("etcd will demand a certificate of every client")
	}
	return nil
}

// checkServesAt fails for an etcd that keeps its clients on another network than its peers. The agents look for both at one address.
func (m *oldMember) checkServesAt(address, clientURL string) error {
	urls := m.urls("listen-client-urls")
	if len(urls) == 0 || !decide.IsFixed(address) || slices.ContainsFunc(urls, func(url string) bool {
		host := etcd.HostOf(url)
		return host == address || isEverywhere(host) || !decide.IsFixed(host) && host != "localhost"
	}) {
		return nil
	}
	return fmt.Errorf("etcd serves clients at %s, but not at the address that it has for peers; "+
		"on every member add it to --listen-client-urls, as in %s, and to the server's certificate", m.flags["listen-client-urls"], clientURL)
}
