package decide

import (
	"reflect"
	"strings"
	"testing"
)

func TestDemandsOf(t *testing.T) {
	const (
		rsa, ecdsa  = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"
		suites, cn  = "cipher-suites=", "peer-cert-allowed-cn="
		peers, apps = "peer-cert-allowed-hostname=", "client-cert-allowed-hostname="
	)
	// Each has the flag of the etcds in force, and last the wanted one.
	for name, test := range map[string]struct {
		flags []string
		want  Demands
	}{
		"no flags":                         {[]string{""}, Demands{}},
		"RSA suites":                       {[]string{suites + rsa}, Demands{Key: RSAKey}},
		"ECDSA suites":                     {[]string{suites + ecdsa}, Demands{Key: ECDSAKey}},
		"both":                             {[]string{suites + rsa + "," + ecdsa}, Demands{}},
		"ECDSA only where gRPC cannot":     {[]string{suites + rsa + ",TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"}, Demands{Key: RSAKey}},
		"RSA key exchange":                 {[]string{suites + "TLS_RSA_WITH_AES_128_GCM_SHA256"}, Demands{Key: RSAKey}},
		"suites of TLS 1.3":                {[]string{suites + "TLS_AES_128_GCM_SHA256"}, Demands{}},
		"suites that come":                 {[]string{"", suites + rsa}, Demands{Key: RSAKey}},
		"suites that go":                   {[]string{suites + rsa, ""}, Demands{Key: RSAKey}},
		"suites that conflict":             {[]string{suites + rsa, suites + ecdsa}, Demands{Key: RSAKey}},
		"suites that a revert brings back": {[]string{"", suites + rsa, suites + ecdsa}, Demands{Key: RSAKey}},

		"a shared name":         {[]string{cn + "peer"}, Demands{PeerName: "peer"}},
		"the members' names":    {[]string{cn + "peer,a,b"}, Demands{PeerName: "b"}},
		"the members' hosts":    {[]string{cn + "a.test,b.test"}, Demands{PeerName: "b.test"}},
		"only another's":        {[]string{cn + "a,a.test"}, Demands{}},
		"a mistyped name":       {[]string{"", cn + "typo"}, Demands{}},
		"a listed name":         {[]string{"", cn + "listed.test"}, Demands{PeerName: "listed.test"}},
		"its own name":          {[]string{"", cn + "a,b"}, Demands{PeerName: "b"}},
		"a name that conflicts": {[]string{cn + "old", cn + "new"}, Demands{PeerName: "old"}},
		"a name that is added":  {[]string{cn + "old", cn + "new,old"}, Demands{PeerName: "old"}},
		"a name that is left":   {[]string{cn + "old,new", cn + "new"}, Demands{PeerName: "new"}},
		"a name that goes":      {[]string{cn + "old", ""}, Demands{PeerName: "old"}},

		"a peer host":              {[]string{peers + "a.test,all.test"}, Demands{PeerHosts: []string{"all.test"}}},
		"a peer host that changes": {[]string{peers + "old.test", peers + "listed.test"}, Demands{PeerHosts: []string{"old.test", "listed.test"}}},
		"a mistyped peer host":     {[]string{"", peers + "typo.test"}, Demands{}},
		"a first client host":      {[]string{apps + "apps.test"}, Demands{ClientHosts: []string{"apps.test"}}},
		"a client host that stays": {[]string{apps + "apps.test", apps + "apps.test"}, Demands{ClientHosts: []string{"apps.test"}}},
		"a new client host":        {[]string{"", apps + "typo.test"}, Demands{}},
		"a listed client host":     {[]string{"", apps + "other.test,listed.test"}, Demands{ClientHosts: []string{"listed.test"}}},
	} {
		f := DemandFacts{Member: "b", Members: []ConfiguredMember{{"a", "a.test"}, {"b", "b.test"}}, ExtraSANs: []string{"listed.test"}}
		for _, flag := range test.flags {
			if f.Wanted != nil {
				f.InForce = append(f.InForce, f.Wanted)
			}
			name, value, _ := strings.Cut(flag, "=")
			f.Wanted = map[string]string{name: value}
		}
		if got := DemandsOf(f); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestOnlyTheCommonNameOutlastsItsFlag(t *testing.T) {
	former := Demands{Key: RSAKey, PeerName: "old", PeerHosts: []string{"old.test"}, ClientHosts: []string{"old.test"}}
	for asked, want := range map[string]string{"": "old", "new": "new"} {
		if got := (Demands{PeerName: asked}).After(former); !reflect.DeepEqual(got, Demands{PeerName: want}) {
			t.Errorf("asked for %q, got %+v", asked, got)
		}
	}
}
