package datadir

import (
	"errors"
	"fmt"
	"io"
	"os"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// scan walks a WAL in constant memory, where wal.ReadAll would keep every entry.
type scan struct {
	decide.WAL
	state  raftpb.HardState
	voters voterLog
	// lastEntry is not Index where a later snapshot was written, and perhaps never committed.
	lastEntry uint64
	// complete says that the scan came to the end, and met no torn write there.
	complete bool
}

// carryOn is asked about each record whether the scan is to go on. It gets an entry before
// Index has moved on to that, and nil for any other record.
type carryOn func(*raftpb.Entry) bool

// runAll scans the WAL in a directory.
func (s *scan) runAll(dir string, more carryOn) error {
	files, err := filesEndingIn(dir, ".wal")
	if err != nil {
		return err
	}
	return s.run(files, more)
}

func (s *scan) run(files []string, more carryOn) error {
	var readers []fileutil.FileReader
	for _, name := range files {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }()
		readers = append(readers, fileutil.NewFileReader(f))
	}
	for decoder, rec := wal.NewDecoder(readers...), new(walpb.Record); ; {
		err := decoder.Decode(rec)
		// A torn last write was never acknowledged, and etcd trims it.
		if s.complete = errors.Is(err, io.EOF); s.complete || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		}
		var entry *raftpb.Entry
		if err == nil {
			entry, err = s.take(decoder, rec)
		}
		if err != nil || !more(entry) {
			return err
		}
		if entry != nil {
			s.Term, s.Index, s.lastEntry = entry.GetTerm(), entry.GetIndex(), entry.GetIndex()
		}
	}
}

func (s *scan) take(decoder wal.Decoder, rec *walpb.Record) (entry *raftpb.Entry, err error) {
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
		err = proto.Unmarshal(rec.Data, &s.state)
	case wal.SnapshotType:
		var snap walpb.Snapshot
		err = proto.Unmarshal(rec.Data, &snap)
		if snap.GetIndex() > s.Index {
			s.Term, s.Index = snap.GetTerm(), snap.GetIndex()
		}
		s.voters.takeSnapshot(&snap)
	case wal.EntryType:
		entry = new(raftpb.Entry)
		if err = proto.Unmarshal(rec.Data, entry); err == nil {
			err = s.voters.takeEntry(entry)
		}
	default:
		err = fmt.Errorf("unknown record type %d", rec.GetType())
	}
	return entry, err
}
