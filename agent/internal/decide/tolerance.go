package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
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

// word is the member's name for a command. etcd takes any name, so an odd one is quoted.
func (m Member) word() string {
	if record.ValidMemberName(m.Name) {
		return m.Name
	}
	return text.ShellWord(m.Label())
}

// Tolerance is how many more voters may fail before quorum is lost.
func (q Quorum) Tolerance() int {
	voters := q.Voters()
	total := len(voters)
	// A quorum has answered, even if not to this node.
	return max(0, len(slices.DeleteFunc(voters, func(m Member) bool { return !m.Answers }))-majority(total))
}

// ToleranceWarning is "" while a voter may fail, and for a lone one, which nobody expects to be spared.
func (q Quorum) ToleranceWarning() string {
	voters := q.Voters()
	var silent []string
	for _, m := range voters {
		if !m.Answers {
			silent = append(silent, m.word())
		}
	}
	switch {
	case len(voters) < 2 || q.Tolerance() > 0:
		return ""
	case len(silent) == 0:
		return "the cluster has two voters and needs both, so one failure loses quorum; unless a third is on its way in, add one to 'members' on every node, and start its machine"
	}
	return fmt.Sprintf("%d of %d voters answer, so one more failure loses quorum; bring back %s before you stop or reboot another",
		len(voters)-len(silent), len(voters), strings.Join(silent, ", "))
}
