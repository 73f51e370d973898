// Package fleetlock lets this machine's updater take the maintenance lock through FleetLock,
// the protocol of coreos/zincati's docs/development/fleetlock/protocol.md.
package fleetlock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"time"
)

const (
	// patience is how long a request waits. Zincati allows 30 minutes, and asks again only 5 minutes after a refusal.
	// So this outlasts two other nodes' reboots, and still gets the reason for a long wait into Zincati's log.
	patience = 10 * time.Minute
	maxBody  = 4 << 10
)

// Lock is the node's maintenance lock.
type Lock interface {
	// Begin blocks until the node may go down. When ctx ends it withdraws, and says what it waited for.
	Begin(ctx context.Context) error
	// Steady gives the lock back if an updater holds it, or says why not yet.
	// Zincati calls it at every start, so it must leave an operator's lock alone.
	Steady(ctx context.Context) error
}

// Handler serves /v1/pre-reboot and /v1/steady-state to programs on this machine. The lock is the machine's, whichever of them asks.
func Handler(lock Lock, log *slog.Logger) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/pre-reboot", endpoint("failed_lock", lock.Begin, log))
	mux.Handle("POST /v1/steady-state", endpoint("failed_unlock", lock.Steady, log))
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusNotFound, "unknown_request", errors.New("expected POST /v1/pre-reboot or /v1/steady-state; give the client a base URL with no path"))
	})
	return mux
}

func endpoint(failure string, act func(context.Context) error, log *slog.Logger) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !fromThisMachine(r) {
			refuse(w, http.StatusForbidden, "not_local", errors.New("only this machine's updater may ask, at a loopback address and not through a proxy or a browser"))
			return
		}
		id, err := clientID(r)
		if err != nil {
			refuse(w, http.StatusBadRequest, "invalid_request", err)
			return
		}
		// The server's own limit is for answers that come at once.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Time{})
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		log.Info("an updater asks", "request", r.URL.Path, "client", id)
		if err := act(ctx); err != nil {
			log.Info("told the updater to ask again", "request", r.URL.Path, "reason", err)
			refuse(w, http.StatusServiceUnavailable, failure, err)
		}
	}
}

// fromThisMachine also turns away what only passes through this machine: a proxy's request,
// and that of a web page, even one whose own name has been made to lead to loopback.
func fromThisMachine(r *http.Request) bool {
	for _, header := range []string{"Origin", "Forwarded", "X-Forwarded-For", "Via"} {
		if len(r.Header.Values(header)) > 0 {
			return false
		}
	}
	caller, _ := netip.ParseAddrPort(r.RemoteAddr)
	name := (&url.URL{Host: r.Host}).Hostname()
	host, _ := netip.ParseAddr(name)
	return caller.Addr().IsLoopback() && (host.IsLoopback() || name == "localhost")
}

var groupName = regexp.MustCompile(`^[a-zA-Z0-9.-]+$`)

// clientID checks a request. Any group will do, since the lock is that of the node's clusters.
func clientID(r *http.Request) (string, error) {
	if r.Header.Get("fleet-lock-protocol") != "true" {
		return "", errors.New("the header 'fleet-lock-protocol: true' is missing")
	}
	// Only once the body is read to its end does the server notice a caller that goes away.
	data, err := io.ReadAll(io.LimitReader(r.Body, maxBody+1))
	var body struct {
		Client struct{ ID, Group string } `json:"client_params"`
	}
	if err != nil || len(data) > maxBody || json.Unmarshal(data, &body) != nil || body.Client.ID == "" || !groupName.MatchString(body.Client.Group) {
		return "", fmt.Errorf(`expected a body such as {"client_params": {"id": "node-1", "group": "default"}}, of at most %d bytes`, maxBody)
	}
	return body.Client.ID, nil
}

// refuse answers in the protocol's form. Zincati makes a metric's label of kind, and logs value.
func refuse(w http.ResponseWriter, status int, kind string, why error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"kind": kind, "value": why.Error()})
}
