package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Hashes is the agents' last comparison of the voters' data.
type Hashes struct {
	Outcome  decide.Agreement `json:"outcome"`
	At       time.Time        `json:"at"`
	Revision int64            `json:"revision,omitempty"`
	// Sound agree. Odd differ from the majority or, if the outcome is "disputed", from each other.
	Sound []string `json:"sound,omitempty"`
	Odd   []string `json:"odd,omitempty"`
	// Detail says why the other voters were not compared.
	Detail string `json:"detail,omitempty"`
}

// comparison is the agents' gravest, and of those the latest. This command makes none: hashing holds up a member's writes.
func (l Look) comparison(members []Member) (best decide.Comparison) {
	gravity := func(c decide.Comparison) int {
		return slices.Index([]decide.Agreement{decide.Outvoted, decide.Disputed}, c.Outcome)
	}
	for _, name := range slices.Sorted(maps.Keys(l.Messages)) {
		c := l.Messages[name].Hashes
		odd := listed(c.Odd, members)
		if len(odd) == len(c.Odd) && !c.At.IsZero() && cmp.Or(cmp.Compare(gravity(c), gravity(best)), c.At.Compare(best.At)) > 0 {
			best = c
			best.Sound, best.Odd = listed(c.Sound, members), odd
		}
	}
	return best
}

// listed keeps those that are still members, under the names that this command shows.
func listed(compared []record.Member, members []Member) (kept []record.Member) {
	for _, m := range members {
		if m.ID != 0 && slices.ContainsFunc(compared, func(c record.Member) bool { return c.ID == m.ID }) {
			kept = append(kept, record.Member{ID: m.ID, Name: m.Label()})
		}
	}
	return kept
}

func hashesOf(c decide.Comparison) *Hashes {
	if c.At.IsZero() {
		return nil
	}
	h := &Hashes{Outcome: c.Outcome, At: c.At, Revision: c.Revision, Detail: c.Detail}
	for _, m := range c.Sound {
		h.Sound = append(h.Sound, m.Name)
	}
	for _, m := range c.Odd {
		h.Odd = append(h.Odd, m.Name)
	}
	return h
}
