package datadir

import (
	"encoding/json"
	"errors"
	"os"
	"path"
	"path/filepath"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Stage writes a new member's first WAL, as etcd would on its first start, where etcd
// cannot see it. Founders are the initial voters; a joiner has none, and gets its log from the leader.
//
// A member ID thus gets a WAL once, by one rename, and etcd is never given flags with
// which it could make another.
func (d Dir) Stage(id record.Launch, founders []record.Member) error {
	if err := d.clearStage(); err != nil {
		return err
	}
	member := filepath.Join(d.staged(), "member")
	if err := hostfs.MkdirAll(member, 0o700); err != nil {
		return err
	}
	metadata, err := proto.Marshal(&etcdserverpb.Metadata{NodeID: new(uint64(id.MemberID)), ClusterID: new(uint64(id.ClusterID))})
	if err != nil {
		return err
	}
	entries, err := foundingEntries(founders)
	if err != nil {
		return err
	}
	w, err := wal.Create(zap.NewNop(), filepath.Join(member, "wal"), metadata)
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		err = w.Save(&raftpb.HardState{Term: new(etcd.FoundingTerm), Commit: new(uint64(len(entries)))}, entries)
	}
	return errors.Join(err, w.Close())
}

// foundingEntries are the same on every founder, as raft requires of committed entries.
func foundingEntries(founders []record.Member) ([]*raftpb.Entry, error) {
	entries := make([]*raftpb.Entry, len(founders))
	for i, m := range founders {
		// The name is left for the member to publish, so that a founder that never started can be told.
		member, err := json.Marshal(membership.Member{ID: types.ID(m.ID), RaftAttributes: membership.RaftAttributes{PeerURLs: []string{m.PeerURL}}})
		if err != nil {
			return nil, err
		}
		change, err := proto.Marshal(&raftpb.ConfChange{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: new(uint64(m.ID)), Context: member})
		if err != nil {
			return nil, err
		}
		entries[i] = &raftpb.Entry{Type: raftpb.EntryConfChange.Enum(), Term: new(etcd.FoundingTerm), Index: new(uint64(i + 1)), Data: change}
	}
	return entries, nil
}

// clearStage drops what an interrupted Stage left. etcd has never run on it.
func (d Dir) clearStage() error {
	if err := d.makeState(); err != nil {
		return err
	}
	return d.DropStaged()
}

// StagedDataDir is the host path at which etcd can be tried on a staged seed.
func (d Dir) StagedDataDir() string { return path.Join(d.state, "staged") }

// DropStaged deletes a staged member. The record must not name it.
func (d Dir) DropStaged() error { return os.RemoveAll(d.staged()) }

// Activate puts the staged member where etcd runs it. Old data must have been set aside.
func (d Dir) Activate() error {
	if err := hostfs.Rename(filepath.Join(d.staged(), "member"), d.member()); err != nil {
		return err
	}
	return os.Remove(d.staged())
}
