package client

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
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
		// ClientURLs are those that the member announced when it last started.
		ClientURLs []string `json:"clientURLs"`
	}
	versions struct {
		Cluster string `json:"etcdcluster"`
	}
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

// Acknowledged reads the last committed index that a member has told this leader it stored. It is 0 if the leader knows none.
func (c *Client) Acknowledged(ctx context.Context, leader decide.Probe, id record.ID) (uint64, error) {
	config, err := c.config()
	if err != nil {
		return 0, err
	}
	vars, err := getJSON[debugVars](ctx, c, "https://"+leader.Address+"/debug/vars", config)
	// An entry that is not committed may rightly have been dropped since.
	return min(vars.Raft.Commit, vars.Raft.Progress[strconv.FormatUint(uint64(id), 16)].Match), err
}

// LocalMembers reads the list that a member has applied.
func (c *Client) LocalMembers(ctx context.Context, peerURL string, config *tls.Config) ([]record.Member, error) {
	list, err := getJSON[appliedMembers](ctx, c, peerURL+"/members", config)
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

// ClientPort asks a member's peer port where that member serves clients.
func (c *Client) ClientPort(ctx context.Context, peerURL string, config *tls.Config) (uint16, error) {
	list, err := getJSON[appliedMembers](ctx, c, peerURL+"/members", config)
	if err != nil {
		return 0, err
	}
	host, _ := etcd.SplitURL(peerURL)
	for _, m := range list {
		for _, listed := range m.PeerURLs {
			if at, _ := etcd.SplitURL(listed); at == host && len(m.ClientURLs) > 0 {
				_, port := etcd.SplitURL(m.ClientURLs[0])
				return port, nil
			}
		}
	}
	return 0, fmt.Errorf("%s lists no member of its own that has started", peerURL)
}

// ClusterVersion reads the minor version that the cluster has agreed on. It is zero if there is none yet.
func (c *Client) ClusterVersion(ctx context.Context, peerURL string, config *tls.Config) (etcd.Version, error) {
	answer, err := getJSON[versions](ctx, c, peerURL+"/version", config)
	version, _ := etcd.ParseVersion(answer.Cluster)
	return version, err
}

func getJSON[T appliedMembers | versions | debugVars](ctx context.Context, c *Client, url string, config *tls.Config) (answer T, err error) {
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
