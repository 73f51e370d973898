package adopt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
)

// user is who the agent is to etcd's own authentication.
func (a adoptee) user() (string, error) {
	c, err := a.pki.ClientTLS()
	if err != nil {
		return "", err
	}
	return c.Certificates[0].Leaf.Subject.CommonName, nil
}

func (a adoptee) explain(access decide.Access) error {
	user, err := a.user()
	if err != nil {
		return err
	}
	return decide.CheckAccess(access, user)
}

// denial recognises authentication's refusals. Before 3.6, the maintenance calls pass them on untranslated.
func denial(err error) (access decide.Access, is bool) {
	switch status.Convert(err).Message() {
	case rpctypes.ErrUserEmpty.Error(), auth.ErrUserEmpty.Error():
		return decide.Nameless, true
	case rpctypes.ErrUserNotFound.Error(), auth.ErrUserNotFound.Error(), rpctypes.ErrPermissionDenied.Error(), auth.ErrPermissionDenied.Error():
		return decide.NotRoot, true
	}
	return decide.FullAccess, false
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

// accessFromEtcd asks for the hash of a revision to come. That takes the root role, but no quorum and no work.
func (a adoptee) accessFromEtcd(ctx context.Context) (decide.Access, error) {
	conn, err := client.NewClient(a.pki.ClientTLS, a.dial).Dial(addressOf(a.ClientURL))
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = pb.NewMaintenanceClient(conn).HashKV(ctx, &pb.HashKVRequest{Revision: math.MaxInt64})
	access, denied := denial(err)
	if denied || errors.Is(rpctypes.Error(err), rpctypes.ErrFutureRev) {
		return access, nil
	}
	return access, err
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
