package member

import (
	"context"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/pki"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// marks say by peer URL whose certificate opens ports that are closed to clients.
type marks map[string]decide.Answer

// survey shakes hands with the members beside the loop, since one that is down costs a time-out.
type survey struct {
	// running is nil while no survey does.
	running chan marks
	ended   time.Time
	marks   marks
}

// collect reports whether a survey has just ended.
func (s *survey) collect() bool {
	select {
	case s.marks = <-s.running:
		s.running, s.ended = nil, time.Now()
		return true
	default:
		return false
	}
}

// startSurvey puts the certificates' open questions to the listed members, and looks at the peer certificates of the doubtful.
func (m *Member) startSurvey(ctx context.Context, v *View, doubtful []decide.Peer) {
	s := &m.certs.survey
	if s.running != nil || time.Since(s.ended) < certPause/2 {
		return
	}
	if len(doubtful) == 0 && !m.PKI.Asks() {
		s.marks = nil
		return
	}
	var members []pki.Target
	for _, peer := range v.Facts.Peers {
		if v.lists(peer) {
			members = append(members, v.targetOf(peer))
		}
	}
	if self := v.Facts.Self; self.Running {
		own := decide.Peer{Name: self.Name, PeerURL: strings.Replace(self.PeerURL, "//"+v.Address+":", "//"+v.dialHost()+":", 1)}
		members = append(members, v.targetOf(own))
	}
	running, view := make(chan marks, 1), *v
	s.running = running
	go func() {
		view.PKI.Survey(ctx, m.dial, members)
		running <- m.readMarks(ctx, view, doubtful)
		if view.PKI.Asks() {
			m.Wake()
		}
	}()
}

func (m *Member) readMarks(ctx context.Context, v View, of []decide.Peer) marks {
	answers := make([]decide.Answer, len(of))
	var wg sync.WaitGroup
	for i, peer := range of {
		wg.Go(func() { answers[i] = v.PKI.Marked(ctx, m.dial, v.targetOf(peer)) })
	}
	wg.Wait()
	seen := marks{}
	for i, peer := range of {
		seen[peer.PeerURL] = answers[i]
	}
	return seen
}

func (v View) targetOf(peer decide.Peer) pki.Target {
	host, ports := hostOf(peer.PeerURL), v.Cluster.Ports
	t := pki.Target{Member: peer.Name, Client: hostPort(host, ports.Client), Agent: hostPort(host, ports.Agent), AgentName: v.agents.ServerName()}
	if u, err := url.Parse(peer.PeerURL); err == nil {
		t.Peer = u.Host
	}
	for _, probe := range v.Probes {
		// A member keeps its client port until its roll.
		if at, _, _ := net.SplitHostPort(probe.Address); at == host {
			t.Client = probe.Address
		}
	}
	return t
}

// lists reports whether a peer is in the cluster. Until a list of that is known, every configured one counts.
func (v View) lists(peer decide.Peer) bool {
	members := v.Facts.Self.Record.Members
	if q, ok := v.Quorum(); ok {
		members = q.List()
	} else if len(v.Facts.Quorums) > 0 {
		members = v.Facts.Quorums[0].List()
	}
	return len(members) == 0 || slices.ContainsFunc(members, func(m record.Member) bool { return m.PeerURL == peer.PeerURL })
}
