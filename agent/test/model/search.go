package model

import (
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
)

// system is what can happen to a world of type W.
type system[W comparable] interface {
	// progress lists the moves that are not faults, and reports whether the world is at rest in health.
	progress(*W, []move) (_ []move, converged bool)
	faults(*W, []move) []move
	// play reports whether the move was possible.
	play(*W, move) bool
	counterexample(path []move) error
}

// verdict is the first law that a run has broken and, while the run is played again, its story.
type verdict struct {
	broken string
	story  *[]string
	// seek has a search pass over broken laws whose text does not begin with it.
	seek string
}

// breaks notes the first law that the present move breaks.
func (v *verdict) breaks(format string, args ...any) {
	if v.broken == "" {
		v.broken = fmt.Sprintf(format, args...)
	}
}

// tell adds a line to the story, if one is being told.
func (v *verdict) tell(format string, args ...any) {
	if v.story != nil {
		*v.story = append(*v.story, fmt.Sprintf(format, args...))
	}
}

// search is a breadth-first search in layers: all that can happen with no fault, then with
// one, and so on. So the count of faults is no part of a state, and a story has the fewest.
type search[W comparable] struct {
	system[W]
	*verdict
	seed maphash.Seed
	// seen numbers the states by their fingerprints.
	seen    map[uint64]int32
	origins []origin
	// converges is set for a state from which moves other than faults lead to health.
	converges []bool
	edges     []edge
	// queue holds the states not yet expanded; layer, those that the next fault strikes.
	queue, layer []numbered[W]
	// spare holds expanded states that no fault will strike, whose memory is used again.
	spare []*W
	// next is where a move is played.
	next W
}

type origin struct {
	parent int32
	move   move
}

type edge struct{ from, to int32 }

type numbered[W comparable] struct {
	world  *W
	number int32
}

// explore strikes with up to budget faults, and returns the number of states. It calls before ahead of each layer of faults.
func explore[W comparable](sys system[W], v *verdict, start W, budget int, before func(fault int)) (int, error) {
	s := &search[W]{system: sys, verdict: v, seed: maphash.MakeSeed(), seen: map[uint64]int32{}}
	s.visit(&start, origin{parent: -1})
	err := s.drain(budget > 0)
	for fault := 1; err == nil && fault <= budget; fault++ {
		before(fault)
		err = s.strikeLayer(fault < budget)
	}
	return len(s.origins), err
}

func (s *search[W]) strikeLayer(keep bool) error {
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

func (s *search[W]) visit(w *W, from origin) int32 {
	key := maphash.Comparable(s.seed, *w)
	number, ok := s.seen[key]
	if !ok {
		number = int32(len(s.origins))
		s.seen[key] = number
		s.origins, s.converges = append(s.origins, from), append(s.converges, false)
		s.queue = append(s.queue, numbered[W]{s.copyOf(w), number})
	}
	return number
}

func (s *search[W]) copyOf(w *W) *W {
	if len(s.spare) == 0 {
		return new(*w)
	}
	kept := s.spare[len(s.spare)-1]
	*kept, s.spare = *w, s.spare[:len(s.spare)-1]
	return kept
}

func (s *search[W]) follow(from numbered[W], m move) (int32, error) {
	s.next = *from.world
	possible := s.play(&s.next, m)
	if s.broken != "" {
		return from.number, s.fail(from.number, m)
	}
	if !possible || s.next == *from.world {
		return from.number, nil
	}
	return s.visit(&s.next, origin{from.number, m}), nil
}

// drain follows all moves other than faults, and checks that each new state can reach health.
func (s *search[W]) drain(keep bool) error {
	first := len(s.origins) - len(s.queue)
	var moves []move
	for len(s.queue) > 0 {
		from := s.queue[0]
		s.queue[0], s.queue = numbered[W]{}, s.queue[1:]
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
func (s *search[W]) fail(number int32, next ...move) error {
	if !strings.HasPrefix(s.broken, s.seek) {
		s.broken = ""
		return nil
	}
	return s.counterexample(append(s.path(number), next...))
}

func (s *search[W]) path(number int32) []move {
	var path []move
	for o := s.origins[number]; o.parent >= 0; o = s.origins[o.parent] {
		path = append(path, o.move)
	}
	slices.Reverse(path)
	return path
}
