package metrics

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	maxConnections = 64
	// requestTimeout bounds what a slow or silent caller costs.
	requestTimeout = 5 * time.Second
)

// Handler serves /metrics, /livez, and /readyz with its other name /healthz.
func Handler(state func() State) http.Handler {
	// The default registry holds the built-in etcd's metrics, which mean nothing in this process.
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(state))
	// Callers are not authenticated, so they get no reasons, which name paths and addresses.
	ready := func(w http.ResponseWriter, _ *http.Request) {
		messages, verdict := state().Messages, "ok\n"
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		if !decide.ReadinessOf(messages).Serving {
			verdict = "not ready; run 'etcdboot status'\n"
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		for _, m := range messages {
			_, _ = fmt.Fprintf(w, "%s: %s\n", m.Cluster, cmp.Or(m.Status.Phase, record.Waiting))
		}
		_, _ = io.WriteString(w, verdict)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, DisableCompression: true}))
	mux.HandleFunc("GET /readyz", ready)
	mux.HandleFunc("GET /healthz", ready)
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) {
		if decide.ReadinessOf(state().Messages).Stuck {
			http.Error(w, "stuck; run 'etcdboot status'", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	return mux
}

// Server serves a handler at an address that may change. It is for one goroutine.
type Server struct {
	Handler http.Handler

	address  string
	listener net.Listener
	server   *http.Server
}

// Listen moves the server to host:port, or nowhere if that is empty. It is free if nothing changes.
func (s *Server) Listen(ctx context.Context, address string) error {
	if address == s.address {
		return nil
	}
	// The new address may overlap the old one.
	if s.Close(); address == "" {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler: s.Handler, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 8 << 10, ErrorLog: log.New(io.Discard, "", 0),
	}
	s.address, s.listener, s.server = address, listener, server
	go func() { _ = server.Serve(netutil.LimitListener(listener, maxConnections)) }()
	return nil
}

// Close frees the port.
func (s *Server) Close() {
	if s.server != nil {
		_ = s.server.Close()
		// The server knows nothing of a listener until Serve has begun.
		_ = s.listener.Close()
	}
	s.address, s.listener, s.server = "", nil, nil
}
