package decide_test

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/scene"
)

// timed has the buckets of etcd's disk histograms, and counts so many more events that each took that long.
func timed(before decide.Histogram, events int64, took time.Duration) decide.Histogram {
	h := slices.Clone(before)
	if h == nil {
		for i := range 14 {
			h = append(h, decide.Bucket{UpTo: time.Millisecond << i})
		}
		h = append(h, decide.Bucket{UpTo: math.MaxInt64})
	}
	for i := range h {
		if took <= h[i].UpTo {
			h[i].Count += events
		}
	}
	return h
}

func TestThePercentileCountsOnlyWhatIsNew(t *testing.T) {
	old := timed(nil, 1000, 4*time.Second)
	for name, c := range map[string]struct {
		now  decide.Histogram
		want time.Duration
	}{
		"nothing":             {old, 0},
		"within one bucket":   {timed(old, 100, 300*time.Millisecond), 509440 * time.Microsecond},
		"one slow in 200":     {timed(timed(old, 199, time.Millisecond), 1, time.Second), 995 * time.Microsecond},
		"beyond every bucket": {timed(old, 1, time.Minute), 8192 * time.Millisecond},
	} {
		if got := c.now.P99(old).Round(time.Microsecond); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestSlownessWarnsOnlyWhileItLasts(t *testing.T) {
	const fast, slow = time.Millisecond, 600 * time.Millisecond
	idOfB := scene.Bootstrap.MemberID("b")
	fsync := func(s *decide.Sample) { s.Fsync = timed(s.Fsync, 10, slow) }
	peer := func(s *decide.Sample) {
		s.RoundTrips = map[record.ID]decide.Histogram{idOfB: timed(s.RoundTrips[idOfB], 1, slow)}
	}
	for name, c := range map[string]struct {
		slow    func(*decide.Sample)
		minutes int
		down    []string
		says    string
	}{
		"slow fsyncs":         {fsync, 12, nil, "WAL fsyncs is 1.01s (expected under 500ms)"},
		"slow commits":        {func(s *decide.Sample) { s.Commit = timed(s.Commit, 10, 300*time.Millisecond) }, 12, nil, "backend commits is 510ms"},
		"a slow peer":         {peer, 12, nil, "round trips to b is 1.02s"},
		"a stall":             {fsync, 3, nil, ""},
		"a peer that is gone": {peer, 12, []string{"b"}, ""},
	} {
		a, said := voting(), ""
		a.Down = c.down
		// A slow past, long ago, counts for nothing.
		a.Checkup.Sample.Fsync = timed(nil, 1e6, slow)
		a.run(6 * time.Minute)
		for minute := range 19 {
			s := &a.Checkup.Sample
			if s.Fsync = timed(s.Fsync, 10, fast); minute < c.minutes {
				c.slow(s)
			}
			if a.run(time.Minute); strings.Contains(a.says(), "slow") {
				said += a.says()
			}
			if said != "" && minute < 9 {
				t.Fatalf("%s: in minute %d it says %s", name, minute, said)
			}
		}
		if !strings.Contains(said, c.says) || c.says == "" && said != "" || strings.Contains(a.says(), "slow") {
			t.Errorf("%s: want %q for a while; it said %q, and ends with %q", name, c.says, said, a.says())
		}
	}
}

func TestARestartOfEtcdBeginsANewWindow(t *testing.T) {
	a := voting()
	a.Checkup.Sample.Fsync = timed(nil, 1000, time.Second)
	a.run(time.Minute).Checkup.Sample.Fsync = timed(nil, 10, time.Millisecond)
	a.run(time.Minute).Checkup.Sample.Fsync = timed(nil, 2000, time.Millisecond)
	if got := a.run(time.Minute).message.Status.Vitals.Latency.Fsync; got.Round(time.Microsecond) != 990*time.Microsecond {
		t.Errorf("got %s", got)
	}
}

func TestCheckupsSpareAStartAndComeSeldom(t *testing.T) {
	samples := func(a *agent) int {
		return len(slices.DeleteFunc(slices.Clone(a.Done), func(k decide.TaskKind) bool { return k != decide.SampleMetrics }))
	}
	a := rebooted().run(9 * time.Second)
	if samples(a) > 0 || slices.Contains(a.Done, decide.AskAccess) || slices.Contains(a.Done, decide.MeasureQuarantine) {
		t.Errorf("a start did %v", a.Done)
	}
	if n := samples(a.run(10 * time.Minute)); n < 18 || n > 21 {
		t.Errorf("ten minutes took %d samples", n)
	}
}

func TestWhatTheAgentTellsOfItsVitals(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*agent)
		holds  func(decide.Vitals) bool
		says   string
	}{
		"all well": {func(*agent) {}, func(v decide.Vitals) bool {
			return v == decide.Vitals{Size: 1 << 20, InUse: 1 << 20, Quota: 2 << 30, Voters: 3, Tolerance: 1, LockedOut: decide.No, QuarantineKnown: true}
		}, "[]"},
		"locked out": {func(a *agent) { a.Checkup.Access, a.Checkup.User = decide.NotRoot, "x" }, func(v decide.Vitals) bool { return v.LockedOut == decide.Yes }, "auth setup"},
		"even of etcd's status": {func(a *agent) { a.Checkup.Access, a.Down = decide.NotRoot, []string{"a", "b", "c"} },
			func(v decide.Vitals) bool { return v.LockedOut == decide.Yes && v.Voters == 0 }, "auth setup"},
		"readings that fail": {func(a *agent) { a.Broken[decide.AskAccess], a.Broken[decide.MeasureQuarantine] = errIO, errIO },
			func(v decide.Vitals) bool { return v.LockedOut == decide.Unknown && !v.QuarantineKnown }, "[]"},
		"a large quarantine": {func(a *agent) { a.Checkup.Quarantined = 3 << 30 }, func(v decide.Vitals) bool { return v.Quarantined == 3<<30 }, "quarantine purge"},
	} {
		a := voting()
		c.change(a)
		if a.run(40 * time.Second); !c.holds(a.message.Status.Vitals) || !strings.Contains(a.says(), c.says) {
			t.Errorf("%s: got %+v and %s", name, a.message.Status.Vitals, a.says())
		}
		a.Checkup = decide.Checkup{}
		if a.run(10 * time.Second); len(a.message.Status.Warnings) > 0 {
			t.Errorf("%s: once mended it says %s", name, a.says())
		}
	}
}
