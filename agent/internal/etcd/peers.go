package etcd

import "slices"

// PeerMark tells a member's certificate from a client's, where one CA signs both. Every release has put it into
// the first kind and never into the second. Unlike a name, an address is matched by no wildcard and no common name.
const PeerMark = "127.0.0.1"

// The operator's flags that constrain certificates.
const (
	CipherSuitesFlag = "cipher-suites"
	PeerNameFlag     = "peer-cert-allowed-cn"
	PeerHostFlag     = "peer-cert-allowed-hostname"
	ClientHostFlag   = "client-cert-allowed-hostname"
)

// peerFlags say whom the peer port admits, and whom it dials. etcd does not start with both.
var peerFlags = []string{PeerNameFlag, PeerHostFlag}

// RestrictsPeers reports whether an operator's flags say whom the peer port admits.
func RestrictsPeers(flags map[string]string) bool {
	return slices.ContainsFunc(peerFlags, func(name string) bool { return flags[name] != "" })
}

func (s Spec) restrictPeers(values map[string]string) {
	for _, name := range peerFlags {
		// Later versions read an empty list as one empty name, and admit nobody.
		if values[name] == "" {
			delete(values, name)
		}
	}
	if s.PeersOnly && !RestrictsPeers(values) {
		values[PeerHostFlag] = PeerMark
	}
}
