package peers

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/etcdboot/etcdboot/agent/internal/backup/store"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

const (
	maxConnections = 256
	// requestTimeout bounds what a slow or silent caller costs.
	requestTimeout = 5 * time.Second
)

// Source is one cluster's side of the server.
type Source struct {
	TLS     func() (*tls.Config, error)
	Message func() decide.Message
	Wake    func()
	Preload func(context.Context) error
	// Backups returns nil unless the cluster's snapshots lie in a directory. Only members may read it.
	Backups func() store.Store
}

// Server answers for all of a node's clusters, which may share a port.
type Server struct {
	// Calls tell a blank member of a cluster that it is not configured to ask.
	Calls CallLog

	mu        sync.Mutex
	offers    map[string]offer
	listeners map[string]*http.Server
}

type offer struct {
	Source
	cluster, address string
}

// NewServer returns a server that listens nowhere yet.
func NewServer() *Server {
	return &Server{offers: map[string]offer{}, listeners: map[string]*http.Server{}}
}

// Offer serves a cluster at host:port, in place of wherever it was served before.
func (s *Server) Offer(cluster, address string, source Source) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offers[strings.ToLower(serverName(cluster))] = offer{source, cluster, address}
	s.closeUnused()
	if s.listeners[address] != nil {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/facts", s.handle(func(w http.ResponseWriter, _ *http.Request, o offer) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(o.Message())
	}))
	mux.HandleFunc("POST /v1/wake", s.handle(func(_ http.ResponseWriter, _ *http.Request, o offer) { o.Wake() }))
	mux.HandleFunc("POST /v1/preload", s.handle(servePreload))
	mux.HandleFunc("GET "+listPath+"{key...}", s.handle(serveList))
	mux.HandleFunc("GET "+objectPath+"{key...}", s.handle(serveObject))
	server := &http.Server{
		Handler: mux, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: time.Minute,
		MaxHeaderBytes: 8 << 10, ErrorLog: log.New(io.Discard, "", 0),
	}
	s.listeners[address] = server
	secured := tls.NewListener(netutil.LimitListener(listener, maxConnections), &tls.Config{GetConfigForClient: s.tlsFor})
	go func() { _ = server.Serve(secured) }()
	return nil
}

// servePreload takes as long as its caller waits.
func servePreload(w http.ResponseWriter, r *http.Request, o offer) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
	if err := o.Preload(r.Context()); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

// Withdraw stops serving a cluster.
func (s *Server) Withdraw(cluster string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.offers, strings.ToLower(serverName(cluster)))
	s.closeUnused()
}

func (s *Server) closeUnused() {
	used := map[string]bool{}
	for _, o := range s.offers {
		used[o.address] = true
	}
	for address, server := range s.listeners {
		if !used[address] {
			_ = server.Close()
			delete(s.listeners, address)
		}
	}
}

func (s *Server) offerFor(name string) (offer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o, ok := s.offers[strings.ToLower(name)]; ok {
		return o, nil
	}
	return offer{}, fmt.Errorf("no cluster is served as %q", name)
}

func (s *Server) tlsFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	o, err := s.offerFor(hello.ServerName)
	if err != nil {
		return nil, err
	}
	config, err := o.TLS()
	if err != nil {
		return nil, err
	}
	if config.ClientAuth != tls.RequireAndVerifyClientCert {
		return nil, errors.New("refusing to serve without client authentication")
	}
	// A resumed session could have been verified against another cluster's CA.
	config.SessionTicketsDisabled = true
	return config, nil
}

func (s *Server) handle(serve func(http.ResponseWriter, *http.Request, offer)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		o, err := s.offerFor(r.TLS.ServerName)
		if err != nil {
			http.Error(w, err.Error(), http.StatusNotFound)
			return
		}
		// The connection may be older than a decision on whom the port admits.
		if config, err := o.TLS(); err == nil && config.VerifyConnection != nil && config.VerifyConnection(*r.TLS) != nil {
			w.Header().Set("Connection", "close")
			http.Error(w, "only a member's certificate opens this port", http.StatusForbidden)
			return
		}
		s.Calls.Note(r)
		serve(w, r, o)
	}
}
