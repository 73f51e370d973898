package decide

import (
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// VoterLog is what a WAL says of the voters. A change that etcd went on to reject
// can only add a voter too many, which never makes a recovery look safer than it is.
type VoterLog struct {
	// Known is false until the start of the log, or a snapshot that lists its voters, has been seen.
	Known   bool
	Base    []record.ID
	Changes []VoterChange
}

// VoterChange is a WAL entry that adds or removes a voter.
type VoterChange struct {
	Index uint64
	ID    record.ID
	Added bool
}

// At returns the voters at the commit index, and whether a later change could make a quorum without self.
func (l VoterLog) At(commit uint64, self record.ID) (voters []record.ID, reconfiguring bool) {
	voters = slices.Clone(l.Base)
	for _, c := range l.Changes {
		if c.Index > commit {
			// One fewer of four voters is a smaller quorum; one fewer of two still needs this member.
			shrinks := len(voters)%2 == 0 && len(voters) > 2
			reconfiguring = reconfiguring || c.Added || c.ID == self || shrinks
			continue
		}
		voters = slices.DeleteFunc(voters, func(id record.ID) bool { return id == c.ID })
		if c.Added {
			voters = append(voters, c.ID)
		}
	}
	if !l.Known {
		return nil, reconfiguring
	}
	slices.Sort(voters)
	return voters, reconfiguring
}
