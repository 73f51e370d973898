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

// StoredSnapshot is what pruning knows of one of the cluster's own snapshots.
type StoredSnapshot struct {
	Taken time.Time
	// Newer is true if a later release wrote it, Good if it is not known to be damaged, and Retained if Retain picked it.
	Newer, Good, Retained bool
}

// Stays reports whether pruning spares it. A damaged snapshot stays as evidence until retention has moved past it.
func (s StoredSnapshot) Stays(oldestRetained time.Time) bool {
	return s.Newer || s.Retained || !s.Good && !s.Taken.Before(oldestRetained)
}

// UploadAbandoned reports whether a snapshot that was never published is so much older than one that was that nobody still writes it.
func UploadAbandoned(begun, published time.Time) bool { return published.Sub(begun) > 24*time.Hour }
