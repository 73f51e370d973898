package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// addReplyLoser passes a node's gRPC calls to etcd, and loses the reply to every MemberAdd that succeeds.
type addReplyLoser struct {
	mutex sync.Mutex
	added []uint64
}

func loseAddReplies(t *testing.T, c *lab.Cluster, client *lab.Node, servers []*lab.Node) *addReplyLoser {
	t.Helper()
	loser := &addReplyLoser{}
	quiet := log.New(io.Discard, "", 0)
	for _, n := range servers {
		upstream := &http.Transport{DialContext: c.Dial, TLSClientConfig: c.TLS.Clone(), ForceAttemptHTTP2: true}
		target := fmt.Sprintf("%s:%d", n.Address, c.ClientPort)
		server := &http.Server{
			ErrorLog:  quiet,
			TLSConfig: &tls.Config{Certificates: []tls.Certificate{c.ServerCertificate(n.Address)}},
			Handler: &httputil.ReverseProxy{
				Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "https", target },
				Transport: upstream, ModifyResponse: loser.inspect, ErrorLog: quiet,
			},
		}
		listener := n.Listen(n.Address + ":0")
		go func() { _ = server.ServeTLS(listener, "", "") }()
		t.Cleanup(func() {
			_ = server.Close()
			upstream.CloseIdleConnections()
		})
		n.Divert(client, c.ClientPort, listener.Addr().(*net.TCPAddr).Port)
	}
	return loser
}

func (l *addReplyLoser) inspect(response *http.Response) error {
	if !strings.HasSuffix(response.Request.URL.Path, "/MemberAdd") || response.Header.Get("Grpc-Status") != "" {
		return nil
	}
	const frameHeader = 5
	var reply pb.MemberAddResponse
	if body, _ := io.ReadAll(response.Body); len(body) > frameHeader && proto.Unmarshal(body[frameHeader:], &reply) == nil {
		l.mutex.Lock()
		l.added = append(l.added, reply.Member.ID)
		l.mutex.Unlock()
	}
	<-response.Request.Context().Done()
	return errors.New("the reply was lost")
}

func (l *addReplyLoser) addedIDs() []uint64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.Clone(l.added)
}
