package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Campaign ends a member's election time-out now. etcd's API has no call for that, so the member is sent, in its
// own name, the raft message that hands over leadership. Raft drops a message of a past term,
// so it does nothing to a member that has seen an election since that term.
func (c *Client) Campaign(ctx context.Context, peerURL string, config *tls.Config, member record.Launch, term uint64, version etcd.Version) error {
	id := uint64(member.MemberID)
	message, err := proto.Marshal(&raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &id, To: &id, Term: &term})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, peerURL+"/raft", bytes.NewReader(message))
	if err != nil {
		return err
	}
	request.Header.Set("X-Etcd-Cluster-ID", member.ClusterID.String())
	request.Header.Set("X-Server-Version", version.String())
	response, err := c.roundTrip(request, config)
	if err != nil {
		return err
	}
	if _ = response.Body.Close(); response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("%s answers HTTP %d", request.URL, response.StatusCode)
	}
	return nil
}

// Heartbeat has the leader call every member now, as it must to answer a linearizable read.
func (v Voters) Heartbeat(ctx context.Context) error {
	_, err := pb.NewClusterClient(v).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	return err
}
