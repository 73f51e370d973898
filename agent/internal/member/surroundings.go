package member

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
)

const (
	// listenTime is the longest that a voting peer's agent goes without calling.
	listenTime = steadyPause + askPatience
	// raftListenTime is the same for a peer's etcd, which dials again as soon as a try has timed out.
	raftListenTime = 3 * time.Second
	// usualDataDir is etcd's in kubeadm and in the distributions' packages, or holds it.
	usualDataDir = "/var/lib/etcd"
	// volumeDepth reaches kops's var/etcd/data.
	volumeDepth = 3
)

// lookout is what the last look at the surroundings found.
type lookout struct {
	looked bool
	trace  decide.Obstacle
	etcd   etcd.Version
	// since is when the agent's port was first seen open, and heardRaft whether the peer port has been listened on.
	since     time.Time
	heardRaft bool
	// unanswered is the last caller that could not be asked about its cluster.
	unanswered peers.Call
}

// tell fills in a report that goes out before this turn's look.
func (l lookout) tell(r *decide.Report) {
	if r.Trace, r.Etcd = l.trace, l.etcd; !l.looked && r.Disk == decide.Blank {
		r.Trace = decide.Obstacle{Reason: "the agent has yet to look around", Next: "none needed"}
	}
}

// lookAround has a blank member search for a cluster that its own data directory does not show.
func (m *Member) lookAround(ctx context.Context, v *View) {
	self, l := &v.Facts.Self, &m.lookout
	var calls []peers.Call
	if m.daemon() {
		calls = m.server.Calls.Take(m.Cluster.Name)
	}
	if self.Disk != decide.Blank || v.Facts.External {
		*l = lookout{}
	} else {
		l.trace = m.findTrace(ctx, v, calls)
	}
	l.looked, l.etcd = self.Disk == decide.Blank, v.Spec.Program.Version
	l.tell(self)
}

func (m *Member) findTrace(ctx context.Context, v *View, calls []peers.Call) decide.Obstacle {
	c := m.Cluster
	s := decide.Surroundings{Seats: v.Facts.Self.Seats, File: datadir.TracePath(c.Name), Listened: !m.daemon()}
	for _, other := range m.Clusters {
		if other.Name != c.Name {
			s.Neighbours = append(s.Neighbours, other.Name)
		}
	}
	var remainsErr, noteErr error
	s.Remains, remainsErr = m.findRemains()
	s.Remembered, noteErr = m.Dir.Trace()
	if err := errors.Join(remainsErr, noteErr); err != nil {
		s.Unknown = "the disks cannot be searched for another etcd's data: " + err.Error()
	}
	s.ClientPort, s.PeerPort = m.takenPorts(ctx, v)
	s.Callers = m.callers(ctx, v, calls)
	if own, ok := v.Messages[v.Facts.Self.Name]; ok && !m.daemon() && own.Report != nil {
		// Only the agent hears calls.
		return own.Report.Trace
	}
	quiet := s
	quiet.Listened = true
	if trace, _ := decide.FindTrace(quiet); m.daemon() && decide.Lone(s.Seats) && !trace.Exists() {
		m.listen(ctx, v, &s)
	}
	trace, remember := decide.FindTrace(s)
	if remember && m.daemon() {
		m.warnErr("trace", m.Dir.SaveTrace(trace.Reason))
	}
	return trace
}

// findRemains lists the root disk's records of other clusters, and the logs in the places where etcd usually lies.
func (m *Member) findRemains() (remains []decide.Remains, err error) {
	c := m.Cluster
	entries, err := os.ReadDir(m.root.Path(hostfs.StateDir))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, e := range entries {
		if name := e.Name(); e.IsDir() && name != c.Name {
			machine, readErr := datadir.Of(m.root, config.Cluster{Name: name}).Machine()
			if err = errors.Join(err, readErr); machine != nil && machine.Volume.Launched() && !machine.Owner.Differs(m.machineID(nil)) {
				remains = append(remains, decide.Remains{Dir: path.Join(hostfs.StateDir, name), Cluster: name, Left: machine.Volume.Left})
			}
		}
	}

	dirs, usualErr := datadir.FindLogs(m.root, usualDataDir, 1)
	near, depth := c.DataDir, 1
	if c.Volume != nil {
		near, depth = c.Volume.MountPoint, volumeDepth
	}
	nearby, nearErr := datadir.FindLogs(m.root, near, depth)
	for _, dir := range append(dirs, nearby...) {
		found := decide.Remains{Dir: dir}
		// Without a record that can be read, the data is simply some etcd's.
		if rec, _ := datadir.Of(m.root, config.Cluster{DataDir: dir}).Record(); rec != nil {
			found.Cluster, found.Left = rec.Cluster, rec.Left
		} else if i := slices.IndexFunc(m.Clusters, func(n config.Cluster) bool { return m.root.Path(n.DataDir) == m.root.Path(dir) }); i >= 0 {
			found.Cluster = m.Clusters[i].Name
		}
		remains = append(remains, found)
	}
	return remains, errors.Join(err, usualErr, nearErr)
}

