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

func linearizableMembers(ctx context.Context, conn *grpc.ClientConn, version etcd.Version) []record.Member {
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
	var members []record.Member
	for _, m := range list.Members {
		members = append(members, member(m.ID, m.Name, m.PeerURLs, m.IsLearner))
	}
	record.SortMembers(members)
	return members
}

func member(id uint64, name string, peerURLs []string, learner bool) record.Member {
	m := record.Member{ID: record.ID(id), Name: name, Learner: learner}
	if len(peerURLs) > 0 {
		m.PeerURL = peerURLs[0]
	}
	return m
}

// plain strips gRPC's wrapping from etcd's own words.
func plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return errors.New(s.Message())
	}
	return err
}
