package backup

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd/boltfile"
)

// CopyAdmitting copies a plain snapshot file to a new one, in which a user has etcd's root role.
func CopyAdmitting(from, to, user string) (err error) {
	s, err := InspectFile(from)
	if err != nil {
		return err
	}
	if s.Access.Admits(user) {
		return ErrAdmitted
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	f, err := os.OpenFile(to, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, f.Close()); err != nil {
			_ = os.Remove(to)
		}
	}()
	if _, err := io.CopyN(f, source, s.DatabaseSize-sha256.Size); err != nil {
		return err
	}
	if err := boltfile.Update(f, func(tx *bbolt.Tx) error { return grantRoot(tx, user) }); err != nil {
		return err
	}
	sum := sha256.New()
	if _, err := f.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.Copy(sum, f); err != nil {
		return err
	}
	_, err = f.Write(sum.Sum(nil))
	return cmp.Or(err, f.Sync())
}

// ErrAdmitted means that a snapshot needs no such copy.
var ErrAdmitted = errors.New("the snapshot lets that user in already")

// grantRoot writes what etcd's UserAdd and UserGrantRole do.
func grantRoot(tx *bbolt.Tx, name string) error {
	settings, users := tx.Bucket(schema.Auth.Name()), tx.Bucket(schema.AuthUsers.Name())
	if users == nil {
		return errNotEtcds
	}
	user := &authpb.User{Name: []byte(name), Options: &authpb.UserAddOptions{NoPassword: true}}
	if stored := users.Get(user.Name); stored != nil {
		if err := proto.Unmarshal(stored, user); err != nil {
			return err
		}
	}
	user.Roles = append(user.Roles, "root")
	slices.Sort(user.Roles)
	encoded, err := proto.Marshal(user)
	if err != nil {
		return err
	}
	if revision := settings.Get(schema.AuthRevisionKeyName); len(revision) == 8 {
		err = settings.Put(schema.AuthRevisionKeyName, binary.BigEndian.AppendUint64(nil, binary.BigEndian.Uint64(revision)+1))
	}
	return cmp.Or(err, users.Put([]byte(name), encoded))
}
