package client

import (
	"context"
	"encoding/json"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// guardKey is held from the last look at the voters until one of them is out of service.
	guardKey = KeyPrefix + "removal"
	// guardLease outlasts that, and frees the key after a kill.
	guardLease = 15
)

type lockValue struct {
	Format int       `json:"format"`
	Member record.ID `json:"member"`
	// Maintenance is set if that is what the lock is held for.
	Maintenance decide.PauseReason `json:"maintenance,omitempty"`
}

// Unlock releases the lock if the member has it. etcd allows that under a NOSPACE alarm too.
func (v Voters) Unlock(ctx context.Context, id record.ID) error {
	for _, key := range []string{guardKey, decide.LockKey} {
		holder, _, err := v.readLock(ctx, key)
		if err == nil && holder.Member == id {
			_, err = pb.NewKVClient(v).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(key)})
		}
		if err != nil {
			return unless(err, denied...)
		}
	}
	return nil
}

// readLock takes a value that it cannot read for nobody's.
func (v Voters) readLock(ctx context.Context, key string) (holder decide.Pause, revision int64, err error) {
	response, err := pb.NewKVClient(v).Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	if len(response.GetKvs()) == 0 {
		return holder, 0, err
	}
	var value lockValue
	_ = json.Unmarshal(response.Kvs[0].Value, &value)
	return decide.Pause{Reason: value.Maintenance, Member: value.Member}, response.Kvs[0].ModRevision, nil
}

// putLock writes a lock unless it has changed since it was read at a revision.
func (v Voters) putLock(ctx context.Context, key string, revision int64, p decide.Pause, lease int64) (taken bool, err error) {
	held := lockValue{Format: record.Format, Member: p.Member}
	if p.Reason.IsMaintenance() {
		held.Maintenance = p.Reason
	}
	value, err := json.Marshal(held)
	if err != nil {
		return false, err
	}
	response, err := pb.NewKVClient(v).Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}},
	})
	return response.GetSucceeded(), err
}
