package client

import (
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Probe is what the etcd at one address said of itself.
type Probe struct {
	Address   string    `json:"address"`
	ClusterID record.ID `json:"clusterID"`
	MemberID  record.ID `json:"memberID"`
	// Leader is 0 if the member knows of none.
	Leader  record.ID    `json:"leader"`
	Learner bool         `json:"learner"`
	Version etcd.Version `json:"version"`
	// Storage is the database's minor version, and DowngradeTo that of an enabled downgrade. etcd tells them, and Quota, from 3.6 on.
	Storage     etcd.Version `json:"storage,omitzero"`
	DowngradeTo etcd.Version `json:"downgradeTo,omitzero"`
	Quota       int64        `json:"quota,omitempty"`
	// Size is the database's; SizeInUse is what a defragmentation would leave.
	Size      int64 `json:"size"`
	SizeInUse int64 `json:"sizeInUse"`
	Revision  int64 `json:"revision"`
	// Index is the committed raft index, and Applied the applied one.
	Index   uint64 `json:"index"`
	Applied uint64 `json:"applied"`
	// Errors hold the alarms.
	Errors []string `json:"errors,omitempty"`
	// Members is a linearizable list, or nil if the member could not give one.
	// With it, the member's WAL is known to reach Index.
	Members []record.Member `json:"members,omitempty"`
}

// Answers reports whether the member does all that can be asked of it: a linearizable
// read from a voter, a status from a learner.
func (p Probe) Answers() bool { return p.Members != nil || p.Learner }

// Probe asks one member how it is. An etcd that is starting answers as soon as it is ready.
func (c *Client) Probe(ctx context.Context, address string) (Probe, error) {
	conn, err := c.conn(address)
	if err != nil {
		return Probe{}, err
	}
	s, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		c.drop(address, conn)
		return Probe{}, plain(err)
	}
	p := Probe{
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
