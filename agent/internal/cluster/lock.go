package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// RollKey is the lock of the member that is restarting. It has no lease, since it must outlast its holder's etcd and agent.
const RollKey = KeyPrefix + "roll"

type lockValue struct {
	Format int       `json:"format"`
	Member record.ID `json:"member"`
}

// Lock takes the roll's lock unless a listed member has it, and returns the holder, which is 0 if another was quicker.
func (v Voters) Lock(ctx context.Context, id record.ID) (holder record.ID, err error) {
	value, err := json.Marshal(lockValue{record.Format, id})
	if err != nil {
		return 0, err
	}
	err = v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		var revision int64
		if holder, revision, err = readLock(ctx, conn); err != nil || holder == id {
			return noWrites(err)
		}
		if holder != 0 {
			// A list from before the read might lack a holder that has just joined.
			members := linearizableMembers(ctx, conn, v.probes[0].Version)
			if members == nil || slices.ContainsFunc(members, func(m record.Member) bool { return m.ID == holder }) {
				return nil
			}
		}
		response, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{{Key: []byte(RollKey), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
			Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(RollKey), Value: value}}}},
		})
		if holder = 0; response.GetSucceeded() {
			holder = id
		}
		return noWrites(err)
	})
	return holder, err
}

// Unlock releases the roll's lock if the member has it. etcd allows that under a NOSPACE alarm too.
func (v Voters) Unlock(ctx context.Context, id record.ID) error {
	return v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		holder, _, err := readLock(ctx, conn)
		if err == nil && holder == id {
			_, err = pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(RollKey)})
		}
		if denied(err) {
			return nil
		}
		return err
	})
}

// readLock takes a value that it cannot read for nobody's.
func readLock(ctx context.Context, conn *grpc.ClientConn) (holder record.ID, revision int64, err error) {
	response, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(RollKey)})
	if len(response.GetKvs()) == 0 {
		return 0, 0, err
	}
	var value lockValue
	_ = json.Unmarshal(response.Kvs[0].Value, &value)
	return value.Member, response.Kvs[0].ModRevision, nil
}

func noWrites(err error) error {
	if is(err, rpctypes.ErrNoSpace) || denied(err) {
		return fmt.Errorf("%w: %w", ErrNoWrites, plain(err))
	}
	return err
}

const (
	// removalKey is held while a live voter is removed. Its lease outlasts the removal, and frees it after a kill.
	removalKey   = KeyPrefix + "removal"
	removalLease = 15
)

// RemoveAlone removes a live voter, unless another removal is under way or the list is no longer the one that
// was seen. Two removals that are each safe can together cost the quorum. Under an alarm it only checks the list:
// repair must not need to write a key.
func (v Voters) RemoveAlone(ctx context.Context, id record.ID, seen []record.Member) error {
	rest := v.Except(id)
	var lease int64
	defer func() {
		if lease != 0 {
			_ = rest.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
				_, err := pb.NewLeaseClient(conn).LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: lease})
				return err
			})
		}
	}()
	err := rest.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
		if lease, err = lockRemovals(ctx, conn); err != nil && !is(err, rpctypes.ErrNoSpace, rpctypes.ErrCorrupt) && !denied(err) {
			return err
		}
		now := linearizableMembers(ctx, conn, rest.probes[0].Version)
		if !slices.EqualFunc(now, seen, func(a, b record.Member) bool { return a.ID == b.ID && a.Learner == b.Learner }) {
			return errors.New("the members have just changed")
		}
		return nil
	})
	if err != nil {
		return err
	}
	return v.Remove(ctx, id)
}

func lockRemovals(ctx context.Context, conn *grpc.ClientConn) (lease int64, err error) {
	granted, err := pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: removalLease})
	if err != nil {
		return 0, err
	}
	response, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(removalKey), Target: pb.Compare_CREATE, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_CreateRevision{}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(removalKey), Lease: granted.ID}}}},
	})
	if err == nil && !response.Succeeded {
		err = errors.New("another member is being removed")
	}
	return granted.ID, err
}
