package datadir

import (
	"slices"

	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// voterLog follows the changes of voters through a WAL.
type voterLog struct{ decide.VoterLog }

func (l *voterLog) takeSnapshot(snap *walpb.Snapshot) {
	// Before 3.5 a snapshot does not list its voters.
	if snap.GetIndex() > 0 && snap.ConfState == nil {
		return
	}
	l.Known, l.Base = true, nil
	for _, id := range snap.GetConfState().GetVoters() {
		l.Base = append(l.Base, record.ID(id))
	}
	l.Changes = slices.DeleteFunc(l.Changes, func(c decide.VoterChange) bool { return c.Index <= snap.GetIndex() })
}

func (l *voterLog) takeEntry(entry *raftpb.Entry) error {
	// A new leader overwrites entries that were never committed.
	l.Changes = slices.DeleteFunc(l.Changes, func(c decide.VoterChange) bool { return c.Index >= entry.GetIndex() })
	if entry.GetType() != raftpb.EntryConfChange {
		return nil
	}
	var change raftpb.ConfChange
	if err := proto.Unmarshal(entry.Data, &change); err != nil {
		return err
	}
	if kind := change.GetType(); kind == raftpb.ConfChangeAddNode || kind == raftpb.ConfChangeRemoveNode {
		l.Changes = append(l.Changes, decide.VoterChange{Index: entry.GetIndex(), ID: record.ID(change.GetNodeId()), Added: kind == raftpb.ConfChangeAddNode})
	}
	return nil
}
