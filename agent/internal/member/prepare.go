package member

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// prepare does what every plan needs: certificates, the agent's own port, and etcd's spec.
func (m *Member) prepare(ctx context.Context, v *View) {
	c := m.Cluster
	files := m.PKI.Files()
	v.Spec = etcd.Spec{
		Cluster: c.Name, Name: v.Facts.Self.Name, DataDir: c.DataDir,
		PeerURL: c.PeerURL(v.Address), ClientURL: c.ClientURL(v.Address),
		ListenPeerURLs: []string{c.PeerURL(v.listenHost())}, ListenClientURLs: []string{c.ClientURL(v.listenHost())},
		ClientTLS: files.Server, PeerTLS: files.Peer, Proof: etcd.Proof{Client: files.Client},
	}
	// The API server beside a member reaches it on loopback.
	if ip, err := netip.ParseAddr(v.listenHost()); err == nil && !v.shared && !ip.IsLoopback() && !ip.IsUnspecified() {
		v.Spec.ListenClientURLs = append(v.Spec.ListenClientURLs, c.ClientURL("127.0.0.1"))
	}
	if c.Ports.Metrics != 0 {
		v.Spec.MetricsURL = "http://" + hostPort("127.0.0.1", c.Ports.Metrics)
	}
	m.programs.stayPut(ctx, m, v)
	if !m.daemon() {
		return
	}
	m.keepCertificates(ctx, v)
	if v.Facts.AddressIsLocal == decide.Yes || !v.Facts.FixedAddress {
		source := peers.Source{TLS: m.PKI.PeerTLS, Message: m.Message, Wake: m.Wake}
		err := fmt.Errorf("etcd keeps port %d until its roll", c.Ports.Agent)
		if last := v.choice.last; last == nil || !listensOn(*last, c.Ports.Agent) {
			err = m.server.Offer(c.Name, hostPort(v.listenHost(), c.Ports.Agent), source)
		}
		if err != nil {
			err = fmt.Errorf("peers cannot see this agent: %w; free the port, or set ports.agent", err)
		}
		m.warnErr("port", err)
	}
}

// listenHost is the address to bind. What a name leads to may change, so a member
// that has the machine to itself listens everywhere.
func (p place) listenHost() string {
	switch {
	case isFixed(p.Address):
		return p.Address
	case len(p.own) > 0 && (p.shared || p.own[0].IsLoopback()):
		return p.own[0].String()
	}
	return "0.0.0.0"
}

// findObstacles says what would keep etcd from starting, or a new member from being made.
func (m *Member) findObstacles(ctx context.Context, v *View) {
	f := &v.Facts
	if f.Self.Disk == decide.Unavailable {
		return
	}
	if f.External {
		f.CannotStart = m.externalObstacle(v)
		return
	}
	if o := m.startObstacle(v); o.Exists() {
		f.CannotStart = o
		return
	}
	q, hasQuorum := v.Quorum()
	_, listed := q.Member(f.Self.Record.Launch.MemberID)
	if f.Self.Disk == decide.Intact && (listed || !hasQuorum && len(f.Quorums) == 0 && !f.Self.Running) && f.Request.Command == "" && !f.Self.Record.Order.Exists() {
		return
	}
	need := int64(roomToStart)
	for _, p := range v.Probes {
		need = max(need, roomToStart+p.Size)
	}
	switch {
	case m.Unsure != nil:
		f.CannotInstall = decide.Obstacle{Reason: "no new member is made while this machine's role is unknown: " + m.Unsure.Error(), Next: "make the metadata readable from this machine; the agent keeps trying, and so does 'etcdboot plan'"}
	case v.tombstonesErr != nil:
		f.CannotInstall = decide.Obstacle{Reason: "the cluster has quorum, but cannot say whether this member left on purpose: " + v.tombstonesErr.Error(), Next: "run 'etcdboot status'; the agent keeps asking"}
	case m.ConfigErr != nil:
		f.CannotInstall = decide.Obstacle{Reason: "no new member is made while the configuration is bad: " + m.ConfigErr.Error(), Next: "run 'etcdboot validate' and correct what it lists; the agent goes on once the file is saved", Permanent: true}
	case v.Space.Total > 0 && v.Space.Free < need:
		f.CannotInstall = m.noRoom(v, "a new member needs "+text.Bytes(need))
	default:
		f.CannotInstall = m.programs.installObstacle(ctx, m, v)
	}
}

// provideCA must not tempt anyone to give one member of a cluster a CA of its own.
const provideCA = "put the cluster's CA where 'pki' names it, as on the other members; only for a new cluster, 'etcdboot pki init' makes one, which every member needs"

func (m *Member) startObstacle(v *View) decide.Obstacle {
	f := v.Facts
	if err := m.lackOfCertificates(); err != nil {
		return decide.Obstacle{Reason: "there are no usable certificates: " + err.Error(), Next: provideCA}
	}
	if o := v.choice.obstacle; o.Exists() {
		return o
	}
	if f.FixedAddress && f.AddressIsLocal != decide.Yes && f.Self.Disk == decide.Intact {
		reason := fmt.Sprintf("this member's address %s is not on this machine", v.Address)
		if wanted := hostOf(v.choice.wanted.PeerURL); wanted != v.Address {
			reason += ", and neither is the configured " + wanted
		}
		return decide.Obstacle{Reason: reason, Next: "check 'ip address'; if the member has moved, put its new address in 'members' on every node"}
	}
	failing := v.Process.Exits > m.health.exitsWhenWell
	if v.Space.Total > 0 && f.Self.Disk == decide.Intact && (v.Space.Free < 1<<20 || failing && v.Space.Free < roomToStart) {
		o := m.noRoom(v, "etcd needs "+text.Bytes(roomToStart))
		m.warn("space", o.Reason+"; "+o.Next)
		return o
	}
	m.warn("space", "")
	return decide.Obstacle{}
}
