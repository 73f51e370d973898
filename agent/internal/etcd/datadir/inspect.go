package datadir

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// walOnlyMinor is the first 3.x that starts without a raft snapshot's file.
const walOnlyMinor = 7

func (d Dir) database() string { return filepath.Join(d.member(), "snap", "db") }

// StatDatabase describes etcd's database file.
func (d Dir) StatDatabase() (fs.FileInfo, error) { return os.Stat(d.database()) }

// ReadOnly reports whether the data's filesystem is known to take no writes. It leaves no file.
// With try it attempts a write, which hangs on a disk that does.
func (d Dir) ReadOnly(try bool) bool {
	if !try {
		return errors.Is(unix.Access(d.member(), unix.W_OK), unix.EROFS)
	}
	// After an error ext4 may turn writes down and still not call itself read-only.
	fd, err := unix.Open(d.member(), unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if err == nil {
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.EROFS)
}

// InspectDatabase reads all that an etcd of this version loads beside its WAL, and says what is wrong with it.
// An error means that it could not be read, not that it is bad. Nothing is read while an etcd has it open.
func (d Dir) InspectDatabase(version etcd.Version) (damage string, inUse bool, err error) {
	var applied uint64
	err = walkDatabase(d.database(), func(bucket string, key []byte, stored boltfile.Span) error {
		value, err := stored.Bytes()
		if bucket == schema.Meta.String() && string(key) == string(schema.MetaConsistentIndexKeyName) && len(value) >= 8 {
			applied = binary.BigEndian.Uint64(value)
		}
		if err == nil && checkEntry(bucket, key, value) != nil {
			return boltfile.Damaged("an entry of its %q bucket does not parse", bucket)
		}
		return err
	})
	if err == nil {
		err = checkAgainstLog(d.member(), applied, version)
	}
	if errors.Is(err, decide.ErrInUse) {
		return "", true, nil
	} else if found, ok := errors.AsType[boltfile.Damage](err); ok {
		return string(found), false, nil
	}
	return "", false, err
}

// walkDatabase keeps etcd out meanwhile. A missing database has no entries: etcd makes it again from the log, if it has all of that.
func walkDatabase(name string, visit boltfile.Visit, only ...string) error {
	lock := flock.New(name, flock.SetFlag(os.O_RDONLY))
	defer func() { _ = lock.Close() }()
	if free, err := lock.TryRLock(); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if !free {
		return cmp.Or(err, decide.ErrInUse)
	}
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return boltfile.Walk(f, visit, only...)
}

// checkEntry parses what etcd parses as it starts, and dies of if it cannot.
func checkEntry(bucket string, key, value []byte) error {
	switch bucket {
	case schema.Key.String():
		// A revision is two numbers that are not negative, a separator, and perhaps the mark of a deletion.
		if len(key) != 17 && len(key) != 18 || key[8] != '_' || int8(key[0]) < 0 || int8(key[9]) < 0 {
			return errors.New("not a revision")
		}
		return proto.Unmarshal(value, new(mvccpb.KeyValue))
	case schema.Lease.String():
		return proto.Unmarshal(value, new(leasepb.Lease))
	case schema.Alarm.String():
		return proto.Unmarshal(key, new(etcdserverpb.AlarmMember))
	case schema.AuthUsers.String():
		return proto.Unmarshal(value, new(authpb.User))
	case schema.AuthRoles.String():
		return proto.Unmarshal(value, new(authpb.Role))
	case schema.Members.String():
		return json.Unmarshal(value, new(struct{ ID uint64 }))
	case schema.Cluster.String():
		if string(key) == string(schema.ClusterClusterVersionKeyName) {
			_, err := etcd.ParseVersion(string(value))
			return err
		}
	}
	return nil
}

// checkAgainstLog finds a gap between the database, which has applied the log up to an index, and what is left of the log.
func checkAgainstLog(memberDir string, applied uint64, version etcd.Version) error {
	dir := filepath.Join(memberDir, "wal")
	last, err := lastSnapshot(dir)
	if err != nil {
		return err
	}
	files, err := filesEndingIn(dir, ".wal")
	if err != nil || len(files) == 0 {
		return err
	}
	term, index := last.GetTerm(), last.GetIndex()
	if first := firstIndex(files[0]); first > index {
		return boltfile.Damaged("the WAL's first files are gone: it begins at index %d, after its last snapshot at %d", first, index)
	}
	if applied < index {
		// The leader's database may have come, and be put in place at the next start.
		if _, err := os.Stat(filepath.Join(memberDir, "snap", fmt.Sprintf("%016x.snap.db", index))); errors.Is(err, fs.ErrNotExist) {
			return boltfile.Damaged("it is missing or ends at index %d, and the log goes on only from %d", applied, index)
		} else if err != nil {
			return err
		}
	}
	if index == 0 || version.IsZero() || version.Minor >= walOnlyMinor {
		return nil
	}
	name := fmt.Sprintf("%016x-%016x.snap", term, index)
	_, err = snap.Read(zap.NewNop(), filepath.Join(memberDir, "snap", name))
	if _, unread := errors.AsType[*fs.PathError](err); err == nil || unread && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return boltfile.Damaged("its raft snapshot %s is missing or fails its check", name)
}
