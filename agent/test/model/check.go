package model

import (
	"fmt"
	"hash/maphash"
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

	start  world
	broken string
	story  *[]string
}

func newChecker(s Scenario) (*checker, error) {
	c := &checker{Scenario: s, decisions: map[view]decision{}, listChanges: map[listChange]ref{}, markings: map[marking]ref{}, rules: map[decide.Rule]bool{}}
	for i := range s.Nodes - s.Spare {
		c.start.nodes[i].seats = uint8(s.Nodes - s.Spare)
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
			if after := w; w.nodes[i].seats > 0 {
				c.turn(&after, i, true, fromNothing)
				c.advance(&after, i, maxNames)
			}
		}
	}
	return e
}

// search is a breadth-first search in layers: all that can happen with no fault, then with
// one, and so on. So the count of faults is no part of a state, and a story has the fewest.
type search struct {
	*checker
	seed maphash.Seed
	// seen numbers the states by their fingerprints.
	seen    map[uint64]int32
	origins []origin
	// converges is set for a state from which moves other than faults lead to health.
	converges []bool
	edges     []edge
	// queue holds the states not yet expanded; layer, those that the next fault strikes.
	queue, layer []numbered
	// spare holds expanded states that no fault will strike, whose memory is used again.
	spare []*world
}

type origin struct {
	parent int32
	move   move
}

type edge struct{ from, to int32 }

type numbered struct {
	world  *world
	number int32
}

// Explore tries every order of events in the scenario. The error is a *Counterexample.
func Explore(scenario Scenario) (Result, error) {
	c, err := newChecker(scenario)
	if err != nil {
		return Result{}, err
	}
	s := &search{checker: c, seed: maphash.MakeSeed(), seen: map[uint64]int32{}}
	s.visit(&c.start, origin{parent: -1})
	err = s.drain(c.Budget > 0)
	for faults := 1; err == nil && faults <= c.Budget; faults++ {
		if c.InOrder {
			c.Faults = scenario.Faults[faults-1 : faults]
		}
		err = s.strikeLayer(faults < c.Budget)
	}
	return c.result(len(s.origins)), err
}

func (s *search) strikeLayer(keep bool) error {
	layer := s.layer
	s.layer = nil
	var moves []move
	for _, from := range layer {
		moves = s.faults(from.world, moves[:0])
		for _, m := range moves {
			if _, err := s.follow(from, m); err != nil {
				return err
			}
		}
		// Draining now and then keeps the queue, and so the memory, small.
		if len(s.queue) > 1<<14 {
			if err := s.drain(keep); err != nil {
				return err
			}
		}
	}
	return s.drain(keep)
}

func (s *search) visit(w *world, from origin) int32 {
	key := maphash.Comparable(s.seed, *w)
	number, ok := s.seen[key]
	if !ok {
		number = int32(len(s.origins))
		s.seen[key] = number
		s.origins, s.converges = append(s.origins, from), append(s.converges, false)
		s.queue = append(s.queue, numbered{s.copyOf(w), number})
	}
	return number
}

func (s *search) copyOf(w *world) *world {
	if len(s.spare) == 0 {
		return new(*w)
	}
	kept := s.spare[len(s.spare)-1]
	*kept, s.spare = *w, s.spare[:len(s.spare)-1]
	return kept
}

func (s *search) follow(from numbered, m move) (int32, error) {
	w := *from.world
	possible := s.play(&w, m)
	if s.broken != "" {
		return from.number, s.fail(from.number, m)
	}
	if !possible || w == *from.world {
		return from.number, nil
	}
	return s.visit(&w, origin{from.number, m}), nil
}

// drain follows all moves other than faults, and checks that each new state can reach health.
func (s *search) drain(keep bool) error {
	first := len(s.origins) - len(s.queue)
	var moves []move
	for len(s.queue) > 0 {
		from := s.queue[0]
		s.queue[0], s.queue = numbered{}, s.queue[1:]
		if keep {
			s.layer = append(s.layer, from)
		}
		moves, s.converges[from.number] = s.progress(from.world, moves[:0])
		if s.broken != "" {
			if err := s.fail(from.number); err != nil {
				return err
			}
			continue
		}
		for _, m := range moves {
			to, err := s.follow(from, m)
			if err != nil {
				return err
			}
			if to != from.number {
				s.edges = append(s.edges, edge{from.number, to})
			}
		}
		if !keep {
			s.spare = append(s.spare, from.world)
		}
	}
	for grew := true; grew; {
		grew = false
		for _, e := range slices.Backward(s.edges) {
			if s.converges[e.to] && !s.converges[e.from] {
				s.converges[e.from], grew = true, true
			}
		}
	}
	s.edges = s.edges[:0]
	for number := len(s.converges) - 1; number >= first; number-- {
		if !s.converges[number] {
			s.breaks("convergence: the agents go round in circles")
			return s.fail(int32(number))
		}
	}
	return nil
}

// fail tells how a state was reached, and what came next, unless another law is sought.
func (s *search) fail(number int32, next ...move) error {
	if !strings.HasPrefix(s.broken, s.Seek) {
		s.broken = ""
		return nil
	}
	return s.counterexample(append(s.path(number), next...))
}

func (s *search) path(number int32) []move {
	var path []move
	for o := s.origins[number]; o.parent >= 0; o = s.origins[o.parent] {
		path = append(path, o.move)
	}
	slices.Reverse(path)
	return path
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
	const patience = 20000
	// Some schedules have their faults close together, and others far apart.
	gap := 2 << random.IntN(5)
	var moves []move
	for range patience {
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
	c.breaks("convergence: the cluster is not healthy after %d moves", patience)
	return path
}
