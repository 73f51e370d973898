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

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Depth is how much of a WAL is read.
type Depth int

// The depths.
const (
	// Head reads only whose WAL it is, which is safe while etcd writes.
	Head Depth = iota
	// Tail reads the last file, which shows how far the log goes.
	Tail
	// Whole checks every file.
	Whole
)

// WAL is what etcd's log shows.
type WAL struct {
	// Identity is zero if there is no WAL, or it is too damaged to tell.
	Identity record.Launch
	// Damage is empty if the part that was read is sound.
	Damage string
	// Term and Index are those of the last entry. They need Whole and Tail, in that order.
	Term, Index uint64
	// Voters are those after the last committed change. They need Whole, and are empty if the WAL does not show them.
	Voters []record.ID
	// Reconfiguring is true if an uncommitted entry could let others commit without this member.
	Reconfiguring bool
}

// ReadWAL inspects etcd's log. An error means that it could not be read, not that it is bad.
func (d Dir) ReadWAL(depth Depth, serial string) (WAL, error) {
	return readWAL(d.member(), depth, serial)
}

// ReadStaged returns the identity of the staged member, or zero.
func (d Dir) ReadStaged(serial string) (record.Launch, error) {
	w, err := readWAL(filepath.Join(d.staged(), "member"), Head, serial)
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

func readWAL(memberDir string, depth Depth, serial string) (WAL, error) {
	dir := filepath.Join(memberDir, "wal")
	names, err := walFiles(dir)
	if err != nil {
		return WAL{}, err
	}
	if len(names) == 0 {
		_, err := os.Stat(filepath.Join(memberDir, "snap", "db"))
		if errors.Is(err, fs.ErrNotExist) {
			return WAL{}, nil
		}
		return WAL{Damage: "etcd's database is here, but its WAL is gone"}, err
	}
	if depth != Whole {
		names = names[len(names)-1:]
	}

	var readers []fileutil.FileReader
	for _, name := range names {
		f, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return WAL{}, err
		}
		defer func() { _ = f.Close() }()
		readers = append(readers, fileutil.NewFileReader(f))
	}
	var s scan
	// A file that has just been begun holds no entry, but its name says where the log has got to.
	var sequence, next uint64
	if _, err := fmt.Sscanf(names[len(names)-1], "%016x-%016x.wal", &sequence, &next); err == nil && next > 0 && depth == Tail {
		s.Index = next - 1
	}
	err = s.run(wal.NewDecoder(readers...), depth)
	var ioErr *fs.PathError
	switch {
	case errors.As(err, &ioErr):
		return WAL{}, err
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
	WAL
	commit uint64
	voters voterLog
}

func (s *scan) run(decoder wal.Decoder, depth Depth) error {
	rec := &walpb.Record{}
	for depth != Head || s.Identity.MemberID == 0 {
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
