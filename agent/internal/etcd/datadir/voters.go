package datadir

import (
	"slices"

	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// voterLog follows the changes of voters through a WAL. A change that etcd went on to reject
// can only add a voter too many, which never makes a recovery look safer than it is.
type voterLog struct {
	// known is false until the start of the log, or a snapshot that lists its voters, has been seen.
	known   bool
	base    []record.ID
	changes []voterChange
}

type voterChange struct {
	index uint64
	id    record.ID
	added bool
}

func (l *voterLog) takeSnapshot(snap *walpb.Snapshot) {
	// Before 3.5 a snapshot does not list its voters.
	if snap.GetIndex() > 0 && snap.ConfState == nil {
		return
	}
	l.known, l.base = true, nil
	for _, id := range snap.GetConfState().GetVoters() {
		l.base = append(l.base, record.ID(id))
	}
	l.changes = slices.DeleteFunc(l.changes, func(c voterChange) bool { return c.index <= snap.GetIndex() })
}

func (l *voterLog) takeEntry(entry *raftpb.Entry) error {
	// A new leader overwrites entries that were never committed.
	l.changes = slices.DeleteFunc(l.changes, func(c voterChange) bool { return c.index >= entry.GetIndex() })
	if entry.GetType() != raftpb.EntryConfChange {
		return nil
	}
	var change raftpb.ConfChange
	if err := proto.Unmarshal(entry.Data, &change); err != nil {
		return err
	}
	if kind := change.GetType(); kind == raftpb.ConfChangeAddNode || kind == raftpb.ConfChangeRemoveNode {
		l.changes = append(l.changes, voterChange{entry.GetIndex(), record.ID(change.GetNodeId()), kind == raftpb.ConfChangeAddNode})
	}
	return nil
}

// at returns the voters at the commit index, and whether a later change could make a quorum without self.
func (l *voterLog) at(commit uint64, self record.ID) (voters []record.ID, reconfiguring bool) {
	voters = slices.Clone(l.base)
	for _, c := range l.changes {
		if c.index > commit {
			// One fewer of four voters is a smaller quorum; one fewer of two still needs this member.
			shrinks := len(voters)%2 == 0 && len(voters) > 2
			reconfiguring = reconfiguring || c.added || c.id == self || shrinks
			continue
		}
		voters = slices.DeleteFunc(voters, func(id record.ID) bool { return id == c.id })
		if c.added {
			voters = append(voters, c.id)
		}
	}
	if !l.known {
		return nil, reconfiguring
	}
	slices.Sort(voters)
	return voters, reconfiguring
}
