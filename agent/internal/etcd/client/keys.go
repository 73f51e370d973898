package client

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// keyTimeout is above the 7 s after which etcd gives a request up by default. keyPatience outlasts an election.
	keyTimeout, keyPatience = 10 * time.Second, 30 * time.Second
)

// Why a key was not written.
var (
	ErrChanged  = errors.New("it has changed since it was shown")
	ErrTooLarge = errors.New("it is over etcd's max-request-bytes")
)

// Keys reads and writes users' keys. All its requests are safe to repeat, so it goes on to the next voter when one fails.
// It is safe for concurrent use.
type Keys struct {
	Voters
	failures atomic.Int64
}

// Invoke makes the voters one gRPC connection.
func (k *Keys) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	if len(k.probes) == 0 {
		return errors.New("no voter answers")
	}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		turn := k.failures.Load()
		conn, err := k.client.conn(k.probes[turn%int64(len(k.probes))].Address)
		if err == nil {
			ctx, cancel := context.WithTimeout(ctx, keyTimeout)
			defer cancel()
			err = conn.Invoke(ctx, method, request, response, options...)
		}
		// A call is cancelled when another closes their broken connection.
		if code := status.Code(err); code != codes.Unavailable && code != codes.DeadlineExceeded && code != codes.Canceled && !is(err, rpctypes.ErrTooManyRequests) {
			return struct{}{}, backoff.Permanent(err)
		}
		k.failures.CompareAndSwap(turn, turn+1)
		return struct{}{}, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(200*time.Millisecond)), backoff.WithMaxElapsedTime(keyPatience))
	return err
}

// Get is a linearizable read. It returns nil for a key that does not exist.
func (k *Keys) Get(ctx context.Context, key string) (*mvccpb.KeyValue, error) {
	response, err := pb.NewKVClient(k).Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	if len(response.GetKvs()) == 0 {
		return nil, plain(err)
	}
	return response.Kvs[0], nil
}

// Grant returns a new lease of so many seconds, which nobody renews.
func (k *Keys) Grant(ctx context.Context, ttl int64) (int64, error) {
	response, err := pb.NewLeaseClient(k).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: ttl})
	return response.GetID(), plain(err)
}

// PutUnchanged writes a key if its last change is still at a revision, which is 0 for a missing key.
// It fails with ErrChanged unless the key then has the value.
func (k *Keys) PutUnchanged(ctx context.Context, key string, revision int64, value []byte, lease int64) error {
	response, err := pb.NewKVClient(k).Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(key), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value, Lease: lease}}}},
	})
	// gRPC itself turns down what is far over the limit.
	if is(err, rpctypes.ErrRequestTooLarge) || status.Code(err) == codes.ResourceExhausted && !is(err, rpctypes.ErrNoSpace, rpctypes.ErrTooManyRequests) {
		return ErrTooLarge
	} else if err != nil || response.Succeeded {
		return plain(err)
	}
	// The change may be an earlier attempt's, whose answer was lost.
	now, err := k.Get(ctx, key)
	if err == nil && (now == nil || !bytes.Equal(now.Value, value)) {
		return ErrChanged
	}
	return err
}
