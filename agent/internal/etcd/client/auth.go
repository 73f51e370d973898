package client

import (
	"context"
	"errors"
	"math"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// RootRole may do everything.
const RootRole = "root"

// User is who this client is to etcd's authentication.
func (c *Client) User() (string, error) {
	config, err := c.config()
	if err != nil {
		return "", err
	}
	return config.Certificates[0].Leaf.Subject.CommonName, nil
}

// Access asks a member for the hash of a revision to come. That takes the root role, but no quorum and no work.
func (c *Client) Access(ctx context.Context, address string) (decide.Access, error) {
	// The shared connection is dropped whenever a probe fails, as it may for an agent that is locked out.
	conn, err := c.Dial(address)
	if err != nil {
		return 0, err
	}
	defer func() { _ = conn.Close() }()
	_, err = pb.NewMaintenanceClient(conn).HashKV(ctx, &pb.HashKVRequest{Revision: math.MaxInt64})
	if err = unless(err, rpctypes.ErrFutureRev); err == nil {
		return decide.FullAccess, nil
	} else if access, denied := decide.Denial(err.Error()); denied {
		return access, nil
	}
	return 0, plain(err)
}

// Login is a user's name and password. With the zero value, the client's certificate says who it is.
type Login struct{ User, Password string }

// ErrLogin means that etcd has turned a login down.
var ErrLogin = errors.New("etcd does not accept that user and password")

// GrantRoot makes a user that has no password, unless it exists, and gives it the root role.
func (c *Client) GrantRoot(ctx context.Context, address, user string, as Login) error {
	conn, err := c.Dial(address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	auth := pb.NewAuthClient(conn)
	if as.User != "" {
		session, err := auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: as.User, Password: as.Password})
		if is(err, rpctypes.ErrAuthFailed) {
			return ErrLogin
		} else if err != nil {
			return plain(err)
		}
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, session.Token)
	}
	_, err = auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: user, Options: &authpb.UserAddOptions{NoPassword: true}})
	if err = unless(err, rpctypes.ErrUserAlreadyExist); err == nil {
		_, err = auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: user, Role: RootRole})
	}
	return plain(err)
}
