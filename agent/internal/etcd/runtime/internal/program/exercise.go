package program

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

// exercise does to a trial run what its peers and clients would do to the member.
func exercise(ctx context.Context, spec etcd.Spec) error {
	caller := spec.Proof.Client
	if caller.Cert == "" {
		caller = spec.ClientTLS
	}
	asClient, err := callWith(caller)
	if err != nil {
		return err
	}
	asPeer, err := callWith(spec.PeerTLS)
	if err != nil {
		return err
	}
	if err := askVersionOf(ctx, spec.PeerURL, asPeer); err != nil {
		return fmt.Errorf("it turns away a peer: %w%s", err, advice(spec, etcd.PeerNameFlag, etcd.PeerHostFlag, etcd.CipherSuitesFlag))
	}
	if err := askVersionOf(ctx, spec.ClientURL, asClient); err != nil {
		return fmt.Errorf("it turns away a client: %w%s", err, advice(spec, etcd.ClientHostFlag, etcd.CipherSuitesFlag))
	}
	if spec.Proof.OlderClients && spec.Program.Flags["tls-min-version"] != "TLS1.3" {
		older := asClient.Clone()
		older.MaxVersion = tls.VersionTLS12
		for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
			older.CipherSuites = append(older.CipherSuites, suite.ID)
		}
		if err := askVersionOf(ctx, spec.ClientURL, older); err != nil {
			return fmt.Errorf("it turns away a client of TLS 1.2, because none of cipher-suites fits its certificate: %w%s", err, advice(spec, etcd.CipherSuitesFlag))
		}
	}
	return write(ctx, strings.TrimPrefix(spec.ClientURL, "https://"), asClient)
}

// cures say how to get certificates that a flag admits, where the agent does not issue them unasked.
var cures = map[string]string{
	etcd.CipherSuitesFlag: "to go between RSA and ECDSA, first allow suites of both",
	etcd.PeerNameFlag:     "allow the member's name, or one that you list in pki.extraSANs; to go from one to another, first allow both",
	etcd.PeerHostFlag:     "allow the member's address, or a name that you list in pki.extraSANs",
	etcd.ClientHostFlag:   "once every client's certificate has that name, list it in pki.extraSANs",
}

// advice names those of the flags that are set.
func advice(spec etcd.Spec, flags ...string) (text string) {
	for _, flag := range flags {
		if spec.Program.Flags[flag] != "" {
			text += fmt.Sprintf(" (%s: %s)", flag, cures[flag])
		}
	}
	return text
}

// callWith checks the server's chain but not its name, since a trial run listens on loopback.
func callWith(files etcd.TLSFiles) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, err
	}
	trusted, err := os.ReadFile(files.CA)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(trusted)
	return &tls.Config{
		MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error { return pki.VerifyServer(state, "", roots, time.Now()) },
	}, nil
}

// askVersionOf makes a request, because TLS 1.3 tells a caller that it is unwelcome only after the handshake.
func askVersionOf(ctx context.Context, url string, config *tls.Config) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/version", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// write uses a lease, a put and a transaction of the shape that Kubernetes and the agent's lock use.
func write(ctx context.Context, address string, config *tls.Config) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	refused := func(what string, err error) error {
		return errors.New("it takes no " + what + ": " + status.Convert(err).Message())
	}
	lease, err := pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(proofTimeout.Seconds())})
	if err != nil {
		return refused("lease", err)
	}
	kv, put := pb.NewKVClient(conn), &pb.PutRequest{Key: []byte("/trial"), Value: make([]byte, 1<<10), Lease: lease.ID}
	if _, err := kv.Put(ctx, put); err != nil {
		return refused("write of 1 KiB", err)
	}
	_, err = kv.Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: put.Key, Target: pb.Compare_VERSION, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_Version{Version: 1}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}},
		Failure: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: put.Key}}}},
	})
	if err != nil {
		return refused("transaction", err)
	}
	return nil
}
