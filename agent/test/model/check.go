package model

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Scenario says where to start, and what may go wrong.
type Scenario struct {
	// Nodes is the number of machines, of which Spare wait for ScaleOut.
	Nodes, Spare int
	// Running starts from a healthy cluster, not from blank disks.
	Running bool
	// Store, AutoRecover and DNS are the configuration: a backup store, `recovery: auto`,
	// and names in place of IP addresses.
	Store, AutoRecover, DNS bool
	// Up to Budget of the Faults strike, in any mix.
	Faults []Fault
	Budget int
	// InOrder has Explore strike with the first of the Faults, then with the second, and so on.
	InOrder bool
	// only, if set, has Explore strike with these very moves, in this order.
	only []move
	// Doctor changes the facts before Decide sees them, to show that the check can fail.
	Doctor func(*decide.Facts)
	// Tamper does the same to the plan.
	Tamper func(decide.Facts, *decide.Plan)
	// Seek, if set, has Explore pass over broken laws whose text does not begin with it.
	Seek string
}

// Result is what a check covered.
type Result struct {
	States, Decisions int
	// Rules are those that matched at least once.
	Rules []decide.Rule
}

// Counterexample is a run that breaks a law.
type Counterexample struct {
	Law   string
	Story []string
}

func (e *Counterexample) Error() string { return e.Law + "\n\n" + strings.Join(e.Story, "\n") }

type checker struct {
	Scenario
	records  documents[record.Volume]
	requests documents[record.Request]
	lists    documents[[]record.Member]
	stores   documents[decide.Store]
	failures set[decide.SeedFailure]
	ids      set[record.ID]
	ops      set[op]
	readings set[reading]

	decisions   map[view]decision
	listChanges map[listChange]ref
	markings    map[marking]ref
	rules       map[decide.Rule]bool
	decided     int

	start world
	verdict
}

func newChecker(s Scenario) (*checker, error) {
	c := &checker{Scenario: s, decisions: map[view]decision{}, listChanges: map[listChange]ref{}, markings: map[marking]ref{}, rules: map[decide.Rule]bool{}}
	for i := range s.Nodes - s.Spare {
		c.start.nodes[i].slots = uint8(s.Nodes - s.Spare)
	}
	if s.Running {
		w := c.start
		c.Doctor = nil
		if path := c.wander(&w, rand.New(rand.NewPCG(0, 0)), 0); c.broken != "" {
			return nil, c.counterexample(path)
		}
		c.start, c.Doctor = w, s.Doctor
		clear(c.decisions)
	}
	return c, nil
}

func (c *checker) result(states int) Result {
	return Result{States: states, Decisions: c.decided, Rules: slices.Sorted(maps.Keys(c.rules))}
}

// progress lists the moves that are not faults, and reports whether the world is at rest in health.
func (c *checker) progress(w *world, moves []move) (_ []move, converged bool) {
	moves = c.ordinary(w, moves)
	if !c.quiet(w, moves) {
		return moves, false
	}
	if next, needed := c.lastResort(w); needed {
		return append(moves, next), false
	}
	return moves, c.broken == ""
}

// counterexample plays a path again, this time telling it.
func (c *checker) counterexample(path []move) error {
	e := &Counterexample{Law: c.broken}
	w := c.start
	c.story = &e.Story
	if w.current != 0 {
		c.tell("cluster %s is healthy", c.ids.get(w.clusters[w.current].id))
	}
	for _, m := range path {
		c.play(&w, m)
	}
	if strings.HasPrefix(e.Law, "convergence") {
		c.tell("from then on:")
		for i := range c.Nodes {
			if after := w; w.nodes[i].slots > 0 {
				c.turn(&after, i, true, fromNothing)
				c.advance(&after, i, maxNames)
			}
		}
	}
	return e
}

// Explore tries every order of events in the scenario. The error is a *Counterexample.
func Explore(scenario Scenario) (Result, error) {
	c, err := newChecker(scenario)
	if err != nil {
		return Result{}, err
	}
	c.seek = c.Seek
	states, err := explore(c, &c.verdict, c.start, c.Budget, func(fault int) {
		if c.InOrder {
			c.Faults = scenario.Faults[fault-1 : fault]
		} else if c.only != nil {
			c.only = scenario.only[fault-1 : fault]
		}
	})
	return c.result(states), err
}

// Sample plays one random schedule for each seed from first on. The error wraps a *Counterexample.
func Sample(scenario Scenario, first uint64, schedules int) (Result, error) {
	c, err := newChecker(scenario)
	if err != nil {
		return Result{}, err
	}
	states := 0
	for seed := first; seed < first+uint64(schedules); seed++ {
		w := c.start
		path := c.wander(&w, rand.New(rand.NewPCG(seed, 0)), c.Budget)
		states += len(path)
		if c.broken != "" {
			return c.result(states), fmt.Errorf("seed %d: %w", seed, c.counterexample(path))
		}
	}
	return c.result(states), nil
}

// wander makes random moves until the faults are spent and the world is healthy, or a law is broken.
func (c *checker) wander(w *world, random *rand.Rand, faults int) (path []move) {
	const timeout = 20000
	// Some schedules have their faults close together, and others far apart.
	gap := 2 << random.IntN(5)
	var moves []move
	for range timeout {
		var converged bool
		moves, converged = c.progress(w, moves[:0])
		if c.broken != "" || (converged && faults == 0) {
			return path
		}
		if faults > 0 && (converged || random.IntN(gap) == 0) {
			moves = c.faults(w, moves[:0])
		}
		m, after := moves[random.IntN(len(moves))], *w
		if possible := c.play(&after, m); c.broken != "" || (possible && after != *w) {
			*w, path = after, append(path, m)
			if m.fault != 0 {
				faults--
			}
		}
	}
	c.breaks("convergence: the cluster is not healthy after %d moves", timeout)
	return path
}
