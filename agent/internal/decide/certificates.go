package decide

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

const (
	// certPause lies between checks: each verifies signatures, and may call a CA that is out of reach.
	certPause = 2 * time.Second
	// caWarning is how long before its end a CA is warned of.
	caWarning = 180 * 24 * time.Hour
)

// Subject is what the member's certificates must cover.
type Subject struct {
	Member string
	Hosts  []string
	Own    []netip.Addr
	// Peers are the hosts that this machine dials. etcd checks a peer's certificate against the address that it calls from.
	Peers []string
	// Everywhere is true for a member that listens on all of the machine's addresses.
	Everywhere bool
	// InCluster keeps working certificates until the members are known to accept others.
	InCluster bool
	// Demands stay as they were unless DemandsKnown.
	Demands      Demands
	DemandsKnown bool
	// Starting is true if an intact member is waiting for the check, which then gives the network little time.
	Starting bool
}

// Renewal is what a check of the certificates came to.
type Renewal struct {
	Issued bool
	// Err is why they could not be brought up to date, and Unusable why etcd cannot start on them.
	Err, Unusable  error
	LeafEnd, CAEnd time.Time
}

// Badges say by peer URL whose certificate opens ports that are closed to clients.
type Badges map[string]Answer

type certMemory struct {
	Renewal
	// subject is what they were last made to cover, and current whether that is still so.
	subject           string
	current, issued   bool
	checked, surveyed time.Time
	badges            Badges
	// demands are as they were last known.
	demands Demands
	// listening is where the agent's port is open, and knocked when opening it last failed.
	listening string
	knocked   time.Time
}

func (m *Memory) renewed(r Renewal, now time.Time) {
	m.certs.Renewal = r
	m.warnErr("certificates", r.Err)
	if m.warn("ca", ""); !r.CAEnd.IsZero() && r.CAEnd.Sub(now) < caWarning {
		m.warn("ca", fmt.Sprintf("the CA ends on %s; rotate it before then, as docs/operate/certificates.md shows", r.CAEnd.Format(time.DateOnly)))
	}
}

// prepare sees to what every plan needs: etcd's spec, certificates, and the agent's own port.
func (in *interpreter) prepare() {
	c, h := in.Config, in.Host
	_ = in.read(ReadCertificates)
	files := in.seen.Certificates
	in.Spec = etcd.Spec{
		Cluster: c.Name, Name: in.Self.Name, DataDir: in.Place.DataDir, PeerURL: c.peerURL(h.Address), ClientURL: c.clientURL(h.Address),
		ListenPeerURLs: []string{c.peerURL(h.Bind())}, ListenClientURLs: in.listenClientURLs(),
		ClientTLS: files.Server, PeerTLS: files.Peer, PeersOnly: files.PeersOnly, Proof: etcd.Proof{Client: files.Client},
	}
	if c.Ports.Metrics != 0 {
		in.Spec.MetricsURL = "http://" + etcd.HostPort(loopback, c.Ports.Metrics)
	}
	if c.Listen.addTo(&in.Spec, h.Bind()); len(c.Etcd.Env) > 0 {
		in.Spec.Env = c.Etcd.Env
	}
	in.stayPut()
	if in.Self.Disk == Blank && !in.disk.hasRun() && !in.External && !in.m.place.firstBoot {
		in.m.place.firstBoot = true
		in.prepareBy(Step{Effect: NoteFirstBoot, Text: "note that this machine has never been a member"})
	}
	in.keepCertificates()
	in.keepPort()
}

// keepCertificates runs on every look, so that a renewal needs no quorum and no timer of its own.
func (in *interpreter) keepCertificates() {
	certs := &in.m.certs
	s := Subject{Member: in.Self.Name, Hosts: []string{in.Host.Address}, Own: in.Host.Own, Everywhere: !IsFixed(in.Host.Address)}
	if configured, ok := in.Config.member(s.Member); ok && configured.Address != in.Host.Address {
		// The member is about to move there.
		s.Hosts = append(s.Hosts, configured.Address)
	}
	// Another tool's etcd takes up a new CA whatever the agent does, so there the agent follows.
	s.InCluster = !in.External && (in.disk.hasRun() || in.Self.Disk == Unavailable)
	demands, known := in.demands()
	if known {
		certs.demands = demands
	}
	key := fmt.Sprint(s, certs.demands, in.Config.PKI, in.Config.Members)
	s.Demands, s.DemandsKnown = demands, known
	for _, t := range in.Targets(nil, slices.Concat(in.Self.Record.Members, in.m.peers.listed)) {
		s.Peers = append(s.Peers, etcd.HostOf(t.PeerURL))
	}
	s.Starting = in.Self.Disk == Intact && !in.Self.Running
	in.Subject = s
	switch due := in.since(certs.checked) >= certPause; {
	case in.busy(RenewCertificates), certs.issued:
		// One look follows each step, or a subject that keeps changing would hold up all else.
	case key != certs.subject, due && certs.Unusable != nil:
		certs.subject = key
		in.prepareBy(Step{Effect: IssueCertificates, Text: "issue the certificates that are missing or due"})
	case due:
		certs.checked = in.Now
		in.begin(Task{Kind: RenewCertificates, Routine: true})
	}
	certs.current, certs.issued = key == certs.subject, false
}

func (in *interpreter) keepPort() {
	port, certs := in.Config.Ports.Agent, &in.m.certs
	in.Listen = etcd.HostPort(in.Host.Bind(), port)
	switch last := in.Choice.last; {
	case in.AddressIsLocal != Yes && in.FixedAddress:
	case last != nil && listensOn(*last, port):
		in.m.portFailed(fmt.Errorf("etcd keeps port %d until it is restarted", port))
	case in.Listen == certs.listening:
		in.m.warn("port", "")
	case in.Began.Sub(certs.knocked) >= time.Second:
		// By the look's beginning, or one that takes a second would never be completed.
		in.prepareBy(Step{Effect: OpenPort, Text: "open the agent's port"})
	}
}

func (m *Memory) portFailed(err error) {
	m.warn("port", fmt.Sprintf("peers cannot see this agent: %v; free the port, or set ports.agent", err))
}

// lackOfCertificates says why etcd could not start on them. A dry run counts those that the agent would issue.
func (in *interpreter) lackOfCertificates() error {
	if err := in.read(ReadCertificates); err != nil || in.DryRun {
		return cmp.Or(err, in.seen.Certificates.Unobtainable)
	}
	if in.m.certs.Unusable == nil {
		return nil
	}
	return cmp.Or(in.m.certs.Err, in.m.certs.Unusable)
}
