package decide

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// KeyKind is the algorithm of a certificate's key, as the names of cipher suites spell it.
type KeyKind string

// The kinds of key.
const (
	AnyKey   KeyKind = ""
	RSAKey   KeyKind = "RSA"
	ECDSAKey KeyKind = "ECDSA"
)

// Demands are what etcd's flags ask of the certificates that the agent issues.
type Demands struct {
	// Key is that of the server's and the peer's certificate.
	Key KeyKind `json:"key,omitempty"`
	// PeerName is the peer certificate's common name, or "" for the member's name.
	PeerName string `json:"peerName,omitempty"`
	// PeerHosts must be in the peer certificate, and ClientHosts in each that calls the client port.
	PeerHosts   []string `json:"peerHosts,omitempty"`
	ClientHosts []string `json:"clientHosts,omitempty"`
}

// DemandFacts are the flags that a member's certificates have to work under.
type DemandFacts struct {
	Member    string
	Members   []ConfiguredMember
	ExtraSANs []string
	// InForce are the flags of each etcd that runs or may be gone back to, and Wanted the configured ones.
	InForce []map[string]string
	Wanted  map[string]string
}

// DemandsOf meets the flags in force, and the wanted ones as far as that allows. etcd takes up a certificate at once
// and on every node, so one that suited only the wanted flags would get past the roll. Their trial run then fails.
func DemandsOf(f DemandFacts) (d Demands) {
	var names []string
	for i, flags := range append(slices.Clone(f.InForce), f.Wanted) {
		// A mistyped name that the agent gave itself would pass the trial run, and then shut out all who lack it.
		// So a change gets only names that the configuration has elsewhere too.
		usable := func(flag string, known []string) []string {
			if i > 0 && i == len(f.InForce) {
				return common(listIn(flags[flag]), known)
			}
			return listIn(flags[flag])
		}
		d.Key = cmp.Or(d.Key, keyFor(flags[etcd.CipherSuitesFlag]))
		if both := common(names, listIn(flags[etcd.PeerNameFlag])); len(both) > 0 {
			names = both
		} else if len(names) == 0 {
			names = usable(etcd.PeerNameFlag, f.ownNames())
		}
		d.PeerHosts = withName(d.PeerHosts, f.pick(usable(etcd.PeerHostFlag, f.ownNames())))
		d.ClientHosts = withName(d.ClientHosts, f.pick(usable(etcd.ClientHostFlag, f.ExtraSANs)))
	}
	d.PeerName = f.pick(names)
	return d
}

// After keeps a common name that is no longer asked for: a member that is down may still be.
func (d Demands) After(former Demands) Demands {
	d.PeerName = cmp.Or(d.PeerName, former.PeerName)
	return d
}

// keyFor is the kind of key without which no client of TLS 1.2 is served.
func keyFor(suites string) KeyKind {
	all := listIn(suites)
	// HTTP/2, and so gRPC, takes only these.
	modern := slices.DeleteFunc(slices.Clone(all), func(suite string) bool {
		return !strings.HasPrefix(suite, "TLS_ECDHE_") || !strings.Contains(suite, "_GCM_") && !strings.Contains(suite, "_CHACHA20_")
	})
	if len(modern) > 0 {
		all = modern
	}
	fits := func(kind KeyKind) bool {
		return slices.ContainsFunc(all, func(suite string) bool { return strings.Contains(suite, "_"+string(kind)+"_") })
	}
	switch rsa, ecdsa := fits(RSAKey), fits(ECDSAKey); {
	case rsa == ecdsa:
		return AnyKey
	case rsa:
		return RSAKey
	}
	return ECDSAKey
}

func (f DemandFacts) ownNames() []string {
	own, _ := Config{Members: f.Members}.member(f.Member)
	return append([]string{f.Member, own.Address}, f.ExtraSANs...)
}

// pick takes one of the allowed names: this member's if there is one, and never another member's.
func (f DemandFacts) pick(allowed []string) string {
	for _, name := range append(common(f.ownNames(), allowed), allowed...) {
		if !slices.ContainsFunc(f.Members, func(m ConfiguredMember) bool { return m.Name != f.Member && (m.Name == name || m.Address == name) }) {
			return name
		}
	}
	return ""
}

// common keeps the order of the first.
func common(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(others, name) })
}

func listIn(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
}

func withName(names []string, name string) []string {
	if name == "" || slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// demands are unknown while the flags in force are.
func (in *interpreter) demands() (d Demands, known bool) {
	c, state := in.Config, in.Choice.State
	if !in.External && (in.Self.Disk == Unavailable || in.Choice.obstacle.Exists()) {
		return Demands{}, false
	}
	f := DemandFacts{Member: in.Self.Name, Members: c.Members, ExtraSANs: c.ExtraSANs, Wanted: c.Etcd.Flags}
	if in.Self.Disk == Intact && state.Started.Etcd.Exists() && in.hasStarted() {
		f.InForce = append(f.InForce, state.Started.Etcd.Flags)
	}
	if state.Working.Exists() {
		f.InForce = append(f.InForce, state.Working.Flags)
	}
	return DemandsOf(f), true
}
