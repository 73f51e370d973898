package lab

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// requestTimeout bounds one try; callers retry.
const requestTimeout = 2 * time.Second

// Client returns an etcd client of these nodes, or of all members. The cluster closes it.
func (c *Cluster) Client(nodes ...*Node) *clientv3.Client {
	c.t.Helper()
	return c.ClientAt(c.ClientPort, nodes...)
}

// ClientAt is Client for a second cluster on the same nodes.
func (c *Cluster) ClientAt(port int, nodes ...*Node) *clientv3.Client {
	c.t.Helper()
	var endpoints []string
	for _, n := range c.orMembers(nodes) {
		endpoints = append(endpoints, n.endpoint(port))
	}
	key := strings.Join(endpoints, ",")
	if c.clients[key] == nil {
		c.clients[key] = c.connect(endpoints)
	}
	return c.clients[key]
}

// NewClient returns a client of one node that has no connection yet, and so must pass a handshake. The caller closes it.
func (c *Cluster) NewClient(port int, n *Node) *clientv3.Client {
	c.t.Helper()
	return c.connect([]string{n.endpoint(port)})
}

func (n *Node) endpoint(port int) string {
	return "https://" + net.JoinHostPort(n.Address, strconv.Itoa(port))
}

func (c *Cluster) connect(endpoints []string) *clientv3.Client {
	c.t.Helper()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: endpoints, TLS: c.TLS, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 5 * time.Second,
		DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return c.Dial(ctx, "tcp", address)
			}),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 300 * time.Millisecond},
				MinConnectTimeout: 3 * time.Second,
			}),
		},
	})
	c.must(err)
	return client
}

func (c *Cluster) orMembers(nodes []*Node) []*Node {
	if len(nodes) == 0 {
		return c.members
	}
	return nodes
}

// Try retries an etcd request, each time with a short deadline, until it succeeds.
func (c *Cluster) Try(what string, request func(context.Context) error) {
	c.t.Helper()
	c.Eventually(what, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		return request(ctx)
	})
}

// Membership is a cluster's ID, and its members' IDs by name.
type Membership struct {
	ClusterID uint64
	IDs       map[string]uint64
}

// WaitHealthy waits until these nodes, or all members, are exactly the voters
// of one cluster, each at its own peer URL and answering a linearizable read.
func (c *Cluster) WaitHealthy(nodes ...*Node) Membership {
	c.t.Helper()
	var membership Membership
	c.Eventually("the cluster is healthy", func() (err error) {
		membership, err = c.Healthy(nodes...)
		return err
	})
	return membership
}

// Healthy is one try of WaitHealthy.
func (c *Cluster) Healthy(nodes ...*Node) (Membership, error) {
	nodes = c.orMembers(nodes)
	found := Membership{IDs: map[string]uint64{}}
	for _, n := range nodes {
		header, members, err := c.view(n)
		if err != nil {
			return found, fmt.Errorf("%s: %w", n.Name, err)
		}
		if found.ClusterID != 0 && found.ClusterID != header.ClusterId {
			return found, fmt.Errorf("%s is in cluster %x, others in %x", n.Name, header.ClusterId, found.ClusterID)
		}
		name, peerURL := c.listing(n)
		isSelf := func(m *pb.Member) bool {
			return m.ID == header.MemberId && m.Name == name && !m.IsLearner && slices.Equal(m.PeerURLs, []string{peerURL})
		}
		if len(members) != len(nodes) || !slices.ContainsFunc(members, isSelf) {
			return found, fmt.Errorf("%s (ID %d) lists %v", n.Name, header.MemberId, members)
		}
		found.ClusterID, found.IDs[n.Name] = header.ClusterId, header.MemberId
	}
	return found, nil
}

func (c *Cluster) view(n *Node) (*pb.ResponseHeader, []*pb.Member, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	client := c.Client(n)
	read, err := client.Get(ctx, "health")
	if err != nil {
		return nil, nil, err
	}
	list, err := client.MemberList(ctx)
	if err != nil {
		return nil, nil, err
	}
	return read.Header, list.Members, nil
}

// Members returns the member list as these nodes, or any member, see it.
func (c *Cluster) Members(nodes ...*Node) []*pb.Member {
	c.t.Helper()
	var members []*pb.Member
	c.Try("the members are listed", func(ctx context.Context) error {
		list, err := c.Client(nodes...).MemberList(ctx)
		if err == nil {
			members = list.Members
		}
		return err
	})
	return members
}

// Status returns what the node's etcd says of itself.
func (n *Node) Status() *clientv3.StatusResponse {
	n.cluster.t.Helper()
	return n.cluster.status(n)
}

// Revision is at least that of every acknowledged write. The one in a member's status is only what it has applied.
func (n *Node) Revision() (revision int64) {
	c := n.cluster
	c.t.Helper()
	c.Try(n.Name+" serves a linearizable read", func(ctx context.Context) error {
		response, err := c.Client(n).Get(ctx, "any", clientv3.WithCountOnly())
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

func (c *Cluster) status(n *Node) *clientv3.StatusResponse {
	c.t.Helper()
	var status *clientv3.StatusResponse
	client := c.Client(n)
	c.Try(n.Name+" reports its status", func(ctx context.Context) error {
		response, err := pb.NewMaintenanceClient(client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
		status = (*clientv3.StatusResponse)(response)
		return err
	})
	return status
}

// Leader returns the member that leads. Every member's etcd must be running.
func (c *Cluster) Leader() *Node {
	c.t.Helper()
	var leader *Node
	c.Eventually("a member leads", func() error {
		for _, n := range c.members {
			if status := c.status(n); status.Leader == status.Header.MemberId {
				leader = n
				return nil
			}
		}
		return fmt.Errorf("none of %d does", len(c.members))
	})
	return leader
}
