package member

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// startPatience is how long an intact member asks its peers for a successor before it starts.
	startPatience = time.Second
	// askPatience is how long anyone else waits for an answer.
	askPatience = 2 * time.Second
	// agentHeadStart is how long a peer's agent has to say that its etcd is not worth asking.
	agentHeadStart = 200 * time.Millisecond
)

// target is a machine to ask, and then what it said.
type target struct {
	name, peerURL string
	self          bool
	// listed is the member that the cluster has at this host, perhaps on another port or under another name.
	listed record.Member

	message    decide.Message
	messageErr error
	probe      decide.Probe
	probed     bool
	stalled    bool
}

// askAround asks every configured or listed member's agent and etcd, all at once.
func (m *Member) askAround(ctx context.Context, v *View) {
	f := &v.Facts
	patience := askPatience
	if m.daemon() && f.Self.Disk == decide.Intact && !f.Self.Running {
		patience = startPatience
	}
	known := f.Self.Record.Members
	if !m.daemon() {
		// The daemon would remember them, although the volume that comes may be of another cluster.
		known = m.lastRecord(v.disk).Members
	}
	targets := m.newTargets(v, nil, slices.Concat(known, m.listed))
	m.ask(ctx, v, targets, patience)
	if more := m.newTargets(v, targets, listedBy(targets)); len(more) > 0 && patience != startPatience {
		m.ask(ctx, v, more, patience)
		targets = append(targets, more...)
	}
	if listed := listedBy(targets); len(listed) > 0 {
		m.listed = listed
	}

	clientPorts := map[string]uint16{}
	for _, t := range targets {
		if t.probed {
			v.Probes = append(v.Probes, t.probe)
			f.EtcdSeen = append(f.EtcdSeen, t.peerURL)
			_, clientPorts[hostOf(t.peerURL)] = etcd.SplitURL("//" + t.probe.Address)
		}
		if t.self {
			m.takeOwn(v, t)
		} else {
			f.Peers = append(f.Peers, takePeer(v, t))
		}
	}
	m.programs.clientPorts = clientPorts
	m.findQuorums(ctx, v)
	if _, ok := v.Quorum(); !ok && f.Self.Running && f.Self.Disk == decide.Intact {
		f.LocalMembers = m.readLocalMembers(ctx, v)
	}
}

// newTargets returns the configured members and the given ones, less those already asked.
func (m *Member) newTargets(v *View, asked []*target, listed []record.Member) []*target {
	self := v.Facts.Self
	all := slices.Clone(asked)
	add := func(name, peerURL string, listed record.Member) {
		i := slices.IndexFunc(all, func(t *target) bool { return hostOf(t.peerURL) == hostOf(peerURL) })
		switch {
		case peerURL == "":
		case i < 0:
			all = append(all, &target{name: name, peerURL: peerURL, listed: listed, self: peerURL == self.PeerURL && v.Facts.AddressIsLocal != decide.No})
		case i >= len(asked) && listed.ID != 0:
			all[i].listed = listed
		}
	}
	add(self.Name, self.PeerURL, record.Member{})
	for _, seat := range seats(m.Cluster) {
		if seat.Name != self.Name {
			add(seat.Name, seat.PeerURL, record.Member{})
		}
	}
	for _, member := range listed {
		// An intact member's old address is nobody's; asking there would only cost a time-out.
		if self.Disk != decide.Intact || member.ID != self.Record.Launch.MemberID {
			add(member.Name, member.PeerURL, member)
		}
	}
	return all[len(asked):]
}

func listedBy(targets []*target) (listed []record.Member) {
	for _, t := range targets {
		for _, member := range t.probe.Members {
			if !slices.Contains(listed, member) {
				listed = append(listed, member)
			}
		}
	}
	return listed
}

func (m *Member) ask(ctx context.Context, v *View, targets []*target, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var wg sync.WaitGroup
	for _, t := range targets {
		host := hostOf(t.peerURL)
		if t.self {
			host = v.dialHost()
		}
		reported := make(chan string, 1)
		// A starting etcd keeps a caller waiting until there is quorum, which may take this very member.
		worthAsking := make(chan bool, 1)
		if t.self && m.daemon() {
			worthAsking <- true
		} else {
			wg.Go(func() {
				t.message, t.messageErr = m.agents.Fetch(ctx, hostPort(host, m.Cluster.Ports.Agent))
				r := t.message.Report
				if r != nil && hostOf(r.PeerURL) == host {
					reported <- r.PeerURL
				}
				worthAsking <- r == nil || r.Serving || r.Disk == decide.Unavailable || (r.Running && !m.daemon())
			})
		}
		wg.Go(func() {
			select {
			case worth := <-worthAsking:
				if !worth {
					return
				}
			case <-time.After(agentHeadStart):
			}
			ctx, done := context.WithCancel(ctx)
			defer done()
			if t.self && m.restartPays() {
				wg.Go(func() { t.stalled = m.awaitStall(ctx, v); done() })
			}
			var err error
			if t.self {
				t.probe, err = m.probeOwn(ctx, v)
			} else {
				t.probe, err = m.probePeer(ctx, v, t, reported)
			}
			t.probed = err == nil
			if err != nil {
				m.log.Debug("no etcd answers", "host", host, "error", err)
			}
		})
	}
	wg.Wait()
}

