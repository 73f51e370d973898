package decide

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Segment is one object of the change stream. It holds every revision from First to Last.
type Segment struct {
	// Name is its key in the store.
	Name        string
	First, Last int64
	// Until is when Last reached the agent that shipped it.
	Until time.Time
}

// Changes are one cluster's segments, in the order of their first revisions. They may overlap, and have gaps.
type Changes []Segment

// Latest stands for a revision beyond all others.
const Latest = math.MaxInt64

// Chain picks the fewest segments that lead from a revision towards another, and says how far they reach.
// etcd's revision rises by exactly one with every change, so the chain ends at the first that is missing.
func (c Changes) Chain(from, until int64) (chain Changes, reach int64) {
	for reach = from; reach < until; {
		var best Segment
		for ; len(c) > 0 && c[0].First <= reach+1; c = c[1:] {
			if c[0].Last > best.Last {
				best = c[0]
			}
		}
		if best.Last <= reach {
			break
		}
		chain, reach = append(chain, best), min(best.Last, until)
	}
	return chain, reach
}

// end is the segment with the highest revision, or zero.
func (c Changes) end() Segment {
	if len(c) == 0 {
		return Segment{}
	}
	return slices.MaxFunc(c, func(a, b Segment) int { return cmp.Compare(a.Last, b.Last) })
}

// unbrokenSince is the earliest revision from which the changes lead to this one.
func (c Changes) unbrokenSince(revision int64) int64 {
	var start, reach int64
	for _, s := range c {
		if s.First > revision {
			break
		} else if s.First > reach+1 {
			start = s.First - 1
		}
		reach = max(reach, s.Last)
	}
	if reach < revision {
		return revision
	}
	return start
}

// extend returns a snapshot with as many of its changes as there are, up to a revision.
func (c StoredCluster) extend(s Snapshot, until int64) Snapshot {
	if chain, reach := c.Changes.Chain(s.Revision, until); len(chain) > 0 {
		return Snapshot{Name: record.Point{Snapshot: s.Name, Until: reach}.Name(), Revision: reach, Taken: chain.end().Until}
	}
	return s
}

// Gap says which changes lie in the store beyond the reach of its latest snapshot, or "".
func (c StoredCluster) Gap() string { return c.gapUntil(Latest) }

func (c StoredCluster) gapUntil(until int64) string {
	base := slices.IndexFunc(c.Snapshots, func(s Snapshot) bool { return s.Revision <= until })
	var reach int64
	if base >= 0 {
		reach = c.extend(c.Snapshots[base], until).Revision
	}
	next, stranded := find(c.Changes, func(s Segment) bool { return s.First > reach && s.First <= until })
	switch end := c.Changes.end(); {
	case stranded && base < 0:
		// Changes are shipped only once there is a snapshot.
		return fmt.Sprintf("every snapshot of generation %d is missing or damaged, so its changes up to revision %d (%s) cannot be restored", c.Lineage.Generation, end.Last, stamp(end.Until))
	case stranded:
		return fmt.Sprintf("the changes of %s are missing or damaged, so the later ones, up to revision %d (%s), cannot be restored", Revisions(reach+1, next.First-1), end.Last, stamp(end.Until))
	case base >= 0 && reach < min(c.damagedUntil, until):
		return fmt.Sprintf("the changes of %s are damaged, and cannot be restored", Revisions(reach+1, c.damagedUntil))
	}
	return ""
}

// Revisions names a span of them.
func Revisions(first, last int64) string {
	if first == last {
		return fmt.Sprint("revision ", first)
	}
	return fmt.Sprintf("revisions %d to %d", first, last)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Window is a span of which every revision can be restored.
type Window struct {
	First int64     `json:"firstRevision"`
	Last  int64     `json:"lastRevision"`
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

// String describes the window to a person.
func (w Window) String() string {
	if w.First == w.Last {
		return fmt.Sprintf("revision %d (%s)", w.First, stamp(w.Until))
	}
	return fmt.Sprintf("revisions %d to %d (%s to %s)", w.First, w.Last, stamp(w.From), stamp(w.Until))
}

// Windows are latest first.
func (c StoredCluster) Windows() (all []Window) {
	for _, s := range slices.Backward(c.Snapshots) {
		if len(all) == 0 || s.Revision > all[0].Last+1 {
			all = slices.Insert(all, 0, Window{First: s.Revision, From: s.Taken})
		}
		w := &all[0]
		if s.Revision > w.Last {
			end := c.extend(s, Latest)
			w.Last, w.Until = end.Revision, end.Taken
		}
		if s.Revision == w.Last && s.Taken.After(w.Until) {
			w.Until = s.Taken
		}
	}
	return all
}

// Expired are the segments that go with the snapshots that retention drops. A snapshot's changes are those up to the next snapshot.
func (c Changes) Expired(staying, dropped []int64) Changes {
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(staying, dropped, []int64{Latest}))))
	return slices.DeleteFunc(slices.Clone(c), func(s Segment) bool {
		return len(staying) == 0 || slices.ContainsFunc(staying, func(revision int64) bool {
			i, _ := slices.BinarySearch(all, revision)
			return s.Last > revision && s.First <= all[i+1]
		})
	})
}
