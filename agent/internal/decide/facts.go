package decide

import (
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Answer is a fact that may be unknown, as it is by default.
type Answer string

// The answers.
const (
	Unknown Answer = ""
	Yes     Answer = "yes"
	No      Answer = "no"
)

// DiskState is what a member's disk holds.
type DiskState string

// The states of a disk.
const (
	// Unavailable is not mounted or not readable: nothing is known of it.
	Unavailable DiskState = "unavailable"
	// Blank has never launched etcd.
	Blank DiskState = "blank"
	// Intact holds the member that its record names.
	Intact DiskState = "intact"
	// Lost has launched etcd, and cannot run that member again.
	Lost DiskState = "lost"
	// Foreign holds data that is not this machine's.
	Foreign DiskState = "foreign"
)

// Report is what an agent says of its own member. It is the body of the peer protocol.
type Report struct {
	Name    string    `json:"name"`
	PeerURL string    `json:"peerURL"`
	Disk    DiskState `json:"disk"`
	// Damage explains a disk that is neither blank nor intact.
	Damage record.Damage `json:"damage,omitzero"`
	Record record.Volume `json:"record"`
	// Slots are the members in this agent's configuration, in the order of their names.
	Slots []record.Slot `json:"seats"`
	// Running is true while etcd is meant to run; Serving once it answers, too.
	Running bool `json:"running"`
	Serving bool `json:"serving"`
	// Position is where the WAL ends. It is known only under a proposal, when it cannot move.
	Position Position `json:"position,omitzero"`
	// Dead are the members that have not answered for the grace period, while a quorum has.
	Dead []record.ID `json:"dead,omitempty"`
	// Shares is true if the agent lets the others read its backup directory.
	Shares bool `json:"shares,omitempty"`
	// Trace is why a blank disk cannot say that there never was a cluster, and Etcd what it would found one with.
	Trace Obstacle     `json:"trace,omitzero"`
	Etcd  etcd.Version `json:"etcd,omitzero"`
}

// Position is the last entry of a WAL.
type Position struct {
	// Known tells a WAL that was read and is empty from one that was not read.
	Known bool   `json:"known,omitempty"`
	Term  uint64 `json:"term"`
	Index uint64 `json:"index"`
	// Reconfiguring means that the WAL ends in a change of voters whose fate is unknown,
	// so that others may have acknowledged writes without this member.
	Reconfiguring bool `json:"reconfiguring,omitempty"`
	// Voters are the voting members after every change in the WAL. The record's list may
	// be older, so a recovery is lossless only by this one. Empty is unknown.
	Voters []record.ID `json:"voters,omitempty"`
}

// Peer is what could be seen of another configured or listed member.
type Peer struct {
	Name    string `json:"name"`
	PeerURL string `json:"peerURL"`
	// FixedAddress is false for a DNS name, behind which the machine may have changed.
	FixedAddress bool `json:"fixedAddress"`
	// Agent is nil if no agent answered, and Silence then says why.
	Agent   *Report `json:"agent,omitempty"`
	Silence string  `json:"silence,omitempty"`
}

// Quorum is a linearizable member list.
type Quorum struct {
	ClusterID record.ID `json:"clusterID"`
	Members   []Member  `json:"members"`
	// Left are the names with a tombstone in etcd.
	Left []string `json:"left,omitempty"`
	// Resting is a member that the lock says is stopped for maintenance. Like Left, it is read only for a node that may have to enter.
	Resting record.ID `json:"resting,omitempty"`
	// Alarmed is true under an alarm, when etcd takes no tombstone.
	Alarmed bool `json:"alarmed,omitempty"`
}

// Member is a listed member, and how it answered just now.
type Member struct {
	record.Member
	// Answers is a linearizable read from a voter, or a status from a learner.
	Answers bool `json:"answers"`
}

// Facts are all that a decision on membership depends on.
type Facts struct {
	Self Report `json:"self"`
	// Unrecorded is true while Self.Record has only been drawn up, not stored.
	Unrecorded bool `json:"unrecorded,omitempty"`
	// Staged is true if the recorded member's first WAL is written but not yet in place.
	Staged bool `json:"staged,omitempty"`
	// AddressIsLocal says whether the member's address belongs to this machine.
	AddressIsLocal Answer `json:"addressIsLocal"`
	FixedAddress   bool   `json:"fixedAddress"`
	// CannotStart is why etcd cannot start on intact data; CannotInstall why no new member may be made here.
	CannotStart   Obstacle `json:"cannotStart,omitzero"`
	CannotInstall Obstacle `json:"cannotInstall,omitzero"`
	// LocalMembers is the list that the local etcd holds, with or without quorum.
	LocalMembers []record.Member `json:"localMembers,omitempty"`
	// Stalled is true if the local etcd waits for its own first entry, which has already come inside a snapshot.
	Stalled bool `json:"stalled,omitempty"`
	// Settled is true once the member has voted for long enough to forget its rejoins.
	Settled bool `json:"settled,omitempty"`

	Peers   []Peer   `json:"peers"`
	Quorums []Quorum `json:"quorums"`
	// EtcdSeen are the peer URLs at which some etcd answered, with or without quorum.
	EtcdSeen []string `json:"etcdSeen,omitempty"`
	Store    Store    `json:"store"`
	// Hashes is this agent's last comparison of the members' data.
	Hashes Comparison `json:"hashes,omitzero"`
	// SeedFailure is how this agent's last attempt to build a recovered cluster failed.
	SeedFailure SeedFailure `json:"seedFailure,omitzero"`

	AutoRecover bool `json:"autoRecover,omitempty"`
	// Size is the number of members in a kops cluster's spec, or 0.
	Size int `json:"size,omitempty"`
	// SpecUnread is true in a kops cluster until Size is known.
	SpecUnread bool `json:"specUnread,omitempty"`
	// Founders is discovery.size, or 0.
	Founders int `json:"founders,omitempty"`
	// External is true when another tool owns the members and the manifest.
	External bool `json:"external,omitempty"`
	// Request is the operator's open command; Overdue once it has been held up for too long.
	Request record.Request `json:"request,omitzero"`
	Overdue bool           `json:"overdue,omitempty"`
	// InMaintenance is true while the node may go down at any moment, and KeptDown while no etcd may be started on it for that reason.
	InMaintenance bool `json:"inMaintenance,omitempty"`
	KeptDown      bool `json:"keptDown,omitempty"`
	// Fresh is a token that has never been used.
	Fresh record.Token `json:"-"`
}

// Obstacle is something outside the disk and the cluster that keeps etcd from running.
type Obstacle struct {
	Reason string `json:"reason"`
	Next   string `json:"next"`
	// Permanent obstacles need a change by the operator; the others may pass.
	Permanent bool `json:"permanent,omitempty"`
}

// Exists reports whether there is an obstacle.
func (o Obstacle) Exists() bool { return o.Reason != "" }

// reports are this agent's report and those of the peers that answered.
func (f Facts) reports() []Report {
	all := make([]Report, 0, len(f.Peers)+1)
	all = append(all, f.Self)
	for _, p := range f.Peers {
		if p.Agent != nil {
			all = append(all, *p.Agent)
		}
	}
	return all
}

// report finds what the agent of a name said.
func (f Facts) report(name string) (Report, bool) {
	if name == f.Self.Name {
		return f.Self, true
	}
	for _, p := range f.Peers {
		if p.Agent != nil && p.Agent.Name == name {
			return *p.Agent, true
		}
	}
	return Report{}, false
}

// holder finds the agent whose intact disk holds a member.
func (f Facts) holder(id record.ID) (Report, bool) {
	return find(f.reports(), func(r Report) bool { return r.Disk == Intact && r.Record.Launch.MemberID == id })
}

// QuorumOf finds the quorum of one cluster.
func (f Facts) QuorumOf(clusterID record.ID) (Quorum, bool) {
	return find(f.Quorums, func(q Quorum) bool { return q.ClusterID == clusterID })
}

func find[T Report | Quorum | Member | Peer | PeerTurn | Probe | ConfiguredMember | Step | Task | Segment | record.Member](items []T, match func(T) bool) (T, bool) {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i], true
	}
	var none T
	return none, false
}
