package peers

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	callerHeader = "Etcdboot-Caller"
	// maxCalls bounds the memory that callers can cost.
	maxCalls = 64
)

// Caller is what a call says of whoever makes it. It is zero for one that belongs to no cluster.
type Caller struct {
	Member    string
	ClusterID record.ID
}

// Introduce adds the caller to a request.
func (c Caller) Introduce(r *http.Request) {
	r.Header.Set(callerHeader, strings.TrimSpace(fmt.Sprint(c.ClusterID, " ", c.Member)))
}

// CallLog remembers who has called. The zero value is ready for use.
type CallLog struct {
	mu sync.Mutex
	// calls are by TLS server name, and then by address.
	calls map[string]map[netip.Addr]decide.Call
}

// Note records a request that the server has accepted.
func (l *CallLog) Note(r *http.Request) {
	from, err := netip.ParseAddrPort(r.RemoteAddr)
	if err != nil {
		return
	}
	address := from.Addr().Unmap()
	call := decide.Call{Caller: decide.Caller{From: address.String()}}
	id, member, _ := strings.Cut(r.Header.Get(callerHeader), " ")
	if call.Introduced = call.ClusterID.UnmarshalText([]byte(id)) == nil; record.ValidMemberName(member) {
		call.Member = member
	}
	name := strings.ToLower(r.TLS.ServerName)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls == nil {
		l.calls = map[string]map[netip.Addr]decide.Call{}
	}
	if l.calls[name] == nil || len(l.calls[name]) >= maxCalls {
		l.calls[name] = map[netip.Addr]decide.Call{}
	}
	// A command that is run beside an agent must not hide what that agent said.
	if last := l.calls[name][address]; last.ClusterID == 0 || call.ClusterID != 0 {
		l.calls[name][address] = call
	}
}

// Take returns the calls for a cluster since the last Take, in the order of their addresses.
func (l *CallLog) Take(cluster string) []decide.Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	calls := l.calls[serverName(cluster)]
	delete(l.calls, serverName(cluster))
	return slices.SortedFunc(maps.Values(calls), func(a, b decide.Call) int { return strings.Compare(a.From, b.From) })
}
