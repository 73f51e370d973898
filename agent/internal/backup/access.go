package backup

import (
	"bytes"
	"fmt"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

// Access is what etcd's own authentication in a database allows.
type Access struct {
	Restricted bool
	// Admins are the users with the root role.
	Admins []string
}

// Admits reports whether a user may change members and take snapshots.
func (a Access) Admits(user string) bool { return !a.Restricted || slices.Contains(a.Admins, user) }

func accessOf(tx *bolt.Tx) (a Access, err error) {
	auth, users := tx.Bucket(schema.Auth.Name()), tx.Bucket(schema.AuthUsers.Name())
	if a.Restricted = auth != nil && bytes.Equal(auth.Get(schema.AuthEnabledKeyName), []byte{1}); !a.Restricted || users == nil {
		return a, nil
	}
	err = users.ForEach(func(name, value []byte) error {
		var user authpb.User
		if err := proto.Unmarshal(value, &user); err != nil {
			return fmt.Errorf("%w: one of its users is unreadable: %w", ErrDamaged, err)
		}
		if slices.Contains(user.Roles, "root") {
			a.Admins = append(a.Admins, string(name))
		}
		return nil
	})
	return a, err
}
