package model

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Roll is a scenario in which the agents of a healthy cluster on the Old setting run their whole loop.
type Roll struct {
	Nodes int
	// Changes are made in order, each once the cluster has come to rest. They reach all nodes at once, or OneByOne at any moment.
	Changes  []Setting
	OneByOne bool
	// With the first change, Bloated makes a defragmentation due on every member, and Leaving runs `leave` on the last.
	Bloated, Leaving bool
	// Rebooting has all nodes ask to reboot, with the first change too.
	Rebooting bool
	// NoKeys is an etcd that takes no key from the agents, as under an alarm or with its own authentication.
	NoKeys bool
	// Up to Budget of the Faults strike, in any mix.
	Faults []Fault
	Budget int
	// Doctor changes the readings before Interpret sees them, and Tamper a step before it is taken, to show that the check can fail.
	Doctor func(*decide.Seen)
	Tamper func(*decide.Step)
}

// RollResult is what a check of rolls covered.
type RollResult struct {
	States, Looks int
	// Upgrades are the states that some look found, and Pauses the kinds that some member was taken out of service for.
	Upgrades []decide.UpgradeState
	Pauses   []decide.PauseReason
}

type roller struct {
	Roll
	verdict
	exhaustive bool
	start      rollWorld

	pool     pool
	insights map[sight]insight
	sequels  map[sequel]*turn

	// told are the last decisions in the story.
	told [maxNodes]string

	looks   int
	reached map[decide.UpgradeState]bool
	paused  map[decide.PauseReason]bool
}

// newRoller boots intact members that have no record of their etcd yet, and makes the first change.
func newRoller(r Roll, exhaustive bool) (*roller, error) {
	c := &roller{
		Roll: Roll{Nodes: r.Nodes}, exhaustive: exhaustive, insights: map[sight]insight{}, sequels: map[sequel]*turn{},
		reached: map[decide.UpgradeState]bool{}, paused: map[decide.PauseReason]bool{},
	}
	if exhaustive {
		c.pool = pool{}
	}
	var list []record.Member
	for i := range r.Nodes {
		list = append(list, record.Member{ID: memberID(i, 0), Name: name(i), PeerURL: listedURL(i)})
	}
	c.start.raft = raft{list: keep(c.pool, list), version: settings[Old].version.Minor}
	for i, m := range list {
		rec := record.Volume{Format: record.Format, Cluster: "main", Member: m.Name, Disk: diskID(i, 0), Address: address(i), Launch: launchOf(m.ID), Members: list}
		c.start.members[i].machine = machine{record: &rec, state: &record.EtcdState{}, root: &decide.RootDisk{}, wal: m.ID, data: c.start.version}
	}
	w := c.start
	if path := c.wander(&w, rand.New(rand.NewPCG(0, 0)), 0); c.broken != "" {
		return nil, c.counterexample(path)
	}
	c.Roll, c.start = r, w
	clear(c.insights)
	return c, nil
}

func (c *roller) result(states int) RollResult {
	return RollResult{states, c.looks, slices.Sorted(maps.Keys(c.reached)), slices.Sorted(maps.Keys(c.paused))}
}

// counterexample plays a path again, this time telling it.
func (c *roller) counterexample(path []move) error {
	e, w := &Counterexample{Law: c.broken}, c.start
	c.story = &e.Story
	for _, m := range path {
		c.play(&w, m)
	}
	return e
}

// ExploreRoll tries every order of events in the scenario. The error is a *Counterexample.
func ExploreRoll(r Roll) (RollResult, error) {
	c, err := newRoller(r, true)
	if err != nil {
		return RollResult{}, err
	}
	states, err := explore(c, &c.verdict, c.start, c.Budget, func(int) {})
	return c.result(states), err
}

// SampleRoll plays one random schedule for each seed from first on. The error wraps a *Counterexample.
func SampleRoll(r Roll, first uint64, schedules int) (RollResult, error) {
	c, err := newRoller(r, false)
	if err != nil {
		return RollResult{}, err
	}
	states := 0
	for seed := first; seed < first+uint64(schedules); seed++ {
		w := c.start
		path := c.wander(&w, rand.New(rand.NewPCG(seed, 0)), c.Budget)
		if states += len(path); c.broken != "" {
			return c.result(states), fmt.Errorf("seed %d: %w", seed, c.counterexample(path))
		}
	}
	return c.result(states), nil
}

// wander makes random moves until the world is at rest after the last change, or a law is broken.
func (c *roller) wander(w *rollWorld, random *rand.Rand, faults int) (path []move) {
	const timeout = 50000
	// Some schedules have their faults close together, and others far apart.
	gap := c.Nodes * c.Nodes << random.IntN(4)
	var pace pace
	var moves []move
	for len(path) < timeout {
		var converged bool
		if moves, converged = c.progress(w, moves[:0]); converged || c.broken != "" {
			return path
		}
		m := pace.choose(moves, random)
		// Most moves are readings, and most harm is done between steps.
		if faults > 0 && w.made > 0 && (random.IntN(16*gap) == 0 || m.kind != takeTurn && random.IntN(gap) == 0) {
			moves = c.faults(w, moves[:0])
			m = moves[random.IntN(len(moves))]
		}
		if m.kind == passTime && !c.exhaustive {
			// Nothing that was worked out for an earlier time is asked for again.
			clear(c.insights)
			clear(c.sequels)
		}
		if c.play(w, m) {
			if path = append(path, m); m.fault != 0 {
				faults--
			}
		}
		if c.broken != "" {
			return path
		}
	}
	c.breaks("convergence: the cluster is not at rest after %d moves and %s", timeout, w.now.Round(time.Second))
	return path
}

// pace is how likely each kind of move is on each node. It changes now and then, so that any may be held up for long.
type pace [maxNodes][callOperator + 1]float64

func (p *pace) choose(moves []move, random *rand.Rand) (chosen move) {
	total := 0.0
	for _, m := range moves {
		weight := &p[m.node][m.kind]
		if *weight == 0 || random.IntN(200) == 0 {
			*weight = []float64{0.01, 0.1, 1, 1, 1}[random.IntN(5)]
		}
		share := *weight
		if m.kind == heal || m.kind == reload {
			share /= 50
		}
		if total += share; random.Float64()*total < share {
			chosen = m
		}
	}
	return chosen
}
