package client

import (
	"context"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// AdoptionKey names the member that adopt is stopping. An adopt of release 98545ec heeds no other lock.
const AdoptionKey = KeyPrefix + "adopt"

// MarkAdoption takes AdoptionKey, for a time, unless it names another member.
func (v Voters) MarkAdoption(ctx context.Context, name string, limit time.Duration) error {
	granted, err := pb.NewLeaseClient(v).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(limit.Seconds())})
	if err != nil {
		return unless(err, takesNoKey...)
	}
	put := clientv3.OpPut(AdoptionKey, name, clientv3.WithLease(clientv3.LeaseID(granted.ID)))
	result, err := v.transaction(ctx).If(clientv3.Compare(clientv3.CreateRevision(AdoptionKey), "=", 0)).Then(put).
		Else(clientv3.OpGet(AdoptionKey), clientv3.OpTxn([]clientv3.Cmp{adopting(name)}, []clientv3.Op{put}, nil)).Commit()
	if err == nil && !result.Succeeded && !result.Responses[1].GetResponseTxn().Succeeded {
		return fmt.Errorf("member %q is being stopped; run this again when it is back", result.Responses[0].GetResponseRange().Kvs[0].Value)
	}
	return unless(err, takesNoKey...)
}

// UnmarkAdoption deletes AdoptionKey if it names this member.
func (v Voters) UnmarkAdoption(ctx context.Context, name string) error {
	_, err := v.transaction(ctx).If(adopting(name)).Then(clientv3.OpDelete(AdoptionKey)).Commit()
	return unless(err, takesNoKey...)
}

func adopting(name string) clientv3.Cmp {
	return clientv3.Compare(clientv3.Value(AdoptionKey), "=", name)
}

func (v Voters) transaction(ctx context.Context) clientv3.Txn {
	return clientv3.NewKVFromKVClient(pb.NewKVClient(v), nil).Txn(ctx)
}
