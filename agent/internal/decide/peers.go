package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// StartTimeout is how long an intact member asks its peers for a successor before it starts.
	StartTimeout = time.Second
	// AskTimeout is how long anyone else waits for an answer.
	AskTimeout = 2 * time.Second
	// listSettleTime is how long etcd's own list must stand still before it is believed without quorum.
	listSettleTime = 500 * time.Millisecond
)

// Inquiry says how the members are asked.
type Inquiry struct {
	// Known are asked beside the configured members.
	Known []record.Member
	// Hurried is true while an intact member waits to start. It asks once, and for StartTimeout.
	Hurried bool
	// ClientPorts are where the members' etcds last answered, by host.
	ClientPorts map[string]uint16
	// RetryUntil is how long the local etcd, which has only just been started, is tried again and again.
	RetryUntil time.Time
	// WatchStall asks for a new learner to be watched for Facts.Stalled.
	WatchStall bool
	// Report is what the peers are told before they are asked, or nil.
	Report *Report
}

type peerMemory struct {
	// listed are the members of the last quorums seen, which need not be configured.
	listed      []record.Member
	clientPorts map[string]uint16
	// local is etcd's own list, as it has been since then.
	local      []record.Member
	localSince time.Time
	// joiningSince is when no member was last seen on its way into the cluster.
	joiningSince time.Time
	// offered is the last report, and told the one for which the peers were last woken. news has them woken regardless.
	offered, told *Report
	news          bool
}

// Targets returns the configured members and the given ones, less those already asked.
func (v *View) Targets(asked []Target, listed []record.Member) []Target {
	self, all := v.Self, slices.Clone(asked)
	add := func(name, peerURL string, listed record.Member) {
		i := slices.IndexFunc(all, func(t Target) bool { return etcd.HostOf(t.PeerURL) == etcd.HostOf(peerURL) })
		switch {
		case peerURL == "":
		case i < 0:
			all = append(all, Target{name, peerURL, peerURL == self.PeerURL && v.AddressIsLocal != No, listed})
		case i >= len(asked) && listed.ID != 0:
			all[i].Listed = listed
		}
	}
	add(self.Name, self.PeerURL, record.Member{})
	for _, slot := range v.Config.slots() {
		if slot.Name != self.Name {
			add(slot.Name, slot.PeerURL, record.Member{})
		}
	}
	for _, member := range listed {
		// An intact member's old address is nobody's; asking there would only cost a time-out.
		if self.Disk != Intact || member.ID != v.MemberID() {
			add(member.Name, member.PeerURL, member)
		}
	}
	return all[len(asked):]
}

// ListedBy returns the members that any of the answers lists.
func ListedBy(answers []Answered) (listed []record.Member) {
	for _, a := range answers {
		if a.Probe == nil {
			continue
		}
		for _, member := range a.Probe.Members {
			if !slices.Contains(listed, member) {
				listed = append(listed, member)
			}
		}
	}
	return listed
}

// ClientAddresses are where the local etcd may serve, the likeliest first. Only another tool's etcd has more than one.
// The port is the configured one only once a roll has taken it there.
func (v *View) ClientAddresses() (addresses []string) {
	port := v.Config.Ports.Client
	if last := v.Choice.last; last != nil {
		_, port = etcd.SplitURL(last.ClientURL)
	}
	for _, host := range v.Host.clientHosts() {
		addresses = append(addresses, etcd.HostPort(host, port))
	}
	return addresses
}

func (in *interpreter) planInquiry() {
	p, started := &in.m.peers, in.m.etcd.started
	known := in.Self.Record.Members
	if in.DryRun {
		// The agent would remember them, although the volume that comes may be of another cluster.
		known = in.disk.lastRecord().Members
	}
	in.Inquiry = Inquiry{
		Known: slices.Concat(known, p.listed), Hurried: !in.DryRun && in.Self.Disk == Intact && !in.Self.Running,
		ClientPorts: p.clientPorts, RetryUntil: started.Add(eagerPause), Report: in.Report(),
		// A second start takes no longer than the first has so far, except through the kubelet.
		WatchStall: in.m.etcd.newLearner && in.Config.Etcd.Runtime != StaticPod && in.since(started) < in.Choice.State.Started.Etcd.RequestTimeout()/2,
	}
	// What only asking can renew is kept. An etcd that outlived the last agent is worth asking.
	if r := in.Inquiry.Report; r != nil && p.offered != nil {
		r.Serving, r.Dead = p.offered.Serving && (r.Running || in.External), p.offered.Dead
	} else if r != nil {
		r.Serving = r.Running
	}
}

