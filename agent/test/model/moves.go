package model

import (
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// move is one event. Its arg depends on its kind.
type move struct {
	fault Fault
	kind  progress
	node  uint8
	arg   uint8
}

// progress is an event that is not a fault, and so is sure to happen in the end.
type progress uint8

const (
	_ progress = iota
	takeTurn
	takeStep
	refreshReport
	deliverLate
	heal
	reload
	markStore
	// These are only for rolls.
	endTask
	defragment
	runEtcd
	moveVersion
	maintain
	// The rest happen only when nothing else can.
	passTime
	takeSnapshot
	callOperator
)

// ordinary lists the progress that is possible now.
func (c *checker) ordinary(w *world, moves []move) []move {
	split, slots := false, uint8(0)
	for i := range c.Nodes {
		split, slots = split || w.nodes[i].apart, max(slots, w.nodes[i].slots)
	}
	for i := range uint8(c.Nodes) {
		n := &w.nodes[i]
		switch {
		case n.slots == 0:
			continue
		case n.stale != 0:
			moves = append(moves, move{kind: refreshReport, node: i})
		case n.plan != 0:
			moves = append(moves, move{kind: takeStep, node: i})
		default:
			moves = append(moves, move{kind: takeTurn, node: i})
			if n.slots < slots && w.size == 0 {
				moves = append(moves, move{kind: reload, node: i, arg: slots})
			}
			if c.mayMark(w, int(i)) {
				moves = append(moves, move{kind: markStore, node: i})
			}
		}
		if n.late != 0 {
			moves = append(moves, move{kind: deliverLate, node: i})
		}
	}
	if split {
		moves = append(moves, move{kind: heal})
	}
	return moves
}

// lastResort is for a world that no ordinary move changes for good. It returns the next
// move, if the world is not at rest in health.
func (c *checker) lastResort(w *world) (next move, needed bool) {
	for i := range uint8(c.Nodes) {
		if w.nodes[i].slots > 0 && c.changes(w, move{kind: passTime, node: i}) {
			return move{kind: passTime, node: i}, true
		}
	}
	if c.checkSuccessors(w); c.broken != "" {
		return move{}, false
	}
	problem := c.unhealthy(w)
	if problem == "" {
		return move{kind: takeSnapshot}, c.Store && w.clusters[w.current].snapshots == 0
	}
	for i := range uint8(c.Nodes) {
		if w.nodes[i].slots == 0 {
			continue
		}
		// A member that was wrongly declared lost may be left with data that only the operator can give up.
		stranded := w.misled && w.nodes[i].volume.wal.exists() && w.nodes[i].volume.wal.cluster != w.current
		if stranded || c.decide(c.look(w, int(i), true, fromNothing)).rule == decide.RuleRemovedOften {
			if m := (move{kind: callOperator, node: i, arg: askReclone}); c.changes(w, m) {
				return m, true
			}
		}
	}
	if w.misled || (c.following(w, w.current) == 0 && c.mayWait(w)) {
		for _, ask := range []uint8{askRecover, askRestore} {
			for i := range uint8(c.Nodes) {
				if m := (move{kind: callOperator, node: i, arg: ask}); w.nodes[i].slots > 0 && c.changes(w, m) {
					return m, true
				}
			}
		}
		problem += ", and the operator's commands are turned down"
	}
	c.breaks("convergence: nothing more happens, but %s", problem)
	return move{}, false
}

// changes reports whether a move, with the whole turn that it leads to, changes the world.
func (c *checker) changes(w *world, m move) bool {
	story, broken := c.story, c.broken
	c.story = nil
	after := *w
	c.play(&after, m)
	if m.kind == callOperator {
		c.turn(&after, int(m.node), true, fromNothing)
		after.nodes[m.node].tokens, after.nodes[m.node].shown, after.licence = w.nodes[m.node].tokens, w.nodes[m.node].shown, w.licence
	}
	for after.nodes[m.node].plan != 0 {
		c.play(&after, move{kind: takeStep, node: m.node})
	}
	c.story, c.broken = story, broken
	return after != *w
}

// quiet reports whether the agents only look, or try what fails.
func (c *checker) quiet(w *world, moves []move) bool {
	for _, m := range moves {
		if m.kind != takeTurn {
			return false
		}
	}
	for _, m := range moves {
		if c.changes(w, m) {
			return false
		}
	}
	return true
}

// play makes a move, and lets etcd react. It reports whether the move was possible.
func (c *checker) play(w *world, m move) bool {
	i := int(m.node)
	n := &w.nodes[i]
	switch m.kind {
	case takeTurn:
		c.turn(w, i, false, fromNothing)
		return true
	case passTime:
		c.tell("time passes")
		c.turn(w, i, true, fromNothing)
		return true
	case takeStep:
		c.advance(w, i, c.unseen(n.plan)+1)
	case refreshReport:
		n.stale = 0
		c.tell("%s brings its report up to date", name(i))
	case deliverLate:
		o := c.ops.get(n.late)
		n.late = 0
		c.tell("the request of %s to %s reaches etcd at last", name(i), o.text)
		c.call(w, i, o)
		c.overtake(w)
	case heal:
		for j := range w.nodes {
			w.nodes[j].apart = false
		}
		c.tell("the partition heals")
	case reload:
		n.slots = m.arg
		c.tell("%s reads a configuration of %d members", name(i), m.arg)
	case markStore:
		c.mark(w, i)
	case takeSnapshot:
		return c.snapshot(w)
	case callOperator:
		return c.ask(w, i, m.arg)
	default:
		if !c.strike(w, m) {
			return false
		}
		c.overtake(w)
	}
	c.settle(w)
	return true
}

func (c *checker) overtake(w *world) {
	for i := range c.Nodes {
		n := &w.nodes[i]
		n.overtaken = n.early != 0 || c.ops.get(n.plan).risky
	}
}

// The operator's commands. From askDismiss on, they name another member to leave.
const (
	askLeave uint8 = iota
	askReclone
	askRecover
	askRestore
	askDismiss
)

// ask leaves a request on a node. A recovery declares every silent member lost, rightly or not.
func (c *checker) ask(w *world, i int, command uint8) bool {
	n := &w.nodes[i]
	if n.volume.request != 0 || n.volume.record == 0 || !n.up || n.plan != 0 {
		return false
	}
	req := record.Request{Command: record.Leave}
	flags := ""
	switch command {
	case askLeave:
	case askReclone:
		req.Command = record.Reclone
	case askRecover, askRestore:
		req.Command, req.Token = record.Recover, token(i, n.tokens)
		if command == askRestore {
			req.Source.File, flags = "old.db", " --snapshot old.db"
		}
		v := c.look(w, i, false, fromNothing)
		v.command = true
		f := c.facts(v)
		req.Lost = decide.Assess(f, nil).Missing
		plan, err := decide.PlanRecovery(f, req.Source, req.Lost)
		if err != nil {
			return false
		}
		req.Source, req.Shown = plan.Source, &plan.Shown
		c.tell("the prompt names as the source %s", plan)
		for _, lost := range req.Lost {
			flags += " --lost " + lost
			// Any record may be a promise, and any machine that is merely cut off may go on without us.
			gone := &w.nodes[index(lost)]
			w.misled = w.misled || gone.volume.record != 0 || gone.root != 0
		}
		c.count(&n.tokens)
		w.stoppedOnPurpose, w.lossAccepted = true, true
	default:
		req.Target = name(int(command - askDismiss))
		flags = " " + req.Target
	}
	if n.volume.request = c.requests.add(req); req.Shown != nil {
		n.shown = n.volume.request
	}
	c.tell("the operator runs 'etcdboot %s%s' on %s", req.Command, flags, name(i))
	return true
}
