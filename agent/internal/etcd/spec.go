// Package etcd describes one etcd process, and the flags that each version needs for it.
package etcd

// Spec is everything that a runtime needs to run one member. Paths are host paths.
//
// It holds no bootstrap settings: the agent writes a member's first WAL itself, and
// the rendered flags make an etcd that finds no WAL exit instead of starting afresh.
type Spec struct {
	Cluster string `json:"cluster"`
	Name    string `json:"name"`
	DataDir string `json:"dataDir"`

	PeerURL          string   `json:"peerURL"`
	ClientURL        string   `json:"clientURL"`
	ListenPeerURLs   []string `json:"listenPeerURLs"`
	ListenClientURLs []string `json:"listenClientURLs"`
	// MetricsURL is plain HTTP on loopback, or empty.
	MetricsURL string `json:"metricsURL,omitempty"`
	// ListenMetricsURLs, if there are any, take its place as listeners, and cover it.
	ListenMetricsURLs []string `json:"listenMetricsURLs,omitempty"`
	// ListenHTTPURLs, if there are any, serve the HTTP API in place of the client URLs.
	ListenHTTPURLs []string `json:"listenHTTPURLs,omitempty"`
	// Env tunes etcd's Go runtime. It holds only RuntimeVariables.
	Env map[string]string `json:"env,omitempty"`

	ClientTLS TLSFiles `json:"clientTLS"`
	PeerTLS   TLSFiles `json:"peerTLS"`
	// PeersOnly has the peer port refuse a certificate that does not cover PeerMark, unless the operator's flags say whom it admits.
	PeersOnly bool `json:"peersOnly,omitempty"`

	Program Program `json:"program"`
	Proof   Proof   `json:"-"`

	// ForceNewCluster is only for the private copy that a recovery reads.
	ForceNewCluster bool `json:"forceNewCluster,omitempty"`
}

// Program is the part of a Spec that an upgrade changes.
type Program struct {
	Version Version `json:"version"`
	// Binary is an etcd binary. With BuiltIn it is an etcdboot binary, run as
	// "BINARY etcd"; if it is then empty, it is this very program.
	Binary  string `json:"binary,omitempty"`
	BuiltIn bool   `json:"builtIn,omitempty"`
	// Image is a full reference, for the static-pod runtime.
	Image string `json:"image,omitempty"`
	// Flags are the operator's, as written in the configuration.
	Flags map[string]string `json:"flags,omitempty"`
}

// TLSFiles are the files behind one of etcd's listeners.
type TLSFiles struct {
	CA   string `json:"ca"`
	Cert string `json:"cert"`
	Key  string `json:"key"`
}