// askPeers takes in what every configured or listed member's agent and etcd have said.
func (in *interpreter) askPeers() {
	in.planInquiry()
	if err := in.read(ReadPeers); err != nil {
		in.unasked = Obstacle{Reason: "the members cannot be asked: " + err.Error(), Next: "run 'etcdboot status'; the agent keeps asking"}
		return
	}
	p := &in.m.peers
	if listed := ListedBy(in.seen.Answers); len(listed) > 0 {
		p.listed = listed
	}
	in.Messages, p.clientPorts = map[string]Message{}, map[string]uint16{}
	for _, a := range in.seen.Answers {
		if a.Probe != nil {
			in.Probes, in.EtcdSeen = append(in.Probes, *a.Probe), append(in.EtcdSeen, a.PeerURL)
			_, p.clientPorts[etcd.HostOf(a.PeerURL)] = etcd.SplitURL("//" + a.Probe.Address)
		}
		if a.Self {
			in.takeOwn(a)
		} else {
			in.takePeer(a)
		}
	}
	in.Quorums = QuorumsOf(in.Probes)
	request := in.seen.Records.Request
	if slices.ContainsFunc(in.Quorums, func(q Quorum) bool {
		return !q.lists(in.MemberID()) || in.Self.Disk != Intact || request != nil && !request.Closed
	}) {
		if err := in.read(ReadTombstones); err != nil {
			in.unasked = Obstacle{Reason: "the cluster has quorum, but cannot say whether this member left on purpose: " + err.Error(), Next: "run 'etcdboot status'; the agent keeps asking"}
		}
		for i, q := range in.Quorums {
			in.Quorums[i].Left, in.Quorums[i].Resting = in.seen.Tombstones[q.ClusterID], in.resting(q)
		}
	}
	if _, ok := in.Quorum(); !ok && in.Self.Running && in.Self.Disk == Intact {
		// An etcd that is still replaying its log lists the members of long ago.
		if _ = in.read(ReadLocalMembers); !slices.Equal(p.local, in.seen.LocalMembers) {
			p.local, p.localSince = in.seen.LocalMembers, in.Now
		} else if in.since(p.localSince) > listSettleTime {
			in.LocalMembers = p.local
		}
	}
}

// resting finds the member that must not be replaced. While the lock cannot be read, none is.
func (in *interpreter) resting(q Quorum) record.ID {
	if !slices.ContainsFunc(q.Members, func(m Member) bool { return !m.Answers }) {
		return 0
	}
	if err := in.ask(Need{Reading: ReadLock, Of: q.ClusterID.String()}); err != nil {
		in.unasked = Obstacle{Reason: "the cluster has quorum, but cannot say whether a member is stopped for maintenance: " + err.Error(), Next: "run 'etcdboot status'; the agent keeps asking"}
	} else if in.seen.HeldFor == Resting {
		return in.seen.Holder
	}
	return 0
}

// takeOwn notes whether the local etcd answers. A dry run also learns what only the running agent knows.
func (in *interpreter) takeOwn(a Answered) {
	in.Self.Serving, in.Stalled = a.Probe != nil, a.Stalled && in.Inquiry.WatchStall
	if a.Silence != nil || a.Message.Status.Member != in.Self.Name {
		return
	}
	in.Messages[in.Self.Name] = a.Message
	if r := a.Message.Report; r != nil {
		in.Self.Running, in.Self.Dead = r.Running, r.Dead
	}
}

func (in *interpreter) takePeer(a Answered) {
	host, r := etcd.HostOf(a.PeerURL), a.Message.Report
	peer := Peer{Name: cmp.Or(a.Name, a.PeerURL), PeerURL: a.PeerURL, FixedAddress: IsFixed(host)}
	configured := slices.Contains(in.Self.Slots, record.Slot{Name: a.Name, PeerURL: a.PeerURL})
	// A member that has been given another's address in the configuration stays where the cluster lists it.
	isListed := r != nil && a.Listed.ID != 0 && r.Record.Launch.MemberID == a.Listed.ID && r.Name == a.Listed.Name
	switch {
	case a.Silence != nil:
		peer.Silence = a.Silence.Error()
	case r == nil:
		peer.Silence = "its agent has nothing to report yet"
	case etcd.HostOf(r.PeerURL) != host || configured && r.Name != a.Name && !isListed:
		peer.Silence = "the agent there says that it is " + r.Name + " at " + r.PeerURL
	default:
		peer.Name, peer.PeerURL, peer.Agent = r.Name, r.PeerURL, r
	}
	if _, taken := in.Messages[peer.Name]; a.Silence == nil && !taken && (r == nil || peer.Agent != nil) {
		in.Messages[peer.Name] = a.Message
	}
	in.Peers = append(in.Peers, peer)
}

// Report is what the peers may be told. They learn of a disk only once its record is durable.
func (f Facts) Report() *Report {
	if f.Self.PeerURL == "" || f.Unrecorded {
		return nil
	}
	return &f.Self
}

// agent is the message of the agent on this node, which only a dry run has.
func (v *View) agent() (Message, bool) {
	own, ok := v.Messages[v.Self.Name]
	return own, ok && v.DryRun
}
