package etcd

import (
	"slices"
	"strings"
	"testing"
)

func TestThePeerRestrictionGivesWayToTheOperatorsOwn(t *testing.T) {
	for name, test := range map[string]struct {
		peersOnly bool
		flags     flagMap
		want      []string
	}{
		"open":           {false, nil, nil},
		"restricted":     {true, nil, []string{"--peer-cert-allowed-hostname=127.0.0.1"}},
		"own host name":  {true, flagMap{"peer-cert-allowed-hostname": "etcd.test"}, []string{"--peer-cert-allowed-hostname=etcd.test"}},
		"own CNs":        {true, flagMap{"peer-cert-allowed-cn": "a,b"}, []string{"--peer-cert-allowed-cn=a,b"}},
		"an empty value": {true, flagMap{"peer-cert-allowed-cn": ""}, []string{"--peer-cert-allowed-hostname=127.0.0.1"}},
	} {
		spec := testSpec()
		spec.PeersOnly, spec.Program.Flags = test.peersOnly, test.flags
		flags, err := spec.Flags()
		got := slices.DeleteFunc(Args(flags), func(arg string) bool { return !strings.HasPrefix(arg, "--peer-cert-allowed") })
		if err != nil || !slices.Equal(got, test.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}
