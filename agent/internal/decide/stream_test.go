package decide_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// shipper is an agent whose stream, unlike its other tasks, goes on.
type shipper struct {
	*agent
	// running is the stream's key, and stored the revision of the store's best.
	running          string
	revision, stored int64
	starts, saves    int
}

func shipping() *shipper {
	s := &shipper{agent: voting(), revision: 10}
	s.Leader, s.Seen.Config.BackupEvery, s.Seen.Config.StreamEvery = "a", time.Hour, 5*time.Second
	s.Own = func(p *decide.Probe) { p.Revision = s.revision }
	return s.run(10 * time.Second).report(decide.Result{Shipped: decide.Shipped{From: 10, Revision: 10}})
}

func (s *shipper) run(d time.Duration) *shipper {
	for end := s.now.Add(d); s.now.Before(end); {
		if s.Seen.Busy = nil; s.running != "" {
			s.Seen.Busy = []decide.TaskKind{decide.ShipChanges}
		}
		s.turn()
		for _, t := range s.round.Plan.Tasks {
			if t.Kind == decide.ShipChanges && s.running != t.Key {
				if s.running = t.Key; !t.Stop {
					s.starts++
				}
			}
		}
		s.results = slices.DeleteFunc(s.results, func(r decide.Result) bool { return r.Kind == decide.ShipChanges })
		for i, r := range s.results {
			if r.Kind == decide.SaveSnapshot && r.Err == nil {
				s.stored, s.saves = s.revision, s.saves+1
			}
			if (r.Kind == decide.SaveSnapshot || r.Kind == decide.CheckStore) && s.stored > 0 {
				s.results[i].Snapshots, s.results[i].Revision = []time.Time{s.now}, s.stored
			}
		}
	}
	return s
}

func (s *shipper) report(r decide.Result) *shipper {
	if r.Kind, r.Key = decide.ShipChanges, s.running; r.Err != nil {
		s.running = ""
	}
	s.results = append(s.results, r)
	return s.run(time.Millisecond)
}

func TestWhoShipsTheChanges(t *testing.T) {
	for name, tc := range map[string]struct {
		then    func(*shipper)
		ships   bool
		warning string
	}{
		"the leader, for as long as it takes": {func(s *shipper) { s.run(30 * time.Minute) }, true, ""},
		"not once another leads":              {func(s *shipper) { s.Leader = "b" }, false, ""},
		"not with the stream off":             {func(s *shipper) { s.Seen.Config.StreamEvery = 0 }, false, ""},
		"not under a CORRUPT alarm": {func(s *shipper) {
			s.Own = func(p *decide.Probe) { p.Errors = []string{"memberID:1 alarm:CORRUPT"} }
		}, false, "data is in doubt"},
		"again after one failure":     {func(s *shipper) { s.report(decide.Result{Err: errIO}) }, true, ""},
		"with a warning after two":    {func(s *shipper) { s.revision++; s.report(decide.Result{Err: errIO}).report(decide.Result{Err: errIO}) }, true, "input/output error"},
		"with one if the store hangs": {func(s *shipper) { s.revision++; s.run(2 * time.Minute) }, true, "lacks the changes since"},
	} {
		s := shipping()
		if s.starts != 1 || s.saves != 1 {
			t.Fatalf("it began with %d streams and %d snapshots", s.starts, s.saves)
		}
		tc.then(s)
		warnings := strings.Join(s.run(4*time.Second).message.Status.Warnings, "; ")
		if (s.running != "") != tc.ships || !strings.Contains(warnings, tc.warning) || tc.warning == "" && warnings != "" {
			t.Errorf("%s: it ships %q, and warns %q", name, s.running, warnings)
		}
	}
}

func TestTheLagOfTheStream(t *testing.T) {
	s := shipping()
	s.revision = 17
	if got := s.run(20 * time.Second).message.Status; got.Stream.Behind != 7 || got.Observed.Sub(got.Stream.Current) < 15*time.Second {
		t.Errorf("behind: %+v at %s", got.Stream, got.Observed)
	}
	if got := s.report(decide.Result{Shipped: decide.Shipped{From: 10, Revision: 17}}).message.Status; got.Stream != (decide.Stream{Revision: 17, Current: got.Observed}) {
		t.Errorf("caught up: %+v at %s", got.Stream, got.Observed)
	}
}

func TestAStreamWithAGapGetsOneSnapshotAndNoStorm(t *testing.T) {
	s := shipping()
	s.revision = 50
	if s.report(decide.Result{Shipped: decide.Shipped{From: 50, Revision: 50}}).run(time.Minute); s.saves != 2 || s.stored != 50 {
		t.Fatalf("%d snapshots, the last at %d", s.saves, s.stored)
	}
	s.Broken[decide.SaveSnapshot], s.revision, s.Done = errIO, 90, nil
	s.report(decide.Result{Shipped: decide.Shipped{From: 90, Revision: 90}}).run(time.Minute)
	if tries := len(slices.DeleteFunc(s.Done, func(k decide.TaskKind) bool { return k != decide.SaveSnapshot })); tries < 2 || tries > 8 {
		t.Errorf("a snapshot that fails was tried %d times in a minute", tries)
	}
	if got := s.message.Status; got.Observed.Sub(got.Stream.Current) < 50*time.Second {
		t.Errorf("changes that nothing can restore count as shipped: %+v at %s", got.Stream, got.Observed)
	}
}

func TestTheLeaderReplacesASnapshotThatHasGone(t *testing.T) {
	s := shipping()
	s.stored = 0
	if s.run(70 * time.Second); s.saves != 2 {
		t.Errorf("it has taken %d snapshots", s.saves)
	}
}

func TestSnapshotsOnTheVolume(t *testing.T) {
	for name, tc := range map[string]struct {
		prepare      func(*agent)
		saves, trims bool
	}{
		"with no store, even on a follower": {func(a *agent) { a.Leader = "b" }, true, true},
		"not with a store":                  {func(a *agent) { a.Seen.Config.BackupEvery = time.Hour }, false, false},
		"but those that are left make room": {func(a *agent) {
			a.Seen.Config.BackupEvery, a.Seen.Records.Space = time.Hour, decide.Space{Free: 100 << 20, Total: 1 << 30}
		}, false, true},
	} {
		a := rebooted()
		tc.prepare(a)
		if a.run(50 * time.Second); slices.Contains(a.Done, decide.SaveOnVolume) {
			t.Errorf("%s: a snapshot is taken while the cluster boots", name)
		}
		// The scene's volume never shows the snapshot, which must not bring another at once.
		a.run(3 * time.Minute)
		saves := len(slices.DeleteFunc(slices.Clone(a.Done), func(k decide.TaskKind) bool { return k != decide.SaveOnVolume }))
		if saves > 1 || (saves == 1) != tc.saves || slices.Contains(a.Done, decide.TrimVolume) != tc.trims {
			t.Errorf("%s: it did %v", name, slices.Compact(a.Done))
		}
	}
}

func TestAMemberThatStallsNowAndThenStillKeepsSnapshots(t *testing.T) {
	a := rebooted()
	for range 10 {
		a.run(30 * time.Second).Down = []string{"b", "c"}
		a.run(2 * time.Second).Down = nil
	}
	if !slices.Contains(a.Done, decide.SaveOnVolume) {
		t.Errorf("it did %v", slices.Compact(a.Done))
	}
}
