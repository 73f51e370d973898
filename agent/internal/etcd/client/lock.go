package client

import (
	"cmp"
	"context"
	"encoding/json"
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
	var refusal error
	err = v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) (err error) {
		var revision int64
		if holder, revision, err = readLock(ctx, conn, RollKey); err != nil || holder == id {
			return err
		}
		if holder != 0 {
			// A list from before the read might lack a holder that has just joined.
			members := linearizableMembers(ctx, conn, v.probes[0].Version)
			if members == nil || slices.ContainsFunc(members, func(m record.Member) bool { return m.ID == holder }) {
				return nil
			}
		}
		taken, err := putLock(ctx, conn, RollKey, revision, id, 0)
		if holder = 0; taken {
			holder = id
		}
		return err
	}, func(err error) bool {
		if takesNoKey(err) {
			refusal = fmt.Errorf("%w: %w", ErrNoWrites, plain(err))
		}
		return refusal != nil
	})
	return holder, cmp.Or(refusal, err)
}

// Unlock releases the guard and the roll's lock if the member has them. etcd allows that under a NOSPACE alarm too.
func (v Voters) Unlock(ctx context.Context, id record.ID) error {
	return v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		for _, key := range []string{guardKey, RollKey} {
			holder, _, err := readLock(ctx, conn, key)
			if err == nil && holder == id {
				_, err = pb.NewKVClient(conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(key)})
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, denied)
}

// readLock takes a value that it cannot read for nobody's.
func readLock(ctx context.Context, conn *grpc.ClientConn, key string) (holder record.ID, revision int64, err error) {
	response, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	if len(response.GetKvs()) == 0 {
		return 0, 0, err
	}
	var value lockValue
	_ = json.Unmarshal(response.Kvs[0].Value, &value)
	return value.Member, response.Kvs[0].ModRevision, nil
}

// putLock writes a lock unless it has changed since it was read at a revision.
func putLock(ctx context.Context, conn *grpc.ClientConn, key string, revision int64, id record.ID, lease int64) (taken bool, err error) {
	value, err := json.Marshal(lockValue{record.Format, id})
	if err != nil {
		return false, err
	}
	response, err := pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}},
	})
	return response.GetSucceeded(), err
}

// overLimit reports whether a member's own flags turned a request down.
func overLimit(err error) bool { return is(err, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge) }

func takesNoKey(err error) bool {
	return is(err, rpctypes.ErrNoSpace, rpctypes.ErrCorrupt) || denied(err) || overLimit(err)
}
