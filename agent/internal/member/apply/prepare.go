package apply

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/host/network"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

const (
	// sourceTimeout keeps a dead DNS server from slowing the loop.
	sourceTimeout = 300 * time.Millisecond
	// raftListenTime is the longest that a peer's etcd goes without calling: it dials again as soon as a try has timed out.
	raftListenTime = 3 * time.Second
)

func (s step) mount(ctx context.Context) error {
	v, format := *s.Cluster.Volume, s.Effect == decide.FormatVolume
	s.out.MountOptions = strings.Join(v.MountOptions, ",")
	_, err := volume.Mount(ctx, s.Root, v, format, s.Log)
	if former, differ := s.view.FormerOptions(); differ && errors.Is(err, volume.ErrOptions) {
		s.out.Warning = fmt.Errorf("the volume is mounted with its former options, because: %w", err)
		s.out.MountOptions, v.MountOptions = former, []string{former}
		_, err = volume.Mount(ctx, s.Root, v, false, s.Log)
	}
	return err
}

// Renew issues the certificates that are missing, due or wrong.
func Renew(ctx context.Context, d *deps.Set, s decide.Subject) (r decide.Renewal) {
	r.Unusable = d.PKI.Usable()
	hurried := s.Starting && r.Unusable == nil
	if hurried {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, decide.StartTimeout)
		defer cancel()
		// What is missed now is added by a later check.
		s.Peers = slices.DeleteFunc(slices.Clone(s.Peers), func(host string) bool { return !decide.IsFixed(host) })
	}
	subject := pki.Subject{Member: s.Member, Hosts: s.Hosts, Addresses: slices.Concat(s.Own, sources(ctx, d, s.Peers)), InCluster: s.InCluster}
	subject.Demands, subject.DemandsKnown = s.Demands, s.DemandsKnown
	if s.Everywhere {
		subject.Spare = network.ServingAddresses()
	}
	if r.Issued, r.Err = d.PKI.Ensure(ctx, subject); r.Issued {
		d.Log.Info("issued certificates", "dir", d.Cluster.PKI.Dir)
	}
	if r.Issued || r.Err != nil || r.Unusable != nil {
		r.Unusable = d.PKI.Usable()
	}
	r.Err = d.ExplainCertificates(r.Err)
	r.LeafEnd, r.CAEnd, _ = d.PKI.Expiry()
	return r
}

// sources are the addresses from which this machine dials the hosts.
func sources(ctx context.Context, d *deps.Set, hosts []string) (sources []netip.Addr) {
	ctx, cancel := context.WithTimeout(ctx, sourceTimeout)
	defer cancel()
	for _, host := range hosts {
		addresses, _ := network.Resolve(ctx, d.Root, host)
		for _, address := range addresses {
			if source, ok := network.SourceFor(address); ok {
				sources = append(sources, source)
			}
		}
	}
	return sources
}

// hearPeers listens where members that list this one call, with or without agents.
func (s step) hearPeers(ctx context.Context) ([]decide.Caller, error) {
	secure, err := s.PKI.PeerTLS()
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", etcd.HostPort(s.view.Host.Bind(), s.Cluster.Ports.Peer), secure)
	if err != nil {
		return nil, err
	}
	heard := make(chan decide.Caller, 1)
	server := &http.Server{ReadHeaderTimeout: decide.AskTimeout, ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var caller decide.Caller
		caller.From, _, _ = net.SplitHostPort(r.RemoteAddr)
		if caller.ClusterID.UnmarshalText([]byte(r.Header.Get("X-Etcd-Cluster-ID"))) == nil {
			select {
			case heard <- caller:
			default:
			}
		}
		// To etcd this is a member that it cannot reach yet.
		w.WriteHeader(http.StatusNotFound)
	})}
	go func() { _ = server.Serve(listener) }()
	defer func() { _, _ = listener.Close(), server.Close() }()
	select {
	case caller := <-heard:
		return []decide.Caller{caller}, nil
	case <-time.After(raftListenTime):
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
