package client

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/version"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// debugVars is what the client port shows of raft. Only a leader has progress.
type debugVars struct {
	Raft struct {
		Commit   uint64 `json:"commit"`
		Progress map[string]struct {
			Match uint64 `json:"match"`
		} `json:"progress"`
	} `json:"raft.status"`
}

// Acknowledged reads the last committed index that a member has told the leader at a host:port that it stored. It is 0 if the leader knows none.
func (c *Client) Acknowledged(ctx context.Context, leader string, id record.ID) (uint64, error) {
	config, err := c.config()
	if err != nil {
		return 0, err
	}
	vars, err := getJSON[debugVars](ctx, c, "https://"+leader+"/debug/vars", config)
	// An entry that is not committed may rightly have been dropped since.
	return min(vars.Raft.Commit, vars.Raft.Progress[id.String()].Match), err
}

// LocalMembers reads the list that a member has applied. The peer port answers without quorum.
func (c *Client) LocalMembers(ctx context.Context, peerURL string, config *tls.Config) ([]record.Member, error) {
	list, err := getJSON[[]*pb.Member](ctx, c, peerURL+"/members", config)
	if err != nil {
		return nil, err
	}
	return membersOf(list), nil
}

// ClientPort asks a member's peer port where that member served clients when it last started.
func (c *Client) ClientPort(ctx context.Context, peerURL string, config *tls.Config) (uint16, error) {
	list, err := getJSON[[]*pb.Member](ctx, c, peerURL+"/members", config)
	if err != nil {
		return 0, err
	}
	atHost := func(listed string) bool { return etcd.HostOf(listed) == etcd.HostOf(peerURL) }
	for _, m := range list {
		if slices.ContainsFunc(m.GetPeerURLs(), atHost) && len(m.ClientURLs) > 0 {
			_, port := etcd.SplitURL(m.ClientURLs[0])
			return port, nil
		}
	}
	return 0, fmt.Errorf("%s lists no member of its own that has started", peerURL)
}

// ClusterVersion reads the minor version that the cluster has agreed on. It is zero if there is none yet.
func (c *Client) ClusterVersion(ctx context.Context, peerURL string, config *tls.Config) (etcd.Version, error) {
	answer, err := getJSON[version.Versions](ctx, c, peerURL+"/version", config)
	agreed, _ := etcd.ParseVersion(answer.Cluster)
	return agreed, err
}

// roundTrip makes one request, on a connection of its own.
func (c *Client) roundTrip(request *http.Request, config *tls.Config) (*http.Response, error) {
	transport := &http.Transport{
		TLSClientConfig: config, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return c.dial(ctx, address) },
	}
	return transport.RoundTrip(request)
}

func getJSON[T []*pb.Member | version.Versions | debugVars](ctx context.Context, c *Client, url string, config *tls.Config) (answer T, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return answer, err
	}
	response, err := c.roundTrip(request, config)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read %s: %w", url, err)
	}
	return answer, nil
}
