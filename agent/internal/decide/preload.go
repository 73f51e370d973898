package decide

import (
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// preloadFrom is the size below which a database is not worth a call.
	preloadFrom = 4 << 20
	// preloadTimeout is how long the read may take, and once more for each GiB.
	preloadTimeout = 15 * time.Second
)

// Preload is a member's database that is to be read into the page cache.
//
// etcd applies no write while it hashes or defragments, and turns readahead off. With its pages evicted
// it waits for the disk at each one. Reading the file in order is far quicker, and holds up nobody.
type Preload struct {
	// Host is that of the member's agent, or "" for this node's own member.
	Host    string
	Timeout time.Duration
}

// Preloads leaves out a member whose etcd or agent is silent.
func (v *View) Preloads(members ...record.Member) (all []Preload) {
	for _, m := range members {
		probe, _ := v.Probe(m.ID)
		peer, hasAgent := find(v.Peers, func(p Peer) bool { return p.Agent != nil && p.Agent.Record.Launch.MemberID == m.ID })
		timeout := preloadTimeout * time.Duration(1+probe.Size>>30)
		switch {
		case probe.Size < preloadFrom:
		case m.ID == v.MemberID():
			all = append(all, Preload{Timeout: timeout})
		case hasAgent:
			all = append(all, Preload{Host: etcd.HostOf(peer.PeerURL), Timeout: timeout})
		}
	}
	return all
}
