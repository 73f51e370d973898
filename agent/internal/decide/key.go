package decide

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// EtcdConfig is the `etcd` section of a cluster's configuration.
type EtcdConfig struct {
	Runtime, Version, Binary, Image, Manifest string
	Flags                                     map[string]string
}

// Key identifies what an operator has asked etcd to be started with. It is stored with a failed trial,
// so the text that is hashed must never change, or a new agent would try the same again.
func Key(c EtcdConfig, binary record.Stamp, s etcd.Spec, trust string) string {
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(c.Flags)) {
		flags = append(flags, name+":"+c.Flags[name])
	}
	files := func(f etcd.TLSFiles) string { return "{" + f.CA + " " + f.Cert + " " + f.Key + "}" }
	text := fmt.Appendf(nil, "{%s %s %s %s %s map[%s]} {%d %d} {%s %s %s %s %s [%s] [%s] %s %s %s {0.0.0  false  map[]} false}%s",
		c.Runtime, c.Version, c.Binary, c.Image, c.Manifest, strings.Join(flags, " "), binary.Size, binary.Modified,
		s.Cluster, s.Name, s.DataDir, s.PeerURL, s.ClientURL, strings.Join(s.ListenPeerURLs, " "), strings.Join(s.ListenClientURLs, " "),
		s.MetricsURL, files(s.ClientTLS), files(s.PeerTLS), trust)
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}
