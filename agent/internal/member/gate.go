package member

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// guardPeerPorts is the part of keeping certificates that needs the members' answers. It completes the view's spec.
func (m *Member) guardPeerPorts(ctx context.Context, v *View) {
	if m.daemon() {
		q, _ := v.Quorum()
		if me, _ := q.Member(v.memberID()); me.Answers && !me.Learner {
			m.warnErr("certificate record", m.PKI.Served(m.Cluster.StateDir()))
		}
		m.startSurvey(ctx, v, m.keepGate(ctx, v))
	}
	v.Spec.PeersOnly = m.PKI.PeersOnly()
}

// keepGate returns the peers whose certificates are worth another look.
func (m *Member) keepGate(ctx context.Context, v *View) (doubtful []decide.Peer) {
	facts, err := m.PKI.GateFacts()
	if err != nil {
		// Without certificates there is nothing to decide, and that has a warning of its own.
		return nil
	}
	// A new root disk has forgotten the decision, and etcd's record has not.
	last := v.choice.last
	facts.Closed, facts.Badges = m.PKI.PeersOnly() || last != nil && last.PeersOnly, v.badges(m.certs.survey.marks)
	if v.closes(facts) {
		// Closing rests on what is seen now. These agents have just answered, so asking is quick, and a new member starts closed.
		answering := slices.DeleteFunc(slices.Clone(v.Facts.Peers), func(p decide.Peer) bool { return !v.hasAgent(p) })
		ctx, cancel := context.WithTimeout(ctx, startPatience)
		defer cancel()
		facts.Badges = v.badges(m.readMarks(ctx, *v, answering))
	}
	plan := decide.Gate(facts)
	if plan.Closed != m.PKI.PeersOnly() {
		m.log.Info("decided whom the peer and agent ports admit", "membersOnly", plan.Closed)
		m.warnErr("certificate record", m.PKI.SetPeersOnly(plan.Closed))
	}
	m.warn("peer ports", v.gateWarning(facts, plan))

	q, _ := v.Quorum()
	for _, peer := range v.Facts.Peers {
		takesPart := slices.ContainsFunc(q.Members, func(m decide.Member) bool { return m.PeerURL == peer.PeerURL && m.Answers })
		if plan.Closed && !takesPart || plan.Why == decide.PeerUnmarked || plan.Why == decide.PeerUnseen {
			doubtful = append(doubtful, peer)
		}
	}
	return doubtful
}

// closes reports whether open ports would close if the certificates not yet seen turned out to be members'.
func (v View) closes(facts decide.GateFacts) bool {
	facts.Badges = slices.Clone(facts.Badges)
	for i, badge := range facts.Badges {
		if badge.Marked == decide.Unknown {
			facts.Badges[i].Marked = decide.Yes
		}
	}
	return !facts.Closed && decide.Gate(facts).Closed
}

func (v View) hasAgent(peer decide.Peer) bool {
	_, answers := v.Messages[peer.Name]
	return answers
}

func (v View) badges(seen marks) (badges []decide.Badge) {
	for _, peer := range v.Facts.Peers {
		badges = append(badges, decide.Badge{Member: peer.Name, Listed: v.lists(peer), HasAgent: v.hasAgent(peer), Marked: seen[peer.PeerURL]})
	}
	return badges
}

// gateWarning says why a client's certificate opens the peer port of an etcd that runs, or "".
func (v View) gateWarning(facts decide.GateFacts, plan decide.GatePlan) string {
	const open = "any client's certificate opens etcd's peer port, because one CA signs both kinds and "
	const otherwise = "set pki.peerCACert, or name the members in etcd.flags.peer-cert-allowed-cn (docs/certificates.md)"
	members := strings.Join(plan.For, ", ")
	switch {
	case !facts.SharedCA, v.Facts.Self.Disk != decide.Intact, etcd.RestrictsPeers(v.Cluster.Etcd.Flags):
		return ""
	case v.Facts.External:
		return fmt.Sprintf(open+"the agent does not start this etcd; give it --peer-cert-allowed-hostname=%s, and put the same in etcd.flags", etcd.PeerMark)
	case plan.Why == decide.OwnPreIssued:
		return open + "this member's is pre-issued; " + otherwise
	case plan.Why == decide.PeerUnmarked:
		return fmt.Sprintf(open+"the peer certificate of %s does not cover %s, which would tell it from a client's; let an agent issue it, or %s", members, etcd.PeerMark, otherwise)
	case plan.Why == decide.PeerUnseen:
		return open + "no agent answers for " + members + "; once every member's does, the agents close the port; or " + otherwise
	}
	return ""
}
