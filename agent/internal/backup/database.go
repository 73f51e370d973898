package backup

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

var errNotEtcds = errors.New("its database is not etcd's")

// trailerCheck is written a whole snapshot: a database followed by its SHA-256.
type trailerCheck struct {
	hash hash.Hash
	// tail is the last bytes seen, not hashed because they may be the trailer.
	tail []byte
	size int64
}

func newTrailerCheck() *trailerCheck { return &trailerCheck{hash: sha256.New()} }

func (c *trailerCheck) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	c.tail = append(c.tail, p...)
	body := max(len(c.tail)-sha256.Size, 0)
	c.hash.Write(c.tail[:body])
	c.tail = append(c.tail[:0], c.tail[body:]...)
	return len(p), nil
}

// sum returns the checksum, if the snapshot is whole.
func (c *trailerCheck) sum() (string, error) {
	if !endsInChecksum(c.size) {
		return "", fmt.Errorf("%w: its %d bytes do not end in etcd's checksum, so it was cut short or not made by 'etcdctl snapshot save'", ErrDamaged, c.size)
	}
	if !bytes.Equal(c.hash.Sum(nil), c.tail) {
		return "", fmt.Errorf("%w: it does not match etcd's checksum", ErrDamaged)
	}
	return hex.EncodeToString(c.tail), nil
}

// seal ends a bare database with the checksum that etcd would have given it.
func (c *trailerCheck) seal() {
	c.hash.Write(c.tail)
	c.tail, c.size = c.hash.Sum(nil), c.size+sha256.Size
}

// endsInChecksum goes by the size, as etcdutl does.
func endsInChecksum(size int64) bool {
	const sector = 512
	return size >= sector && size%sector == sha256.Size
}

// InspectFile verifies a plain `etcdctl snapshot save` file, and reads its revision and version. Files reads those that users give.
func InspectFile(path string) (Snapshot, error) {
	return withFile(path, func(f *os.File) (s Snapshot, err error) {
		check := newTrailerCheck()
		if _, err := io.Copy(check, f); err != nil {
			return s, err
		}
		s.DatabaseSize = check.size
		if s.sums.DatabaseSHA256, err = check.sum(); err != nil {
			return s, err
		}
		return describe(f, s)
	})
}

// withFile completes what read finds in a file with the file's name, time and size.
func withFile(path string, read func(*os.File) (Snapshot, error)) (Snapshot, error) {
	f, info, err := openRegular(path)
	if err != nil {
		return Snapshot{}, err
	}
	defer func() { _ = f.Close() }()
	s, err := read(f)
	if errors.Is(err, ErrNotSnapshot) {
		return Snapshot{}, fmt.Errorf("%s: %w", path, err)
	} else if err != nil {
		return Snapshot{}, fmt.Errorf("snapshot %s: %w", path, err)
	}
	s.Name, s.Taken, s.Size = filepath.Base(path), info.ModTime().UTC(), info.Size()
	return s, nil
}

// openRegular looks first, because opening a pipe waits for a writer.
func openRegular(path string) (*os.File, os.FileInfo, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s is not a regular file; expected what 'etcdctl snapshot save' writes", path)
	}
	f, err := os.Open(path)
	return f, info, err
}

// Checksum is etcd's own, of the database.
func (s Snapshot) Checksum() string { return s.sums.DatabaseSHA256 }

// Access is what etcd's own authentication in a database allows.
type Access struct {
	Restricted bool
	// Admins are the users with the root role.
	Admins []string
}

// Admits reports whether a user may change members and take snapshots.
func (a Access) Admits(user string) bool { return !a.Restricted || slices.Contains(a.Admins, user) }

// describe completes s with what its database says. It visits every key, which
// catches a database that was already bad when etcd checksummed it.
func describe(f *os.File, s Snapshot) (Snapshot, error) {
	var c contents
	err := boltfile.Walk(f, c.take)
	if _, damaged := errors.AsType[boltfile.Damage](err); damaged {
		return s, fmt.Errorf("%w: its database has a bad page: %w", ErrDamaged, err)
	} else if err != nil {
		return s, err
	} else if !slices.Contains(c.buckets, schema.Key.String()) || !slices.Contains(c.buckets, schema.Meta.String()) {
		return s, fmt.Errorf("%w: %w", ErrDamaged, errNotEtcds)
	}
	s.Revision, s.Access = max(c.revision, 1), c.access
	// A new cluster starts at 3.0, which only says that its members have yet to compare versions.
	if version, _ := etcd.ParseVersion(cmp.Or(c.storageVersion, c.clusterVersion)); version.Minor > 0 {
		s.Version = version
	}
	return s, nil
}

// contents is what a walk finds in a database.
type contents struct {
	buckets []string
	// revision is the one at which etcd would start: compaction may have removed the last key.
	revision                       int64
	storageVersion, clusterVersion string
	access                         Access
}

func (c *contents) take(bucket string, key []byte, stored boltfile.Span) error {
	if bucket == schema.Key.String() {
		c.takeRevision(key)
		return nil
	}
	value, err := stored.Bytes()
	is := func(in fmt.Stringer, name []byte) bool { return bucket == in.String() && bytes.Equal(key, name) }
	switch {
	case err != nil:
	case bucket == "":
		c.buckets = append(c.buckets, string(key))
	case is(schema.Meta, schema.ScheduledCompactKeyName), is(schema.Meta, schema.FinishedCompactKeyName):
		c.takeRevision(value)
	case is(schema.Meta, schema.MetaStorageVersionName):
		c.storageVersion = string(value)
	case is(schema.Cluster, schema.ClusterClusterVersionKeyName):
		c.clusterVersion = string(value)
	case is(schema.Auth, schema.AuthEnabledKeyName):
		c.access.Restricted = bytes.Equal(value, []byte{1})
	// Buckets come in the order of their names, so Restricted is known by now.
	case bucket == schema.AuthUsers.String() && c.access.Restricted:
		var user authpb.User
		if err := proto.Unmarshal(value, &user); err != nil {
			return boltfile.Damaged("one of its users is unreadable: %v", err)
		}
		if slices.Contains(user.Roles, "root") {
			c.access.Admins = append(c.access.Admins, string(key))
		}
	}
	return err
}

func (c *contents) takeRevision(encoded []byte) {
	if len(encoded) >= 8 {
		c.revision = max(c.revision, int64(binary.BigEndian.Uint64(encoded)))
	}
}
