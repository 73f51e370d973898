package decide

import "time"

// Retention is how many of the last snapshots stay, and of how many hours, days and weeks one does.
type Retention struct{ Last, Hourly, Daily, Weekly int }

// Retain picks from snapshots that are sorted best first. It counts only the hours, days and weeks
// that have a snapshot and reads no clock, so neither an outage nor a wrong clock can empty the store.
func Retain[S any](good []S, taken func(S) time.Time, keep Retention) (kept []S) {
	const day = 24 * time.Hour
	tiers := []struct {
		period time.Duration
		count  int
		seen   map[time.Time]bool
	}{
		{time.Hour, keep.Hourly, map[time.Time]bool{}},
		{day, keep.Daily, map[time.Time]bool{}},
		{7 * day, keep.Weekly, map[time.Time]bool{}}, // Truncate counts from a Monday
	}
	for i, s := range good {
		wanted := i < keep.Last || i == 0
		for _, tier := range tiers {
			if period := taken(s).UTC().Truncate(tier.period); !tier.seen[period] && len(tier.seen) < tier.count {
				tier.seen[period], wanted = true, true
			}
		}
		if wanted {
			kept = append(kept, s)
		}
	}
	return kept
}
