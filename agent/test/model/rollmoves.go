package model

import (
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// waits are how long time passes once nothing else can happen. Each outlasts another of the agents' delays.
var waits = [...]time.Duration{time.Second, 4 * time.Second, guardLease, time.Minute, 2 * time.Minute, 2 * time.Hour, 4 * time.Second}

// outage is the number of waits that a fault may last in an exhaustive run. In a random one it is all before the hours.
const outage = 3

// The operator's moves.
const (
	nextChange uint8 = iota
	tryAgain
	copyAfresh
)

// progress lists the moves that are not faults, and reports whether the world is at rest as it should be.
func (c *roller) progress(w *rollWorld, moves []move) (_ []move, converged bool) {
	for i := range c.Nodes {
		m := &w.members[i]
		add := func(kind progress, arg int) { moves = append(moves, move{kind: kind, node: uint8(i), arg: uint8(arg)}) }
		if m.turn != nil {
			add(takeStep, 0)
		} else if !m.off && (m.look.memory != nil || !m.rested) {
			add(takeTurn, 0)
		}
		for at := range valueOf(m.tasks) {
			add(endTask, at)
		}
		if m.defrag.of != nil && (m.defrag.stage != releasing || m.phase != defragmenting) {
			add(defragment, 0)
		}
		if m.mayMaintain() && !c.dawdles(m) {
			add(maintain, 0)
		}
		if w.mayRun(i) || m.phase == defragmenting {
			add(runEtcd, 0)
		}
		if w.mayRun(i) && m.program.fate() != works && w.versionMoves(i) {
			add(runEtcd, announces)
		}
	}
	if w.versionMoves(-1) {
		moves = append(moves, move{kind: moveVersion})
	}
	quiet := len(moves) == 0
	// What follows may take its time, but not for ever.
	longest := uint8(len(waits) - 2)
	if c.exhaustive {
		longest = outage
	}
	for i := range c.Nodes {
		m := &w.members[i]
		if m.mayMaintain() && c.dawdles(m) && (quiet || !c.exhaustive) {
			moves = append(moves, move{kind: maintain, node: uint8(i)})
		}
		if (m.off || m.mute) && (quiet || !c.exhaustive) {
			moves = append(moves, move{kind: heal, node: uint8(i)})
		} else if m.setting != w.wanted && !m.off {
			moves = append(moves, move{kind: reload, node: uint8(i)})
		}
	}
	switch {
	case !quiet, len(moves) > 0 && w.still >= longest:
		return moves, false
	case int(w.still) < len(waits) || w.outlookNow() != w.outlook:
		return append(moves, move{kind: passTime}), false
	}
	givenUp := slices.IndexFunc(w.members[:c.Nodes], func(m member) bool {
		return m.record.Rejoins >= decide.MaxRejoins && !m.record.Left && m.phase == down && m.request == nil
	})
	switch problem := c.unfinished(w); {
	case problem != "" && givenUp >= 0:
		return append(moves, move{kind: callOperator, node: uint8(givenUp), arg: copyAfresh}), false
	case problem != "" && w.stalled && slices.ContainsFunc(w.members[:c.Nodes], func(m member) bool { return m.state.Failure != nil }):
		return append(moves, move{kind: callOperator, arg: tryAgain}), false
	case problem != "":
		c.breaks("convergence: nothing more happens, but %s", problem)
	case int(w.made) < len(c.Changes):
		return append(moves, move{kind: callOperator, arg: nextChange}), false
	}
	return moves, c.broken == ""
}

// play makes a move, and lets etcd react. It reports whether the move was possible.
func (c *roller) play(w *rollWorld, m move) bool {
	i, before := int(m.node), w.shown()
	n := &w.members[i]
	switch m.kind {
	case takeTurn:
		c.takeTurn(w, i)
		n.overtaken = false
	case takeStep:
		c.takeStep(w, i)
		n.overtaken = false
	case endTask:
		c.endTask(n, int(m.arg))
	case defragment:
		c.defragment(w, i)
	case runEtcd:
		if n.phase != defragmenting {
			c.runEtcd(w, i, m.arg)
			break
		}
		c.tell("the defragmentation of %s ends", name(i))
		n.phase, n.bloated, n.paused = up, false, ""
	case maintain:
		c.maintain(w, i)
	case moveVersion:
		c.moveVersion(w, -1)
	case heal:
		c.tell("%s is back", name(i))
		n.off, n.mute, w.still = false, false, 0
		w.stir()
	case reload:
		c.configure(w, i)
	case passTime:
		if now := w.outlookNow(); now != w.outlook {
			w.outlook, w.still = now, 0
		}
		c.wait(w, waits[w.still])
		w.still++
	case callOperator:
		if w.still = 0; m.arg == copyAfresh {
			c.command(w, i, move{fault: Reclone})
		} else {
			c.change(w, m.arg)
		}
		w.stir()
	default:
		if !c.strike(w, m) {
			return false
		}
		w.still = 0
		w.stir()
	}
	if c.settle(w); w.shown() != before {
		w.stir()
	}
	return true
}

// takeTurn takes a look one reading further. An exhaustive run asks all members at one moment, and decides with the last reading.
func (c *roller) takeTurn(w *rollWorld, i int) {
	m := &w.members[i]
	if said := m.message; m.look.memory == nil {
		// The peers may act on what the agent tells them before it asks.
		if c.beginLook(w, i); !c.exhaustive || m.message != said {
			return
		}
	}
	c.lookOn(w, i)
	for s := &m.look; c.exhaustive && s.memory != nil && (s.asked < 2*c.Nodes || c.interpret(*s).need == ""); {
		c.lookOn(w, i)
	}
}

// shown is what etcd shows to those who look. A tombstone, or a lock that is only taken again, is no news.
type shown struct {
	raft
	phases [maxNodes]phase
}

func (w *rollWorld) shown() shown {
	s := shown{raft: w.raft}
	s.lock.ends, s.guard.ends, s.left = 0, 0, 0
	for i := range w.members {
		s.phases[i] = w.members[i].phase
	}
	return s
}

func (w *rollWorld) outlookNow() outlook {
	o := outlook{raft: w.shown().raft}
	for i := range w.members {
		if m := &w.members[i]; m.phase == up {
			if o.serving[i] = m.program; m.bloated {
				o.bloated |= 1 << i
			}
		}
	}
	return o
}

func (c *roller) wait(w *rollWorld, d time.Duration) {
	c.tell("%s pass", d)
	w.now += d
	w.stir()
}

// change has the operator make the next change or, as the manual says after a failed trial, the last one afresh.
func (c *roller) change(w *rollWorld, which uint8) {
	if which == tryAgain {
		c.tell("the operator takes the change out and puts it back")
		for i := range c.Nodes {
			m := &w.members[i]
			state := *m.state
			if state.Failure != nil {
				state.Failure = new(*state.Failure)
				state.Failure.Key = "of the change that was taken out"
				m.state, m.agent, m.tasted = keep(c.pool, state), agent{}, false
			}
		}
		w.stalled = false
		return
	}
	w.wanted, w.made = c.Changes[w.made], w.made+1
	for i := range c.Nodes {
		if !c.OneByOne {
			c.configure(w, i)
		}
		w.members[i].bloated = w.members[i].bloated || c.Bloated && w.made == 1
		if c.Rebooting && w.made == 1 {
			c.askForMaintenance(w, i, toReboot)
		}
	}
	if c.Leaving && w.made == 1 {
		c.command(w, c.Nodes-1, move{fault: Leave})
	}
}

func (c *roller) configure(w *rollWorld, i int) {
	m, s := &w.members[i], settings[w.wanted]
	c.tell("the operator gives %s %s", name(i), s.text)
	if m.setting, m.tasted, m.rested, w.still = w.wanted, false, false, 0; s.pin != "" {
		m.asked = max(m.asked, s.version.Minor)
	}
}

// faults lists the faults that may strike now. Some turn out to be impossible when played.
func (c *roller) faults(w *rollWorld, moves []move) []move {
	for _, fault := range c.Faults {
		for i := range uint8(c.Nodes) {
			if i == 0 || fault != Slowness && fault != Bloat && fault != Haste {
				moves = append(moves, move{fault: fault, node: i})
			}
			if fault == Maintain {
				moves = append(moves, move{fault: fault, node: i, arg: uint8(toStop)}, move{fault: fault, node: i, arg: uint8(toWithdraw)})
			}
			if fault == Leave {
				moves = append(moves, move{fault: fault, node: i, arg: askDismiss + (i+1)%uint8(c.Nodes)})
			}
		}
	}
	return moves
}

func (c *roller) strike(w *rollWorld, f move) bool {
	i := int(f.node)
	m := &w.members[i]
	switch f.fault {
	case Kill:
		c.tell("FAULT: the agent of %s is killed", name(i))
		if m.agent = (agent{}); m.maintenance.Asking != "" && m.paused.IsMaintenance() {
			// The command has not heard that it may go ahead, and the next agent begins afresh.
			m.paused, m.passed = "", false
		}
	case PowerCut:
		c.tell("FAULT: %s loses power", name(i))
		m.agent, m.off, m.phase, m.exits, m.paused, w.stalled = agent{}, true, down, 0, "", true
		m.maintenance, m.passed = decide.MaintenanceRequest{Stopped: m.maintenance.Stopped}, false
		w.overtake()
	case Silence:
		c.tell("FAULT: the agent of %s and the others no longer hear each other", name(i))
		m.mute = true
	case Slowness:
		c.tell("FAULT: everything stands still for longer than a lease")
		c.wait(w, guardLease+time.Second)
	case Bloat:
		c.tell("a compaction frees most of every database")
		for j := range c.Nodes {
			w.members[j].bloated = true
		}
	case Haste:
		if int(w.made) == len(c.Changes) {
			return false
		}
		c.change(w, nextChange)
	case Maintain:
		return c.askForMaintenance(w, i, errand(f.arg))
	case Leave, Reclone:
		return c.command(w, i, f)
	}
	return true
}

func (c *roller) command(w *rollWorld, i int, f move) bool {
	m, request := &w.members[i], record.Request{Command: record.Leave, Token: token(i, uint8(w.now/time.Second))}
	if f.fault == Reclone {
		request.Command = record.Reclone
	} else if f.arg >= askDismiss {
		request.Target = name(int(f.arg - askDismiss))
	}
	if m.request != nil || m.off {
		return false
	}
	c.tell("the operator runs 'etcdboot %s %s' on %s", request.Command, request.Target, name(i))
	m.request = keep(c.pool, request)
	return true
}
