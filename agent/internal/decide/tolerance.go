package decide

import (
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Parting is what a member's leaving would do to its cluster.
type Parting struct {
	// Member is zero if the cluster does not list it.
	Member Member
	// Voters stay, and Answering of them answer.
	Voters, Answering int
	// Tolerance is how many more of those that answer may fail. It is negative if they are no quorum.
	Tolerance int
}

// PartingOf is false if no cluster shows quorum.
func PartingOf(f Facts, name string) (p Parting, known bool) {
	q, ok := f.onlyLiveQuorum()
	if !ok {
		return p, false
	}
	p.Member, _ = f.memberNamed(q, name)
	for _, voter := range q.Voters() {
		if voter.ID == p.Member.ID {
			continue
		}
		if p.Voters++; voter.Answers {
			p.Answering++
		}
	}
	p.Tolerance = p.Answering - majority(p.Voters)
	return p, true
}

// memberNamed finds the member that an operator means, also one that has yet to tell etcd its name.
func (f Facts) memberNamed(q Quorum, name string) (Member, bool) {
	return find(q.Members, func(m Member) bool {
		return f.nameOf(m.Member) == name || slices.Contains(f.Self.Slots, record.Slot{Name: name, PeerURL: m.PeerURL})
	})
}
