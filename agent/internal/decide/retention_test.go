package decide

import (
	"slices"
	"testing"
	"time"
)

func TestRetainKeepsTheBestOfEachPeriodThatHasASnapshot(t *testing.T) {
	monday := time.Date(2026, 1, 5, 12, 45, 0, 0, time.UTC)
	minutesAgo := []int{0, 30, 60, 90, 24 * 60, 48 * 60, 100 * 24 * 60}
	taken := func(minutes int) time.Time { return monday.Add(-time.Duration(minutes) * time.Minute) }
	for keep, want := range map[Retention][]int{
		{}:                  {0},
		{Last: 2}:           {0, 30},
		{Hourly: 2}:         {0, 60},
		{Daily: 3}:          {0, 24 * 60, 48 * 60},
		{Weekly: 3}:         {0, 24 * 60, 100 * 24 * 60},
		{Last: 2, Daily: 2}: {0, 30, 24 * 60},
	} {
		if got := Retain(minutesAgo, taken, keep); !slices.Equal(got, want) {
			t.Errorf("%+v keeps %v, want %v", keep, got, want)
		}
	}
}
