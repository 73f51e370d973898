package model

import (
	"cmp"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Fault is a kind of event that the agents do not ask for.
type Fault uint8

// The faults.
const (
	// Kill ends an agent between any two effects. Its etcd runs on.
	Kill Fault = iota + 1
	// PowerCut stops a machine, and Blackout all of them.
	PowerCut
	Blackout
	// EmptyData deletes etcd's files, LoseVolume the record too, and LoseMachine the root disk too.
	EmptyData
	LoseVolume
	LoseMachine
	// LoseOthers is LoseMachine for all machines but one, at once.
	LoseOthers
	// CopyVolume replaces a volume by a copy that lacks the latest writes.
	CopyVolume
	// Partition moves a machine to the other side of the network.
	Partition
	// Silence is a turn in which one peer, etcd or the store does not answer.
	Silence
	// EarlyRead has an agent read one source now, and the rest any time later.
	EarlyRead
	// StaleReport has an agent serve its old report after an effect.
	StaleReport
	// LostReply fails a request to etcd, which is carried out any time later.
	LostReply
	// Slowness is a turn in which every grace period has run out.
	Slowness
	// Removal takes a member out of the cluster behind the agents' backs.
	Removal
	// Move gives a machine a new address, and MoveAll every machine.
	Move
	MoveAll
	// Leave, Reclone and Recover are the operator's commands.
	Leave
	Reclone
	Recover
	// Snapshot saves one now. Drill and Neighbour have another cluster save one to the same store.
	Snapshot
	Drill
	Neighbour
	// SeedFails fails the building of a seed, for no known reason or because a survivor's data is ruined.
	SeedFails
	// ScaleOut boots the remaining machines. The others learn of them one by one.
	ScaleOut
	// ScaleIn has a kops spec and the first member's tag drop all the others, whose own tags stay.
	ScaleIn
	// Bloat makes a defragmentation due on every member, and Haste has the operator make the next change too early. They are only for rolls.
	Bloat
	Haste
	// Maintain runs 'maintenance begin', with or without --stop, or kills one that waits. It too is only for rolls.
	Maintain
)

// withoutPosition is the kind of StaleReport that is new but for the end of the WAL.
const withoutPosition = 1

// ruined is the kind of SeedFails that the survivor is to blame for.
const ruined = 1

// faults lists the faults that may strike now. Some turn out to be impossible when played.
func (c *checker) faults(w *world, moves []move) []move {
	moves = append(moves, c.only...)
	for _, fault := range c.Faults {
		if slices.Contains([]Fault{Blackout, MoveAll, ScaleOut, ScaleIn, Snapshot, Drill, Neighbour}, fault) {
			moves = append(moves, move{fault: fault})
			continue
		}
		for i := range c.Nodes {
			if w.nodes[i].slots == 0 {
				continue
			}
			add := func(arg uint8) { moves = append(moves, move{fault: fault, node: uint8(i), arg: arg}) }
			switch fault {
			case Kill, PowerCut, EmptyData, LoseVolume, CopyVolume, Move:
				for done := range c.unseen(w.nodes[i].plan) + 1 {
					add(uint8(done))
				}
			case Silence, EarlyRead:
				for s := range fromNothing {
					if s == fromEtcd || (s == fromStore && c.Store) || (int(s) < c.Nodes && int(s) != i) {
						add(uint8(s))
					}
				}
			case Leave:
				add(askLeave)
				if other := (i + 1) % c.Nodes; other != i {
					add(askDismiss + uint8(other))
				}
			case StaleReport:
				add(0)
				add(withoutPosition)
			case SeedFails:
				add(0)
				add(ruined)
			case Reclone:
				add(askReclone)
			case Recover:
				add(askRecover)
				add(askRestore)
			default:
				add(0)
			}
		}
	}
	return moves
}

func (c *checker) strike(w *world, m move) bool {
	i := int(m.node)
	n := &w.nodes[i]
	idle := n.plan == 0 && n.stale == 0
	switch m.fault {
	case Kill, PowerCut, EmptyData, LoseVolume, LoseMachine, CopyVolume, Move:
		c.advance(w, i, int(m.arg))
		return c.hit(w, i, m.fault)
	case Blackout, MoveAll:
		for j := range c.Nodes {
			if w.nodes[j].slots > 0 {
				c.hit(w, j, map[Fault]Fault{Blackout: PowerCut, MoveAll: Move}[m.fault])
			}
		}
	case LoseOthers:
		for j := range c.Nodes {
			if j != i && w.nodes[j].slots > 0 {
				c.hit(w, j, LoseMachine)
			}
		}
	case Partition:
		n.apart = !n.apart
		c.tell("FAULT: a partition puts %s on the other side", name(i))
		return c.Nodes > 1
	case Silence:
		if idle {
			c.tell("FAULT: %s gets no answer from %s", name(i), source(m.arg))
			c.turn(w, i, false, source(m.arg))
		}
		return idle
	case Slowness:
		if idle {
			c.tell("FAULT: things are so slow that the grace periods run out")
			c.turn(w, i, true, fromNothing)
		}
		return idle
	case EarlyRead:
		if !idle || !n.up || n.early != 0 {
			return false
		}
		v := c.look(w, i, false, fromNothing)
		n.early = c.readings.add(v.part(source(m.arg)))
		c.tell("FAULT: %s reads %s now, and the rest of its facts later", name(i), source(m.arg))
	case StaleReport:
		if n.plan == 0 || n.stale != 0 {
			return false
		}
		v := c.look(w, i, false, fromNothing)
		c.tell("FAULT: the report of %s lags behind its next step", name(i))
		c.advance(w, i, c.unseen(n.plan)+1)
		if m.arg == withoutPosition {
			v = c.look(w, i, false, fromNothing)
			if v.agents[i].voters == 0 {
				return false
			}
			v.agents[i].voters, v.agents[i].behind = 0, 0
			c.tell("    the report shows the promise, but not yet where the WAL ends")
		}
		n.stale = c.readings.add(v.part(source(i)))
	case LostReply:
		o := c.ops.get(n.plan)
		if o.clusterID == 0 || n.late != 0 {
			return false
		}
		o.next, o.risky = 0, false
		n.plan, n.late = 0, c.ops.add(o)
		c.tell("FAULT: the request of %s to %s times out", name(i), o.text)
	case Snapshot:
		return c.snapshot(w)
	case Drill, Neighbour:
		return c.share(w, m.fault)
	case SeedFails:
		o := c.ops.get(n.plan)
		failure := decide.SeedFailure{Proposal: o.proposal, Reason: "it failed"}
		if m.arg == ruined {
			failure.Blame, w.ruined = decide.BlameSurvivor, true
		}
		n.plan, n.failure = 0, c.failures.add(failure)
		c.tell("FAULT: %s fails to %s, and blames: %s", name(i), o.text, cmp.Or(failure.Blame, "nothing"))
		return o.effect == decide.StageSeed && (m.arg != ruined || o.fromSurvivor)
	case Removal:
		return c.remove(w, i)
	case Leave, Reclone, Recover:
		return c.ask(w, i, m.arg)
	case ScaleIn:
		w.size, w.nodes[0].slots = 1, 1
		c.tell("the operator drops every member but a")
	case ScaleOut:
		for j := range c.Nodes {
			if w.nodes[j].slots == 0 {
				w.nodes[j].slots = uint8(c.Nodes)
				c.tell("the operator adds the machine %s", name(j))
			}
		}
	}
	return true
}

// hit does harm to one machine. Its agent starts again with its next turn.
func (c *checker) hit(w *world, i int, fault Fault) bool {
	n := &w.nodes[i]
	n.up, n.plan, n.early, n.stale, n.failure = false, 0, 0, 0, 0
	n.running = n.running && fault == Kill
	switch fault {
	case Kill:
		c.tell("FAULT: the agent of %s is killed", name(i))
	case PowerCut:
		c.tell("FAULT: %s loses power", name(i))
	case EmptyData:
		n.volume.wal = wal{}
		c.tell("FAULT: %s goes down, and etcd's files on it are deleted", name(i))
	case LoseVolume:
		n.volume = volume{}
		c.tell("FAULT: %s goes down, and gets a blank volume", name(i))
	case LoseMachine:
		n.volume, n.root = volume{}, 0
		for _, other := range w.nodes {
			if w.size == 0 {
				n.slots = max(n.slots, other.slots)
			}
		}
		c.tell("FAULT: %s is replaced by a blank machine", name(i))
	case CopyVolume:
		n.volumes++
		for _, log := range n.volume.logs() {
			if log.started && log.behind != unfilled {
				log.behind, log.snapshots = log.behind+1, 0
			}
			log.started = false
		}
		c.tell("FAULT: %s goes down, and its volume is replaced by a slightly older copy", name(i))
	case Move:
		n.address++
		c.tell("FAULT: %s goes down, and gets the address %s", name(i), w.peerURL(i))
	}
	return true
}

// remove is another controller at work, which takes care not to cost quorum.
func (c *checker) remove(w *world, i int) bool {
	list := c.lists.get(w.clusters[w.current].list)
	at := slices.IndexFunc(list, func(m record.Member) bool { return index(m.PeerURL) == i })
	if at < 0 {
		return false
	}
	c.tell("FAULT: another controller removes member %s, of %s", list[at].ID, name(i))
	o := op{effect: decide.RemoveMember, clusterID: c.ids.get(w.clusters[w.current].id), member: list[at]}
	for from := range c.Nodes {
		if c.call(w, from, o) {
			return c.following(w, w.current) != 0
		}
	}
	return false
}
