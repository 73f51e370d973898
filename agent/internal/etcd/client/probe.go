package client

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Probe asks one member how it is. An etcd that is starting answers as soon as it is ready.
func (c *Client) Probe(ctx context.Context, address string) (decide.Probe, error) {
	conn, err := c.conn(address)
	if err != nil {
		return decide.Probe{}, err
	}
	s, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		c.drop(address, conn)
		return decide.Probe{}, plain(err)
	}
	p := decide.Probe{
		Address: address, ClusterID: record.ID(s.GetHeader().GetClusterId()), MemberID: record.ID(s.GetHeader().GetMemberId()),
		Leader: record.ID(s.Leader), Learner: s.IsLearner, Size: s.DbSize, SizeInUse: s.DbSizeInUse,
		Revision: s.GetHeader().GetRevision(), Index: s.RaftIndex, Applied: s.RaftAppliedIndex, Errors: s.Errors,
	}
	p.Version, _ = etcd.ParseVersion(s.Version)
	p.Storage, _ = etcd.ParseVersion(s.StorageVersion)
	p.Quota = s.DbSizeQuota
	if s.GetDowngradeInfo().GetEnabled() {
		p.DowngradeTo, _ = etcd.ParseVersion(s.DowngradeInfo.TargetVersion)
	}
	if p.Leader != 0 && !p.Learner {
		p.Members = linearizableMembers(ctx, conn, p.Version)
	}
	return p, nil
}

func linearizableMembers(ctx context.Context, conn grpc.ClientConnInterface, version etcd.Version) []record.Member {
	// Before 3.5 the list is local; after a linearizable read it is as good.
	if version.Compare(etcd.Version{Major: 3, Minor: 5}) < 0 {
		if _, err := tombstones(ctx, conn); err != nil {
			return nil
		}
	}
	list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	if err != nil {
		return nil
	}
	return membersOf(list.Members)
}

func membersOf(list []*pb.Member) (members []record.Member) {
	for _, listed := range list {
		m := record.Member{ID: record.ID(listed.GetID()), Name: listed.GetName(), Learner: listed.GetIsLearner()}
		if urls := listed.GetPeerURLs(); len(urls) > 0 {
			m.PeerURL = urls[0]
		}
		members = append(members, m)
	}
	record.SortMembers(members)
	return members
}

// plain strips gRPC's wrapping from etcd's own words.
func plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return errors.New(s.Message())
	}
	return err
}
