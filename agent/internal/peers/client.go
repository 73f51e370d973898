package peers

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

// Client asks the agents of one cluster. It uses no proxy and follows no redirect.
type Client struct {
	// Caller, if it is set before the first call, says who makes each.
	Caller func() Caller

	cluster   string
	transport *http.Transport
}

// NewClient returns a client that takes its certificates from config at every new connection.
func NewClient(cluster string, config func() (*tls.Config, error), dial pki.Dialer) *Client {
	return &Client{cluster: cluster, transport: &http.Transport{
		IdleConnTimeout: 30 * time.Second, MaxResponseHeaderBytes: 8 << 10, DisableCompression: true,
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			// The transport lets a dial outlive the request that began it.
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			conn, err := dial(ctx, address)
			if err != nil {
				return nil, err
			}
			secured, err := handshake(ctx, conn, cluster, address, config)
			if err != nil {
				_ = conn.Close()
			}
			return secured, err
		},
	}}
}

func handshake(ctx context.Context, conn net.Conn, cluster, address string, load func() (*tls.Config, error)) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	config, err := load()
	if err != nil {
		return nil, err
	}
	// The server name picks the cluster, so the certificate is checked here, against the host.
	config.ServerName, config.InsecureSkipVerify = serverName(cluster), true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return pki.VerifyServer(state, host, config.RootCAs, time.Now())
	}
	secured := tls.Client(conn, config)
	return secured, secured.HandshakeContext(ctx)
}

// ServerName is the TLS server name that picks this cluster at an agent's port.
func (c *Client) ServerName() string { return serverName(c.cluster) }

// Fetch returns the message of the agent at host:port. Any error means unknown.
func (c *Client) Fetch(ctx context.Context, address string) (decide.Message, error) {
	response, err := c.call(ctx, http.MethodGet, address, "/v1/facts")
	if err != nil {
		return decide.Message{}, err
	}
	defer finish(response)
	return Decode(response.Body, c.cluster)
}

// Wake asks an agent to look again. If it does not hear, it looks a moment later anyway.
func (c *Client) Wake(ctx context.Context, address string) {
	if response, err := c.call(ctx, http.MethodPost, address, "/v1/wake"); err == nil {
		finish(response)
	}
}

// Preload returns once an agent has read its member's database into the page cache.
func (c *Client) Preload(ctx context.Context, address string) error {
	response, err := c.call(ctx, http.MethodPost, address, "/v1/preload")
	if err == nil {
		finish(response)
	}
	return err
}

// Close drops idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func (c *Client) call(ctx context.Context, method, address, path string) (*http.Response, error) {
	response, err := c.send(ctx, method, address, path)
	if err == nil && response.StatusCode != http.StatusOK {
		finish(response)
		return nil, fmt.Errorf("it answers HTTP %d", response.StatusCode)
	}
	return response, err
}

func (c *Client) send(ctx context.Context, method, address, path string) (*http.Response, error) {
	target := url.URL{Scheme: "https", Host: address, Path: path}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return nil, err
	}
	if c.Caller != nil {
		c.Caller().Introduce(request)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, briefly(err)
	}
	return response, nil
}

// finish reads the little that may remain, so that the connection can be used again.
func finish(response *http.Response) {
	_, _ = io.CopyN(io.Discard, response.Body, 512)
	_ = response.Body.Close()
}

// briefly drops port numbers and the like, so that one fault reads the same on every try.
func briefly(err error) error {
	const internalError = 80 // TLS's alert from a server that found no configuration
	const badCertificate = 42
	var op *net.OpError
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return errors.New("no answer in time")
	case errors.As(err, &op) && op.Op == "remote error" && op.Err.Error() == tls.AlertError(internalError).Error():
		return errors.New("its agent runs, and has no certificate for this cluster, or no cluster of this name; run 'etcdboot plan' there")
	case errors.As(err, &op) && op.Op == "remote error" && op.Err.Error() == tls.AlertError(badCertificate).Error():
		return errors.New("its agent turns down this node's peer certificate, which must cover " + etcd.PeerMark + " where one CA signs clients and peers")
	case errors.As(err, &x509.UnknownAuthorityError{}):
		return errors.New("its certificate is signed by an unknown authority; every member needs the same CA")
	case errors.As(err, &op) && errors.Unwrap(op.Err) != nil:
		return errors.Unwrap(op.Err)
	}
	return err
}
