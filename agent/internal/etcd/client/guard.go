package client

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// guardKey is held from the last look at the voters until one of them has been removed or paused.
	guardKey = KeyPrefix + "removal"
	// guardLease outlasts that, and frees the key after a kill.
	guardLease = 15
)

// Guard keeps every other agent from removing or pausing a voter.
type Guard struct {
	voters Voters
	// lease is 0 where etcd takes none.
	lease int64
}

// Guard takes the guard for a member that is about to pause, or with the ID 0 for a removal.
// Where etcd takes no key it holds nothing: repair must not need to write one.
func (v Voters) Guard(ctx context.Context, id record.ID) (Guard, error) {
	g := Guard{voters: v}
	err := v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		holder, revision, err := readLock(ctx, conn, guardKey)
		if err != nil {
			return err
		}
		busy := errors.New("another member is being removed or paused")
		if revision != 0 && (id == 0 || holder != id) {
			return busy
		}
		if g.lease == 0 {
			granted, err := pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: guardLease})
			if err != nil {
				return err
			}
			g.lease = granted.ID
		}
		taken, err := putLock(ctx, conn, guardKey, revision, id, g.lease)
		if err == nil && !taken {
			return busy
		}
		return err
	}, whereNoKeyIsTaken)
	if err != nil {
		g.Release(ctx)
	}
	return g, err
}

func whereNoKeyIsTaken(err error) bool { return takesNoKey(err) || is(err, rpctypes.ErrCorrupt) }

// ExcludeRolls keeps the roll's lock from being taken while the guard lasts, unless a listed member has it. It returns that one.
func (g Guard) ExcludeRolls(ctx context.Context, leaving record.ID, listed func(record.ID) bool) (holder record.ID, err error) {
	err = g.voters.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		found, revision, err := readLock(ctx, conn, RollKey)
		if listed(found) {
			holder = found
		}
		if err != nil || holder != 0 || g.lease == 0 {
			return err
		}
		// The lock counts only in a listed member's name, and the one that leaves may restart as it likes.
		taken, err := putLock(ctx, conn, RollKey, revision, leaving, g.lease)
		if err == nil && !taken {
			return fmt.Errorf("another member has just taken the lock %s", RollKey)
		}
		return err
	}, whereNoKeyIsTaken)
	return holder, err
}

// Release ends the guard. If that fails, it ends by itself.
func (g Guard) Release(ctx context.Context) {
	if g.lease == 0 {
		return
	}
	_ = g.voters.call(context.WithoutCancel(ctx), func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewLeaseClient(conn).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: g.lease})
		return err
	})
}
