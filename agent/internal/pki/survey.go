package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

const (
	// meetTimeout bounds one handshake and its request.
	meetTimeout = 2 * time.Second
	// surveyLife is how long what the members showed is believed.
	surveyLife = 15 * time.Second
)

// Dialer connects to host:port.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// Target is where a member listens, each as host:port.
type Target struct {
	Member              string
	Client, Peer, Agent string
	// AgentName is the TLS server name by which an agent picks the cluster.
	AgentName string
}

// question is what one side needs to know of the members. Handshakes answer it, so the answer is
// about the etcd that runs, whichever agent it has, or none.
type question struct {
	// key changes when an earlier answer no longer applies.
	key     string
	roots   bundle
	present []pair
}

type answer struct {
	key       string
	asked     time.Time
	sightings []decide.Sighting
}

// inquiry passes questions from Ensure to Survey, and answers back.
type inquiry struct {
	mu        sync.Mutex
	questions map[authority]question
	answers   map[authority]answer
}

func (i *inquiry) pose(ca authority, q question, open bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.questions[ca] = q; !open {
		delete(i.questions, ca)
		delete(i.answers, ca)
	}
}

func (i *inquiry) answerTo(ca authority, q question, now time.Time) ([]decide.Sighting, bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if a := i.answers[ca]; a.key == q.key && now.Sub(a.asked).Abs() < surveyLife {
		return a.sightings, true
	}
	return nil, false
}

func (i *inquiry) open() map[authority]question {
	i.mu.Lock()
	defer i.mu.Unlock()
	return maps.Clone(i.questions)
}

// question tries the certificates that wait, or else one that is in use, since a server may show its own only to a client.
func (s *side) question() question {
	q := question{roots: s.known(), key: fmt.Sprint(s.offered.ids())}
	var inUse []pair
	for _, at := range s.slots {
		if at.succession != decide.Alike {
			cert := at.next.leaf()
			q.key += fmt.Sprint(idOf(at.next.issuerIn(q.roots)), cert.Subject, cert.DNSNames, cert.IPAddresses)
			if at.next.verify(q.roots, s.now(), x509.ExtKeyUsageClientAuth) == nil {
				q.present = append(q.present, at.next)
			}
		}
		if inUse == nil && !at.other && at.present.exists() {
			inUse = []pair{at.present}
		}
	}
	if q.present == nil {
		q.present = inUse
	}
	return q
}

// Asks reports whether Ensure waits for a Survey.
func (m *Manager) Asks() bool { return len(m.inquiry.open()) > 0 }

// Survey puts Ensure's questions to every member of the cluster, and keeps the answers for its next call.
func (m *Manager) Survey(ctx context.Context, dial Dialer, members []Target) {
	var sides sync.WaitGroup
	for ca, q := range m.inquiry.open() {
		sides.Go(func() {
			a := answer{q.key, m.now(), make([]decide.Sighting, len(members))}
			var visits sync.WaitGroup
			for i, t := range members {
				visits.Go(func() { a.sightings[i] = m.visit(ctx, dial, t, ca, q) })
			}
			visits.Wait()
			m.inquiry.mu.Lock()
			defer m.inquiry.mu.Unlock()
			m.inquiry.answers[ca] = a
		})
	}
	sides.Wait()
}

func (m *Manager) visit(ctx context.Context, dial Dialer, t Target, ca authority, q question) decide.Sighting {
	sighting := decide.Sighting{Member: t.Member}
	address := t.Client
	if ca == m.peerCA {
		address = t.Peer
	}
	for _, p := range q.present {
		var shown bundle
		shown, sighting.Accepts = m.meet(ctx, dial, address, "", q.roots, p)
		sighting.Shows = idOf(pair{chain: shown}.issuerIn(q.roots))
		if sighting.Accepts == decide.Yes && ca == m.peerCA {
			// An agent that is not running will read the same file as its etcd did.
			if _, agent := m.meet(ctx, dial, t.Agent, t.AgentName, q.roots, p); agent == decide.No {
				sighting.Accepts = agent
			}
		}
		if sighting.Accepts != decide.Yes {
			break
		}
	}
	return sighting
}

// Marked says whether a member presents a certificate that opens ports which are closed to clients.
func (m *Manager) Marked(ctx context.Context, dial Dialer, t Target) decide.Answer {
	_, peer, _ := m.own(Subject{})
	roots, rootsErr := m.held(m.peerCA)
	own, ownErr := m.readPair(peer.KeyPair)
	if rootsErr != nil || ownErr != nil {
		return decide.Unknown
	}
	shown, _ := m.meet(ctx, dial, t.Agent, t.AgentName, roots, own)
	if shown == nil {
		shown, _ = m.meet(ctx, dial, t.Peer, "", roots, own)
	}
	switch {
	case shown == nil:
		return decide.Unknown
	case marked(shown[0]):
		return decide.Yes
	}
	return decide.No
}

// meet returns the server's certificate if that is valid for its address, and whether the server takes ours.
func (m *Manager) meet(ctx context.Context, dial Dialer, address, serverName string, roots bundle, own pair) (shown bundle, accepts decide.Answer) {
	ctx, cancel := context.WithTimeout(ctx, meetTimeout)
	defer cancel()
	host, _, _ := net.SplitHostPort(address)
	raw, err := dial(ctx, address)
	if err != nil {
		return nil, decide.Unknown
	}
	defer func() { _ = raw.Close() }()
	defer context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Now()) })()
	conn := tls.Client(raw, &tls.Config{
		// The server name may be the cluster's, so the certificate is checked here, against the host.
		MinVersion: tls.VersionTLS12, ServerName: serverName, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			err := VerifyServer(state, host, roots.pool(), m.now())
			if err == nil {
				shown = state.PeerCertificates
			}
			return err
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return new(own.forTLS()), nil },
	})
	// In TLS 1.3 a server judges the client after the handshake, so only an answer shows that it is accepted.
	if _, err = io.WriteString(conn, "GET /version HTTP/1.1\r\nHost: "+address+"\r\nConnection: close\r\n\r\n"); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	switch {
	case err == nil:
		return shown, decide.Yes
	case shown == nil, errors.Is(err, os.ErrDeadlineExceeded):
		return shown, decide.Unknown
	}
	return shown, decide.No
}
