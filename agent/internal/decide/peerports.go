package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Badge is what another member's peer certificate was seen to be.
type Badge struct {
	Member string
	// Listed is false for one that is only configured.
	Listed bool
	// HasAgent is true if its agent has just answered.
	HasAgent bool
	// Marked says whether the certificate has what tells a member's from a client's.
	Marked Answer
}

// GateFacts decide whether the peer and agent ports demand a member's certificate.
type GateFacts struct {
	// SharedCA is true if the peer ports trust a CA that signs clients too.
	SharedCA bool
	// PreIssued is true unless the agent issues this member's peer certificate, and has done so.
	PreIssued bool
	// Closed is the last decision.
	Closed bool
	Badges []Badge
}

// Opening is why a client's certificate opens the peer ports.
type Opening string

// The openings.
const (
	OwnPreIssued Opening = "pre-issued"
	PeerUnmarked Opening = "unmarked"
	PeerUnseen   Opening = "unseen"
)

// GatePlan says whether the ports are closed to clients, and if they should be and are not, why.
type GatePlan struct {
	Closed bool
	Why    Opening
	// For are the members that keep them open.
	For []string
}

// Gate closes the peer ports to clients once no member would be shut out too.
// Silence changes nothing: closing takes every member's agent, and opening takes a certificate that was seen.
func Gate(f GateFacts) GatePlan {
	var unmarked, unseen []string
	for _, b := range f.Badges {
		switch {
		case b.Marked == No:
			unmarked = append(unmarked, b.Member)
		case b.Listed && (!b.HasAgent || b.Marked == Unknown):
			unseen = append(unseen, b.Member)
		}
	}
	switch {
	case !f.SharedCA:
		return GatePlan{}
	case f.PreIssued:
		return GatePlan{Why: OwnPreIssued}
	case len(unmarked) > 0:
		return GatePlan{Why: PeerUnmarked, For: unmarked}
	case len(unseen) > 0 && !f.Closed:
		return GatePlan{Why: PeerUnseen, For: unseen}
	}
	return GatePlan{Closed: true}
}

// guardPeerPorts is the part of keeping certificates that needs the members' answers.
func (in *interpreter) guardPeerPorts() {
	files, certs := in.seen.Certificates, &in.m.certs
	if in.DryRun {
		return
	}
	q, _ := in.Quorum()
	if me, _ := q.Member(in.MemberID()); me.Answers && !me.Learner {
		in.poll(Task{Kind: NoteCAs, Routine: true, Key: fmt.Sprint(files.Trust, certs.LeafEnd, in.Config.PKI, in.Self.Record.Disk)})
	}
	doubtful := in.closePeerPorts()
	switch {
	case in.busy(Survey) || in.since(certs.surveyed) < certPause/2:
	case len(doubtful) == 0 && !files.Asks:
		certs.badges = nil
	default:
		members := slices.DeleteFunc(slices.Clone(in.Peers), func(p Peer) bool { return !in.listsPeer(p) })
		if in.Self.Running {
			_, port := etcd.SplitURL(in.Self.PeerURL)
			members = append(members, Peer{Name: in.Self.Name, PeerURL: "https://" + etcd.HostPort(in.Host.Dial(), port)})
		}
		in.begin(Task{Kind: Survey, Routine: !files.Asks, Members: members, Doubtful: doubtful})
	}
}

// closePeerPorts returns the peers whose certificates are worth another look.
func (in *interpreter) closePeerPorts() (doubtful []Peer) {
	files := in.seen.Certificates
	if files.Gate == nil {
		// Without certificates there is nothing to decide, and that has a warning of its own.
		return nil
	}
	f, last := *files.Gate, in.Choice.last
	// A new root disk has forgotten the decision, and etcd's record has not.
	f.Closed = files.PeersOnly || last != nil && last.PeersOnly
	if f.Badges = in.badges(in.m.certs.badges, Yes); !f.Closed && Gate(f).Closed {
		// Closing rests on what is seen now. These agents have just answered, so asking is quick, and a new member starts closed.
		_ = in.read(ReadBadges)
		f.Badges = in.badges(in.seen.Badges, Unknown)
	} else {
		f.Badges = in.badges(in.m.certs.badges, Unknown)
	}
	plan := Gate(f)
	if in.Spec.PeersOnly = plan.Closed; plan.Closed != files.PeersOnly {
		in.begin(Task{Kind: SetPeerPorts, Key: fmt.Sprint(plan.Closed), PeersOnly: plan.Closed, Routine: true, Wait: time.Second})
	}
	in.m.warn("peer ports", in.peerPortWarning(f, plan))
	q, _ := in.Quorum()
	for _, peer := range in.Peers {
		takesPart := slices.ContainsFunc(q.Members, func(m Member) bool { return m.PeerURL == peer.PeerURL && m.Answers })
		if plan.Closed && !takesPart || plan.Why == PeerUnmarked || plan.Why == PeerUnseen {
			doubtful = append(doubtful, peer)
		}
	}
	return doubtful
}

// badges takes the certificates that have not been seen for unseen.
func (v *View) badges(seen Badges, unseen Answer) (badges []Badge) {
	for _, peer := range v.Peers {
		_, hasAgent := v.Messages[peer.Name]
		badges = append(badges, Badge{Member: peer.Name, Listed: v.listsPeer(peer), HasAgent: hasAgent, Marked: cmp.Or(seen[peer.PeerURL], unseen)})
	}
	return badges
}

// listsPeer reports whether a peer is in the cluster. Until a list of that is known, every configured one counts.
func (f Facts) listsPeer(peer Peer) bool {
	members := f.Self.Record.Members
	if q, ok := f.Quorum(); ok {
		members = q.List()
	} else if len(f.Quorums) > 0 {
		members = f.Quorums[0].List()
	}
	return len(members) == 0 || slices.ContainsFunc(members, func(m record.Member) bool { return m.PeerURL == peer.PeerURL })
}

// peerPortWarning says why a client's certificate opens the peer port of an etcd that runs, or "".
func (v *View) peerPortWarning(f GateFacts, plan GatePlan) string {
	const open = "any client's certificate opens etcd's peer port, because one CA signs both kinds and "
	const otherwise = "set pki.peerCACert, or name the members in etcd.flags.peer-cert-allowed-cn (docs/operate/certificates.md)"
	members := strings.Join(plan.For, ", ")
	switch {
	case !f.SharedCA, v.Self.Disk != Intact, etcd.RestrictsPeers(v.Config.Etcd.Flags):
	case v.External:
		return fmt.Sprintf(open+"the agent does not start this etcd; give it --peer-cert-allowed-hostname=%s, and put the same in etcd.flags", etcd.PeerMark)
	case plan.Why == OwnPreIssued:
		return open + "this member's is pre-issued; " + otherwise
	case plan.Why == PeerUnmarked:
		return fmt.Sprintf(open+"the peer certificate of %s does not cover %s, which would tell it from a client's; let an agent issue it, or %s", members, etcd.PeerMark, otherwise)
	case plan.Why == PeerUnseen:
		return open + "no agent answers for " + members + "; once every member's does, the agents close the port; or " + otherwise
	}
	return ""
}
