// Package client sees and changes a running etcd cluster through its API.
package client

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
)

// KeyPrefix holds every key that the agent writes.
const KeyPrefix = "/etcdboot/"

// Client talks to single members, each by its host:port. Unlike etcd's own client it
// neither balances nor retries: which member answered, and which did not, is the point.
type Client struct {
	config func() (*tls.Config, error)
	dial   func(ctx context.Context, address string) (net.Conn, error)

	mu    sync.Mutex
	conns map[string]*grpc.ClientConn
}

// NewClient returns a client that takes its certificates from config at every new connection.
func NewClient(config func() (*tls.Config, error), dial func(context.Context, string) (net.Conn, error)) *Client {
	return &Client{config: config, dial: dial, conns: map[string]*grpc.ClientConn{}}
}

// Dial opens a connection that the caller closes. Long calls need their own,
// because the shared one is dropped whenever a probe fails.
func (c *Client) Dial(address string) (*grpc.ClientConn, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithContextDialer(c.dial), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
}

// conn returns the shared connection to a member.
func (c *Client) conn(address string) (*grpc.ClientConn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn := c.conns[address]; conn != nil {
		// gRPC would back off for seconds, where a member may be up in milliseconds.
		if conn.GetState() != connectivity.TransientFailure {
			return conn, nil
		}
		_ = conn.Close()
	}
	conn, err := c.Dial(address)
	if err == nil {
		c.conns[address] = conn
	}
	return conn, err
}

// drop forgets a connection that may lead to a dead machine, or to a name's old address.
func (c *Client) drop(address string, conn *grpc.ClientConn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conns[address] == conn {
		delete(c.conns, address)
	}
	_ = conn.Close()
}

// Close closes the shared connections.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for address, conn := range c.conns {
		_ = conn.Close()
		delete(c.conns, address)
	}
}
