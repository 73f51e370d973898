package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	tombstonePrefix = KeyPrefix + "left/"
	// changeTimeout is short because raft drops a change in silence while another is pending.
	changeTimeout = 2 * time.Second
)

// Kinds of etcd's refusals.
var (
	denied = []error{rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty}
	// overLimit comes of a member's own flags.
	overLimit  = []error{rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge}
	takesNoKey = slices.Concat(denied, overLimit, []error{rpctypes.ErrNoSpace, rpctypes.ErrCorrupt})
)

// Voters are the members of one cluster that have just answered a linearizable read.
// After any error a change may or may not have happened, and only a fresh list can tell.
type Voters struct {
	client *Client
	probes []decide.Probe
}

// Voters picks a cluster's answering voters from probes, the leader first.
func (c *Client) Voters(clusterID record.ID, probes []decide.Probe) Voters {
	voters := slices.DeleteFunc(slices.Clone(probes), func(p decide.Probe) bool { return p.ClusterID != clusterID || p.Members == nil })
	if i := slices.IndexFunc(voters, func(p decide.Probe) bool { return p.MemberID == p.Leader }); i > 0 {
		voters[0], voters[i] = voters[i], voters[0]
	}
	return Voters{c, voters}
}

// Except leaves out a member that is about to go.
func (v Voters) Except(id record.ID) Voters {
	return Voters{v.client, slices.DeleteFunc(slices.Clone(v.probes), func(p decide.Probe) bool { return p.MemberID == id })}
}

// Invoke makes the voters one gRPC connection. It asks the first voter, and the next only if that one declined
// because of its own connections or limits.
func (v Voters) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	err := errors.New("no voter answers")
	for _, p := range v.probes {
		var conn *grpc.ClientConn
		if conn, err = v.client.conn(p.Address); err != nil {
			return err
		}
		if err = conn.Invoke(ctx, method, request, response, options...); !is(err, rpctypes.ErrUnhealthy) && !is(err, overLimit...) {
			break
		}
	}
	if is(err, rpctypes.ErrUnhealthy) {
		return fmt.Errorf("%w (etcd changes its members only once its voters have been connected for five seconds)", plain(err))
	}
	return plain(err)
}

// NewStream fails: a stream is one member's.
func (Voters) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

// is knows etcd's errors by their words, with or without gRPC's wrapping.
func is(err error, targets ...error) bool {
	return err != nil && slices.ContainsFunc(targets, func(target error) bool { return errors.Is(rpctypes.Error(err), target) })
}

// unless drops an error that is harmless.
func unless(err error, harmless ...error) error {
	if is(err, harmless...) {
		return nil
	}
	return err
}

// AddLearner asks for a new member at a peer URL. Its ID is read from the next list.
func (v Voters) AddLearner(ctx context.Context, peerURL string) error {
	_, err := pb.NewClusterClient(v).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{peerURL}, IsLearner: true})
	return err
}

// Promote makes a learner a voter. etcd declines until it has caught up.
func (v Voters) Promote(ctx context.Context, id record.ID) error {
	_, err := pb.NewClusterClient(v).MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(id)})
	return unless(err, rpctypes.ErrMemberNotLearner)
}

// Remove removes a member. One that is gone already is no error.
func (v Voters) Remove(ctx context.Context, id record.ID) error {
	_, err := pb.NewClusterClient(v.Except(id)).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
	return unless(err, rpctypes.ErrMemberNotFound)
}

// UpdatePeerURL tells the cluster where a member is now.
func (v Voters) UpdatePeerURL(ctx context.Context, id record.ID, peerURL string) error {
	_, err := pb.NewClusterClient(v).MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: uint64(id), PeerURLs: []string{peerURL}})
	return err
}

// HandOver moves leadership from a member, if it leads, to the voter that is furthest ahead.
func (v Voters) HandOver(ctx context.Context, from record.ID) error {
	others := v.Except(from).probes
	if len(others) == 0 || v.probes[0].MemberID != from || v.probes[0].Leader != from {
		return nil
	}
	heir := slices.MaxFunc(others, func(a, b decide.Probe) int { return cmp.Compare(a.Index, b.Index) })
	leader := Voters{v.client, v.probes[:1]}
	_, err := pb.NewMaintenanceClient(leader).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(heir.MemberID)})
	return err
}

// SetTombstone records, or clears the record, that a name left on purpose.
func (v Voters) SetTombstone(ctx context.Context, name string, left bool) (err error) {
	if stone := Tombstone(name); left {
		_, err = pb.NewKVClient(v).Put(ctx, &pb.PutRequest{Key: stone.Key, Value: stone.Value})
	} else {
		_, err = pb.NewKVClient(v).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: stone.Key})
	}
	if is(err, rpctypes.ErrNoSpace, rpctypes.ErrCorrupt) || is(err, denied...) {
		return fmt.Errorf("%w: %w", ErrNoWrites, err)
	}
	return err
}

// ErrNoWrites means that etcd takes no key from the agent, although members can still change.
var ErrNoWrites = errors.New("etcd accepts no key")

// Tombstones lists the names that left on purpose.
func (v Voters) Tombstones(ctx context.Context) ([]string, error) { return tombstones(ctx, v) }

func tombstones(ctx context.Context, conn grpc.ClientConnInterface) ([]string, error) {
	response, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{
		Key: []byte(tombstonePrefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(tombstonePrefix)), KeysOnly: true, Limit: 1000,
	})
	// Where the agent may not read it cannot have written; and repair must work under a CORRUPT alarm.
	if is(err, denied...) || is(err, rpctypes.ErrCorrupt) {
		return nil, nil
	}
	var names []string
	for _, kv := range response.GetKvs() {
		names = append(names, strings.TrimPrefix(string(kv.Key), tombstonePrefix))
	}
	return names, err
}
