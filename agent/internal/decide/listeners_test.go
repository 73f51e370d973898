package decide

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestFurtherListenersNeverClashWithTheMembersOwn(t *testing.T) {
	const own, probes = "https://10.0.0.1:2379 https://127.0.0.1:2379", "http://127.0.0.1:2381"
	for name, c := range map[string]struct{ bind, clients, metrics, wantClients, wantMetrics string }{
		"none":         {"10.0.0.1", "", "", own, ""},
		"everywhere":   {"10.0.0.1", "https://0.0.0.0:2379", "http://0.0.0.0:2381", "https://0.0.0.0:2379", "http://0.0.0.0:2381"},
		"twice":        {"10.0.0.1", "https://[::]:2379 https://0.0.0.0:2379", probes, "https://[::]:2379", probes},
		"another port": {"10.0.0.1", "https://0.0.0.0:4001", "https://0.0.0.0:9379", own + " https://0.0.0.0:4001", probes + " https://0.0.0.0:9379"},
		"its address":  {"10.0.0.1", "https://{address}:2379", "http://{address}:2381", own, probes + " http://10.0.0.1:2381"},
		"IPv6":         {"fd00::1", "", "http://{address}:2381", own, probes + " http://[fd00::1]:2381"},
		"a DNS name":   {"0.0.0.0", "", "http://{address}:2381", own, "http://0.0.0.0:2381"},
	} {
		before := etcd.Spec{ListenClientURLs: strings.Fields(own), MetricsURL: probes}
		s := before
		Listen{Clients: strings.Fields(c.clients), Metrics: strings.Fields(c.metrics)}.addTo(&s, c.bind)
		if clients, metrics := strings.Join(s.ListenClientURLs, " "), strings.Join(s.ListenMetricsURLs, " "); clients != c.wantClients || metrics != c.wantMetrics {
			t.Errorf("%s: clients at %q, metrics at %q", name, clients, metrics)
		}
		// Or a correction would count as the trial that has failed.
		if same := Key(EtcdConfig{}, record.Stamp{}, s, "") == Key(EtcdConfig{}, record.Stamp{}, before, ""); same != (name == "none") {
			t.Errorf("%s: the key stays the same: %v", name, same)
		}
	}
}

func TestTheLeaderIsAskedWhereItServesHTTP(t *testing.T) {
	for want, l := range map[string]Listen{"[fd00::1]:2379": {}, "[fd00::1]:2390": {HTTP: []string{"https://{address}:2390"}}} {
		if got := l.HTTPAddress(Probe{Address: "[fd00::1]:2379"}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
