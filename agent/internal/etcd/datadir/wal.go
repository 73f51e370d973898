package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// ReadWAL inspects etcd's log. An error means that it could not be read, not that it is bad.
func (d Dir) ReadWAL(depth decide.Depth, serial string) (decide.WAL, error) {
	return readWAL(d.member(), depth, serial)
}

// ReadStaged returns the identity of the staged member, or zero.
func (d Dir) ReadStaged(serial string) (record.Launch, error) {
	w, err := readWAL(filepath.Join(d.staged(), "member"), decide.Head, serial)
	return w.Identity, err
}

func walFiles(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".wal") {
			names = append(names, e.Name())
		}
	}
	return names, nil
}

func readWAL(memberDir string, depth decide.Depth, serial string) (decide.WAL, error) {
	dir := filepath.Join(memberDir, "wal")
	names, err := walFiles(dir)
	if err != nil {
		return decide.WAL{}, err
	}
	if len(names) == 0 {
		_, err := os.Stat(filepath.Join(memberDir, "snap", "db"))
		if errors.Is(err, fs.ErrNotExist) {
			return decide.WAL{}, nil
		}
		return decide.WAL{Damage: "etcd's database is here, but its WAL is gone"}, err
	}
	if depth != decide.Whole {
		names = names[len(names)-1:]
	}

	var readers []fileutil.FileReader
	for _, name := range names {
		f, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return decide.WAL{}, err
		}
		defer func() { _ = f.Close() }()
		readers = append(readers, fileutil.NewFileReader(f))
	}
	var s scan
	// A file that has just been begun holds no entry, but its name says where the log has got to.
	var sequence, next uint64
	if _, err := fmt.Sscanf(names[len(names)-1], "%016x-%016x.wal", &sequence, &next); err == nil && next > 0 && depth == decide.Tail {
		s.Index = next - 1
	}
	err = s.run(wal.NewDecoder(readers...), depth)
	var ioErr *fs.PathError
	switch {
	case errors.As(err, &ioErr):
		return decide.WAL{}, err
	case err != nil:
		s.Damage = "the WAL fails its check: " + err.Error()
	case s.Identity.MemberID == 0:
		s.Damage = "the WAL names no member"
	}
	if s.Identity.MemberID != 0 {
		s.Identity.Home = homeOf(dir, serial)
	}
	s.Voters, s.Reconfiguring = s.voters.at(s.commit, s.Identity.MemberID)
	return s.WAL, nil
}

// scan walks a WAL in constant memory, where wal.ReadAll would keep every entry.
type scan struct {
	decide.WAL
	commit uint64
	voters voterLog
}

func (s *scan) run(decoder wal.Decoder, depth decide.Depth) error {
	rec := &walpb.Record{}
	for depth != decide.Head || s.Identity.MemberID == 0 {
		err := decoder.Decode(rec)
		// A torn last write was never acknowledged, and etcd trims it.
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		}
		if err == nil {
			err = s.take(decoder, rec)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *scan) take(decoder wal.Decoder, rec *walpb.Record) (err error) {
	switch rec.GetType() {
	case wal.CrcType:
		if crc := decoder.LastCRC(); crc != 0 {
			err = rec.Validate(crc)
		}
		decoder.UpdateCRC(rec.GetCrc())
	case wal.MetadataType:
		var m etcdserverpb.Metadata
		err = proto.Unmarshal(rec.Data, &m)
		s.Identity = record.Launch{ClusterID: record.ID(m.GetClusterID()), MemberID: record.ID(m.GetNodeID())}
	case wal.StateType:
		var state raftpb.HardState
		err = proto.Unmarshal(rec.Data, &state)
		s.commit = state.GetCommit()
	case wal.SnapshotType:
		var snap walpb.Snapshot
		err = proto.Unmarshal(rec.Data, &snap)
		if snap.GetIndex() > s.Index {
			s.Term, s.Index = snap.GetTerm(), snap.GetIndex()
		}
		s.voters.takeSnapshot(&snap)
	case wal.EntryType:
		var entry raftpb.Entry
		if err = proto.Unmarshal(rec.Data, &entry); err == nil {
			s.Term, s.Index = entry.GetTerm(), entry.GetIndex()
			err = s.voters.takeEntry(&entry)
		}
	default:
		err = fmt.Errorf("unknown record type %d", rec.GetType())
	}
	return err
}
