package client

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// AuthEnabled reports whether etcd's own authentication is on. etcd 3.4 tells only by how it turns down an empty login.
func (v Voters) AuthEnabled(ctx context.Context) (enabled bool, err error) {
	err = v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewAuthClient(conn).Authenticate(ctx, &pb.AuthenticateRequest{})
		if enabled = is(err, rpctypes.ErrAuthFailed); enabled || is(err, rpctypes.ErrAuthNotEnabled) {
			return nil
		}
		return err
	})
	return enabled, err
}

// EnableDowngrade has etcd validate a downgrade, and lower its cluster and storage versions.
func (v Voters) EnableDowngrade(ctx context.Context, to etcd.Version) error {
	return v.downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: to.Series()}, rpctypes.ErrDowngradeInProcess)
}

// CancelDowngrade ends a downgrade, if there is one.
func (v Voters) CancelDowngrade(ctx context.Context) error {
	return v.downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_CANCEL}, rpctypes.ErrNoInflightDowngrade)
}

func (v Voters) downgrade(ctx context.Context, request *pb.DowngradeRequest, alreadySo error) error {
	return v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		if _, err := pb.NewMaintenanceClient(conn).Downgrade(ctx, request); !is(err, alreadySo) {
			return err
		}
		return nil
	})
}

// Alarms lists the cluster's alarms.
func (v Voters) Alarms(ctx context.Context) (alarms []decide.Alarm, err error) {
	err = v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		response, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
		for _, a := range response.GetAlarms() {
			alarms = append(alarms, decide.Alarm{Member: record.ID(a.MemberID), Kind: decide.AlarmKind(a.Alarm.String())})
		}
		return err
	})
	return alarms, err
}

// Disarm clears one alarm.
func (v Voters) Disarm(ctx context.Context, a decide.Alarm) error {
	return v.call(ctx, func(ctx context.Context, conn *grpc.ClientConn) error {
		_, err := pb.NewMaintenanceClient(conn).Alarm(ctx, &pb.AlarmRequest{
			Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(a.Member), Alarm: pb.AlarmType(pb.AlarmType_value[string(a.Kind)]),
		})
		return err
	})
}

// Defragment rewrites one member's database. The member answers nobody meanwhile.
func (c *Client) Defragment(ctx context.Context, address string) error {
	conn, err := c.Dial(address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = pb.NewMaintenanceClient(conn).Defragment(ctx, &pb.DefragmentRequest{})
	return plain(err)
}

// Recount has a member bring its size in use up to date. etcd counts the pages that a compaction has freed
// only two commits later, and commits nothing under a NOSPACE alarm, except to begin a snapshot.
func (c *Client) Recount(ctx context.Context, address string) error {
	conn, err := c.conn(address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	stream, err := pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{})
	if err == nil {
		_, err = stream.Recv()
	}
	return plain(err)
}
