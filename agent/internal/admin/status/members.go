package status

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// members returns the listed members, or without quorum the last known ones, and then those only configured.
func (l Look) members() []Member {
	members := []Member{}
	q, hasQuorum := l.quorum()
	for _, listed := range q.Members {
		m := Member{Name: listed.Name, ID: listed.ID, PeerURL: listed.PeerURL, Role: Voter, Healthy: listed.Answers && !listed.Learner}
		if listed.Learner {
			m.Role = Learner
		} else if slices.ContainsFunc(l.Probes, func(p decide.Probe) bool { return p.Leader == listed.ID && p.Members != nil }) {
			m.Role = Leader
		}
		members = append(members, m)
	}
	if !hasQuorum {
		for _, last := range l.Self.Record.Members {
			members = append(members, Member{Name: last.Name, ID: last.ID, PeerURL: last.PeerURL, Role: Unknown})
		}
	}
	for _, slot := range l.slots() {
		i := slices.IndexFunc(members, func(m Member) bool { return m.Name == slot.Name || m.PeerURL == slot.PeerURL })
		if i >= 0 {
			members[i].Name = cmp.Or(members[i].Name, slot.Name)
			continue
		}
		m := Member{Name: slot.Name, PeerURL: slot.PeerURL, Role: Absent}
		if report := l.Messages[slot.Name].Report; !hasQuorum {
			m.Role = Unknown
		} else if slices.Contains(l.Left, slot.Name) || report != nil && report.Record.Left {
			m.Role = Left
		}
		members = append(members, m)
	}
	for i := range members {
		l.addEtcd(&members[i])
		l.addAgent(&members[i])
	}
	return members
}

// slots are the configured members and this node's, which need not be configured.
func (l Look) slots() (slots []record.Slot) {
	for _, m := range l.Cluster.Members {
		slots = append(slots, record.Slot{Name: m.Name, PeerURL: l.Cluster.PeerURL(m.Address)})
	}
	if self := l.Self; self.Name != "" && !l.Outsider {
		slots = append(slots, record.Slot{Name: self.Name, PeerURL: self.PeerURL})
	}
	return slots
}

func (l Look) addEtcd(m *Member) {
	i := slices.IndexFunc(l.Probes, func(p decide.Probe) bool {
		probed, _, _ := net.SplitHostPort(p.Address)
		return p.MemberID == m.ID || m.ID == 0 && probed == etcd.HostOf(m.PeerURL)
	})
	if i < 0 {
		return
	}
	p := l.Probes[i]
	m.ID, m.Reachable, m.Version, m.Size, m.SizeInUse = p.MemberID, true, p.Version.String(), p.Size, p.SizeInUse
	committed := p.Applied
	for _, other := range l.Probes {
		if other.ClusterID == p.ClusterID {
			committed = max(committed, other.Index)
		}
	}
	m.Lag = new(committed - p.Applied)
	for _, e := range p.Errors {
		// etcd writes "memberID:1 alarm:NOSPACE". Its one other error, having no leader, shows in Healthy.
		if _, alarm, ok := strings.Cut(e, "alarm:"); ok && !slices.Contains(m.Alarms, strings.TrimSpace(alarm)) {
			m.Alarms, m.Healthy = append(m.Alarms, strings.TrimSpace(alarm)), false
		}
	}
}

func (l Look) addAgent(m *Member) {
	message, answered := l.Messages[m.Name]
	if s := message.Status; answered {
		m.Agent = &Agent{s.Phase, s.Since, s.Action, s.Rule, s.Reason, s.Next, s.Failure, s.Warnings, s.Change, s.Vitals, s.Maintenance}
		m.CertExpiry, m.LastSnapshot = s.CertExpiry, s.LastSnapshot
		return
	}
	m.Silence = "no answer"
	if i := slices.IndexFunc(l.Peers, func(p decide.Peer) bool { return p.PeerURL == m.PeerURL }); i >= 0 {
		m.Silence = cmp.Or(l.Peers[i].Silence, m.Silence)
	}
	if m.Name == l.Self.Name && m.Name != "" {
		m.CertExpiry = l.CertExpiry
	}
}

// Label is the member's name, or its peer URL until it has one. etcd takes any name, so
// an odd one is quoted, and cannot pass for a sentence or add to a suggested command.
func (m Member) Label() string {
	if record.ValidMemberName(m.Name) {
		return m.Name
	}
	return text.ShellWord(cmp.Or(m.Name, m.PeerURL))
}
