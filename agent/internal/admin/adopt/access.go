package adopt

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// user is who the agent is to etcd's own authentication.
func (a adoptee) user() (string, error) { return client.NewClient(a.pki.ClientTLS, a.dial).User() }

func (a adoptee) explain(access decide.Access) error {
	user, err := a.user()
	if err != nil {
		return err
	}
	return decide.CheckAccess(access, user)
}

// checkAccess fails unless the agent's certificate may do all that the agent does.
func (a adoptee) checkAccess(ctx context.Context) error {
	running, err := hostfs.IsLocked(a.database())
	if err != nil {
		return err
	}
	read := a.accessFromDisk
	if running {
		read = a.accessFromEtcd
	}
	access, err := read(ctx)
	if err != nil {
		return fmt.Errorf("cannot tell whether etcd's authentication admits the agent: %w; run this again", err)
	}
	return a.explain(access)
}

func (a adoptee) accessFromEtcd(ctx context.Context) (decide.Access, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return client.NewClient(a.pki.ClientTLS, a.dial).Access(ctx, addressOf(a.ClientURL))
}

func (a adoptee) accessFromDisk(context.Context) (access decide.Access, err error) {
	name, err := a.user()
	if err != nil {
		return 0, err
	}
	err = a.readDatabase(func(tx *bolt.Tx) error {
		settings, users := tx.Bucket(schema.Auth.Name()), tx.Bucket(schema.AuthUsers.Name())
		if settings == nil || users == nil || !bytes.Equal(settings.Get(schema.AuthEnabledKeyName), []byte{1}) {
			return nil
		}
		var user authpb.User
		err := proto.Unmarshal(users.Get([]byte(name)), &user)
		if !slices.Contains(user.Roles, "root") {
			access = decide.NotRoot
		}
		return err
	})
	return access, err
}