// takeOwn notes whether the local etcd answers. `plan` also learns what only the running agent knows.
func (m *Member) takeOwn(v *View, t *target) {
	self := &v.Facts.Self
	self.Serving, v.Facts.Stalled = t.probed, t.stalled && m.restartPays()
	if t.messageErr != nil || t.message.Status.Member != self.Name {
		return
	}
	v.Messages[self.Name] = t.message
	if r := t.message.Report; r != nil {
		self.Running, self.Dead = r.Running, r.Dead
	}
}

func takePeer(v *View, t *target) decide.Peer {
	peer := decide.Peer{Name: cmp.Or(t.name, t.peerURL), PeerURL: t.peerURL, FixedAddress: isFixed(hostOf(t.peerURL))}
	r := t.message.Report
	configured := slices.Contains(v.Facts.Self.Seats, record.Seat{Name: t.name, PeerURL: t.peerURL})
	// A member that has been given another's address in the configuration stays where the cluster lists it.
	isListed := r != nil && t.listed.ID != 0 && r.Record.Launch.MemberID == t.listed.ID && r.Name == t.listed.Name
	switch {
	case t.messageErr != nil:
		peer.Silence = t.messageErr.Error()
	case r == nil:
		peer.Silence = "its agent has nothing to report yet"
	case hostOf(r.PeerURL) != hostOf(t.peerURL) || (configured && r.Name != t.name && !isListed):
		peer.Silence = "the agent there says that it is " + r.Name + " at " + r.PeerURL
	default:
		peer.Name, peer.PeerURL, peer.Agent = r.Name, r.PeerURL, r
	}
	if _, taken := v.Messages[peer.Name]; t.messageErr == nil && !taken && (r == nil || peer.Agent != nil) {
		v.Messages[peer.Name] = t.message
	}
	return peer
}

func (m *Member) findQuorums(ctx context.Context, v *View) {
	f := &v.Facts
	for _, p := range v.Probes {
		if _, known := f.QuorumOf(p.ClusterID); known || p.Members == nil {
			continue
		}
		q := decide.Quorum{ClusterID: p.ClusterID}
		for _, member := range p.Members {
			probe, ok := v.Probe(member.ID)
			q.Members = append(q.Members, decide.Member{Member: member, Answers: ok && probe.Answers()})
		}
		if _, listed := q.Member(f.Self.Record.Launch.MemberID); !listed || f.Self.Disk != decide.Intact || m.requestIsOpen() {
			var err error
			if q.Left, err = m.Etcd.Voters(q.ClusterID, v.Probes).Tombstones(ctx); err != nil {
				v.tombstonesErr = err
			}
		}
		f.Quorums = append(f.Quorums, q)
	}
}

func (m *Member) requestIsOpen() bool {
	request, _ := m.Dir.Request()
	return request != nil && !request.Closed
}

// appliedMembers is the local etcd's own list, which it gives even before it serves clients.
func (m *Member) appliedMembers(ctx context.Context, v *View) []record.Member {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	config, err := m.PKI.PeerTLS()
	if err != nil {
		return nil
	}
	_, port := etcd.SplitURL(v.Facts.Self.PeerURL)
	members, _ := m.Etcd.LocalMembers(ctx, "https://"+hostPort(v.dialHost(), port), config)
	return members
}

func (m *Member) readLocalMembers(ctx context.Context, v *View) []record.Member {
	members := m.appliedMembers(ctx, v)
	// An etcd that is still replaying its log lists the members of long ago.
	if last := m.health.localMembers; !slices.Equal(last.members, members) {
		m.health.localMembers = listSeen{members, time.Now()}
	} else if time.Since(last.since) > listSettleTime {
		return members
	}
	return nil
}

// clientHost is where the local etcd's client port is reached.
func (p place) clientHost() string {
	if p.clientsOnLoopback {
		return "127.0.0.1"
	}
	return p.dialHost()
}

// dialHost is where the local member is reached. Behind a name that leads elsewhere, or nowhere, that is loopback.
func (p place) dialHost() string {
	if len(p.own) == 0 && !isFixed(p.Address) {
		return "127.0.0.1"
	}
	return p.Address
}

func hostOf(peerURL string) string {
	host, _ := etcd.SplitURL(peerURL)
	return host
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}