// takenPorts connects to the addresses that etcd would listen on. Binding them could keep their owner from restarting.
func (m *Member) takenPorts(ctx context.Context, v *View) (client, peer string) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	var hosts []string
	for _, ip := range v.own {
		hosts = append(hosts, ip.String())
	}
	if len(v.own) > 0 && !v.shared && !v.own[0].IsLoopback() {
		hosts = append(hosts, "127.0.0.1")
	}
	taken := func(port uint16) string {
		for _, host := range hosts {
			if conn, err := m.dial(ctx, hostPort(host, port)); err == nil {
				_ = conn.Close()
				return hostPort(host, port)
			}
		}
		return ""
	}
	return taken(m.Cluster.Ports.Client), taken(m.Cluster.Ports.Peer)
}

// callers says what the calls were about. A lone founder calls back those that did not say.
func (m *Member) callers(ctx context.Context, v *View, calls []peers.Call) (all []decide.Caller) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	for _, call := range calls {
		caller := decide.Caller{From: call.From.String(), Member: call.Member, ClusterID: call.ClusterID}
		if !call.Introduced && decide.Lone(v.Facts.Self.Seats) {
			// Where no agent listens, the caller was a command.
			switch message, err := m.agents.Fetch(ctx, hostPort(caller.From, m.Cluster.Ports.Agent)); {
			case err == nil && message.Report != nil:
				caller.Member, caller.ClusterID = message.Report.Name, message.Report.Record.Launch.ClusterID
			case !errors.Is(err, syscall.ECONNREFUSED):
				m.lookout.unanswered = call
			}
		}
		all = append(all, caller)
	}
	if call := m.lookout.unanswered; time.Since(call.At) < 2*listenTime {
		all = append(all, decide.Caller{From: call.From.String(), Unknown: true})
	}
	return all
}

// listen waits out the peers' agents, from when this one can be called, and hears meanwhile whether their etcds call.
func (m *Member) listen(ctx context.Context, v *View, s *decide.Surroundings) {
	l := &m.lookout
	if l.since.IsZero() {
		ctx, cancel := context.WithTimeout(ctx, askPatience)
		defer cancel()
		if _, err := m.agents.Fetch(ctx, hostPort(v.dialHost(), m.Cluster.Ports.Agent)); err != nil {
			return
		}
		l.since = time.Now()
	}
	// The calls in this view were taken after it began.
	s.Listened = l.heardRaft && v.began.Sub(l.since) >= listenTime
	if !l.heardRaft {
		callers, err := m.hearRaft(ctx, v)
		if l.heardRaft, s.Callers = err == nil && len(callers) == 0, append(s.Callers, callers...); err != nil {
			s.Unknown = fmt.Sprintf("the peer port cannot be listened on: %v", err)
		}
		time.AfterFunc(time.Until(l.since.Add(listenTime)), m.Wake)
	}
}

// hearRaft stands in for etcd on the peer port for a moment. Members that list this one call there, with or without agents.
func (m *Member) hearRaft(ctx context.Context, v *View) ([]decide.Caller, error) {
	secure, err := m.PKI.PeerTLS()
	if err != nil {
		return nil, err
	}
	listener, err := tls.Listen("tcp", hostPort(v.listenHost(), m.Cluster.Ports.Peer), secure)
	if err != nil {
		return nil, err
	}
	heard := make(chan decide.Caller, 1)
	server := &http.Server{ReadHeaderTimeout: askPatience, ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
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

// caller is how this agent introduces itself to those that it asks.
func (m *Member) caller() peers.Caller {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.message.Report; r != nil && r.Disk != decide.Foreign && !r.Record.Left {
		return peers.Caller{Member: r.Name, ClusterID: r.Record.Launch.ClusterID}
	}
	return peers.Caller{}
}
