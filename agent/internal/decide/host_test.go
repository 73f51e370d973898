package decide

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestWhereAMemberListens(t *testing.T) {
	serving := []netip.Addr{netip.MustParseAddr("192.0.2.9")}
	for name, test := range map[string]struct {
		address, own string
		shared       bool
		// listens is Bind and the loopbacks beside it.
		listens, occupies string
	}{
		"an IPv4 address":          {"10.0.0.1", "10.0.0.1", false, "10.0.0.1 [127.0.0.1]", "[10.0.0.1 127.0.0.1]"},
		"an IPv6 address":          {"fd00::1", "fd00::1", false, "fd00::1 [127.0.0.1 ::1]", "[fd00::1 127.0.0.1 ::1]"},
		"a loopback address":       {"127.0.0.11", "127.0.0.11", false, "127.0.0.11 []", "[127.0.0.11]"},
		"a shared machine":         {"fd00::1", "fd00::1", true, "fd00::1 []", "[fd00::1]"},
		"a name":                   {"a.test", "10.0.0.1", false, "0.0.0.0 []", "[10.0.0.1 192.0.2.9 127.0.0.1 ::1]"},
		"a name that Debian maps":  {"a.test", "127.0.1.1", false, "0.0.0.0 []", "[127.0.1.1 192.0.2.9 127.0.0.1 ::1]"},
		"a name that leads to two": {"a.test", "127.0.1.1 198.51.100.1", false, "0.0.0.0 []", "[127.0.1.1 198.51.100.1 192.0.2.9 127.0.0.1 ::1]"},
		"a name on a shared one":   {"a.test", "127.0.0.11", true, "127.0.0.11 []", "[127.0.0.11]"},
		"localhost":                {"LocalHost", "127.0.0.1", false, "127.0.0.1 []", "[127.0.0.1]"},
		"a name below localhost":   {"a.localhost", "::1", false, "::1 []", "[::1]"},
	} {
		h := Host{Address: test.address, Shared: test.shared}
		for own := range strings.FieldsSeq(test.own) {
			h.Own = append(h.Own, netip.MustParseAddr(own))
		}
		listens, occupies := fmt.Sprintf("%s %v", h.Bind(), h.loopbacks()), fmt.Sprint(h.Occupies(serving))
		if listens != test.listens || occupies != test.occupies {
			t.Errorf("%s: it listens on %s and occupies %s, want %s and %s", name, listens, occupies, test.listens, test.occupies)
		}
	}
}

func TestWhereAnotherToolsEtcdIsAsked(t *testing.T) {
	for peerAddress, want := range map[string]string{
		"10.0.0.1": "[127.0.0.1]", "fd00::1": "[::1 127.0.0.1]", "a.test": "[127.0.0.1 ::1]", loopback: "[127.0.0.1 ::1]",
	} {
		if got := fmt.Sprint(Host{Address: peerAddress, clientsOnLoopback: true}.clientHosts()); got != want {
			t.Errorf("listed at %s, it is asked at %s, want %s", peerAddress, got, want)
		}
	}
}

func TestOnlyAPeersStaleNameIsWarnedOf(t *testing.T) {
	members := []ConfiguredMember{{"a", "a.test"}, {"b", "B.test."}, {"c", "c.test"}}
	for stale, want := range map[string]string{"": "", "a.test registry.test": "", "a.test b.test": "for B.test., so", "b.test c.test": "for B.test., c.test, so"} {
		if got := staleHostsWarning(strings.Fields(stale), members, "a"); (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("with %q stale it says %q, want %q", stale, got, want)
		}
	}
}
