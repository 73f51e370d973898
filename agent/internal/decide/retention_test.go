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

func TestPruningSparesWhatIsRetainedUnknownOrEvidence(t *testing.T) {
	oldest := time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)
	before := oldest.Add(-time.Second)
	for _, tt := range []struct {
		name     string
		snapshot StoredSnapshot
		stays    bool
	}{
		{"retained", StoredSnapshot{Taken: oldest, Good: true, Retained: true}, true},
		{"not retained", StoredSnapshot{Taken: oldest, Good: true}, false},
		{"of a later release", StoredSnapshot{Taken: before, Newer: true}, true},
		{"damaged", StoredSnapshot{Taken: oldest}, true},
		{"damaged, and older than all that is retained", StoredSnapshot{Taken: before}, false},
	} {
		if got := tt.snapshot.Stays(oldest); got != tt.stays {
			t.Errorf("%s: stays is %v, want %v", tt.name, got, tt.stays)
		}
	}
}

func TestAnUploadIsAbandonedADayBeforeAPublishedSnapshot(t *testing.T) {
	published := time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)
	for age, want := range map[time.Duration]bool{-48 * time.Hour: false, 24 * time.Hour: false, 24*time.Hour + time.Second: true} {
		if got := UploadAbandoned(published.Add(-age), published); got != want {
			t.Errorf("%s older: abandoned is %v, want %v", age, got, want)
		}
	}
}
