package client

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// AuthEnabled reports whether etcd's own authentication is on. etcd 3.4 tells only by how it turns down an empty login.
func (v Voters) AuthEnabled(ctx context.Context) (bool, error) {
	_, err := pb.NewAuthClient(v).Authenticate(ctx, &pb.AuthenticateRequest{})
	return is(err, rpctypes.ErrAuthFailed), unless(err, rpctypes.ErrAuthFailed, rpctypes.ErrAuthNotEnabled)
}

// EnableDowngrade has etcd validate a downgrade, and lower its cluster and storage versions.
func (v Voters) EnableDowngrade(ctx context.Context, to etcd.Version) error {
	_, err := pb.NewMaintenanceClient(v).Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: to.Series()})
	return unless(err, rpctypes.ErrDowngradeInProcess)
}

// CancelDowngrade ends a downgrade, if there is one.
func (v Voters) CancelDowngrade(ctx context.Context) error {
	_, err := pb.NewMaintenanceClient(v).Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_CANCEL})
	return unless(err, rpctypes.ErrNoInflightDowngrade)
}

// Alarms lists the cluster's alarms.
func (v Voters) Alarms(ctx context.Context) (alarms []decide.Alarm, err error) {
	response, err := pb.NewMaintenanceClient(v).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	for _, a := range response.GetAlarms() {
		alarms = append(alarms, decide.Alarm{Member: record.ID(a.MemberID), Kind: decide.AlarmKind(a.Alarm.String())})
	}
	return alarms, err
}

// Disarm clears one alarm.
func (v Voters) Disarm(ctx context.Context, a decide.Alarm) error {
	_, err := pb.NewMaintenanceClient(v).Alarm(ctx, &pb.AlarmRequest{
		Action: pb.AlarmRequest_DEACTIVATE, MemberID: uint64(a.Member), Alarm: pb.AlarmType(pb.AlarmType_value[string(a.Kind)]),
	})
	return err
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
