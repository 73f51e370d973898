package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// What etcd's peer port answers, which it does without quorum.
type (
	appliedMembers []struct {
		ID        uint64   `json:"id"`
		Name      string   `json:"name"`
		PeerURLs  []string `json:"peerURLs"`
		IsLearner bool     `json:"isLearner"`
	}
	versions struct {
		Cluster string `json:"etcdcluster"`
	}
)

// LocalMembers reads the list that a member has applied.
func (c *Client) LocalMembers(ctx context.Context, peerURL string, config *tls.Config) ([]record.Member, error) {
	list, err := askPeerPort[appliedMembers](ctx, c, peerURL+"/members", config)
	if err != nil {
		return nil, err
	}
	var members []record.Member
	for _, m := range list {
		members = append(members, member(m.ID, m.Name, m.PeerURLs, m.IsLearner))
	}
	record.SortMembers(members)
	return members, nil
}

// ClusterVersion reads the minor version that the cluster has agreed on. It is zero if there is none yet.
func (c *Client) ClusterVersion(ctx context.Context, peerURL string, config *tls.Config) (etcd.Version, error) {
	answer, err := askPeerPort[versions](ctx, c, peerURL+"/version", config)
	version, _ := etcd.ParseVersion(answer.Cluster)
	return version, err
}

func askPeerPort[T appliedMembers | versions](ctx context.Context, c *Client, url string, config *tls.Config) (answer T, err error) {
	transport := &http.Transport{
		TLSClientConfig: config, DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return c.dial(ctx, address) },
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return answer, err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer); err != nil {
		return answer, fmt.Errorf("read %s: %w", url, err)
	}
	return answer, nil
}
