package decide

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// Listen is the `listen` section of a cluster's configuration.
type Listen struct{ Clients, Metrics, HTTP []string }

// addTo has a spec listen at the further URLs too. bind is the member's own address.
func (l Listen) addTo(s *etcd.Spec, bind string) {
	if len(l.Clients) > 0 {
		s.ListenClientURLs = mergeListeners(s.ListenClientURLs, l.Clients, bind)
	}
	if len(l.Metrics) > 0 {
		s.ListenMetricsURLs = mergeListeners(strings.Fields(s.MetricsURL), l.Metrics, bind)
	}
	s.ListenHTTPURLs = mergeListeners(nil, l.HTTP, bind)
}

// HTTPAddress is where the member that answered a probe serves etcd's HTTP API.
func (l Listen) HTTPAddress(p Probe) string {
	if len(l.HTTP) == 0 {
		return p.Address
	}
	return p.Address[:strings.LastIndex(p.Address, ":")] + l.HTTP[0][strings.LastIndex(l.HTTP[0], ":"):]
}

// mergeListeners leaves out each URL that another covers, since etcd could not bind both.
func mergeListeners(own, further []string, bind string) (merged []string) {
	all := slices.Clone(own)
	for _, url := range further {
		all = append(all, strings.Replace(url, etcd.OwnAddress, strings.TrimSuffix(etcd.HostPort(bind, 0), ":0"), 1))
	}
	for _, url := range all {
		if !slices.ContainsFunc(merged, func(kept string) bool { return covers(kept, url) }) {
			merged = append(slices.DeleteFunc(merged, func(kept string) bool { return covers(url, kept) }), url)
		}
	}
	return merged
}

// covers relies on Go, which listens in both address families at either's unspecified address.
func covers(wide, narrow string) bool {
	host, port := etcd.SplitURL(wide)
	otherHost, otherPort := etcd.SplitURL(narrow)
	ip, err := netip.ParseAddr(host)
	return port == otherPort && (host == otherHost || err == nil && ip.IsUnspecified())
}
