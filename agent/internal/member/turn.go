package member

import (
	"context"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// peerTurn is what the agent of another listed member says of its turn.
type peerTurn struct {
	name string
	id   record.ID
	decide.Turn
}

func (v View) peerTurns() (turns []peerTurn) {
	q, _ := v.Quorum()
	for _, listed := range q.Members {
		message, ok := v.Messages[listed.Name]
		if ok && listed.ID != v.memberID() && message.Report != nil && message.Report.Record.Launch.MemberID == listed.ID {
			turn := peerTurn{listed.Name, listed.ID, message.Turn}
			turn.Halted = text.Plain(turn.Halted)
			turns = append(turns, turn)
		}
	}
	return turns
}

// unlessPausing turns a wait for a member that is away on purpose into a place in the queue.
func (v View) unlessPausing(verdict decide.Verdict) decide.Verdict {
	for _, peer := range v.peerTurns() {
		if peer.Busy != "" && verdict.State == decide.Waiting {
			return decide.Verdict{State: decide.Queued, Reason: peer.name + " has its turn"}
		}
	}
	return verdict
}

func (v View) leads() bool {
	me, answers := v.Probe(v.memberID())
	return answers && me.Leader == me.MemberID
}

// claim reports whether this member may pause, without needing a write to etcd. It first tells
// its peers, and then needs a later view in which none of them has: so of two that
// try at once, at least one sees the other. The one with the higher ID then gives way.
func (m *Member) claim(v *View, purpose decide.PauseReason) (granted bool) {
	busy := slices.DeleteFunc(v.peerTurns(), func(t peerTurn) bool { return t.Busy == "" })
	m.mu.Lock()
	defer m.mu.Unlock()
	switch turn := &m.message.Turn; {
	case turn.Busy == "" && len(busy) == 0:
		turn.Busy, m.claimed = purpose, time.Now()
		m.Wake()
	case turn.Busy != purpose:
	case slices.ContainsFunc(busy, func(t peerTurn) bool { return t.id < v.memberID() }):
		turn.Busy = ""
	default:
		return len(busy) == 0 && v.began.After(m.claimed)
	}
	return false
}

func (m *Member) release(purpose decide.PauseReason) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.message.Turn.Busy == purpose {
		m.message.Turn.Busy = ""
	}
}

func (v View) wakePeers() {
	q, _ := v.Quorum()
	for _, listed := range q.Members {
		if listed.ID != v.memberID() {
			go v.wakeAgentAt(context.Background(), hostOf(listed.PeerURL))
		}
	}
}

// publishTurn tells the peers where this member stands in a roll, and adds the same to its status.
func (m *Member) publishTurn(v *View, status *decide.Status) {
	p, change := &m.programs, v.Change
	change.Reason, change.Next = text.Plain(change.Reason), text.Plain(change.Next)
	queued := change.UnderWay() || v.choice.next != nil && v.Voting() && !p.roll.hindrance(v).Stops()
	status.Change = change
	status.Settling = queued || v.Voting() && !v.Facts.External && (p.runsItsChoice(v) && !p.isKept(v) || p.rec.Locked && p.failure(v) == nil)
	if change.Fatal() && status.Fatal == "" {
		status.Fatal = change.String()
	}
	if change.Exists() && !change.UnderWay() {
		m.warn("change", change.String()+"; "+change.Next)
	} else {
		m.warn("change", "")
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	turn := &m.message.Turn
	turn.Queued, turn.Wants, turn.Halted = queued, v.choice.wants, ""
	if f := p.failure(v); f != nil {
		turn.Halted = text.Plain(f.Reason)
	}
	switch {
	case change.State == decide.Rolling:
		turn.Busy = decide.Restarting
	case turn.Busy == decide.Restarting && v.choice.next == nil:
		turn.Busy = ""
	case turn.Busy == decide.Defragmenting && status.Phase != record.Voting && v.Facts.Self.Running:
		status.Reason, status.Next = "etcd is being defragmented, and answers again when that is done", ""
	}
}
