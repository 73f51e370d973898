package decide_test

import (
	"slices"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestAnAgentThatHasYetToDecideGivesNoWord(t *testing.T) {
	q := decide.Quorum{Members: []decide.Member{{Member: record.Member{ID: 1, Name: "a"}, Answers: true}, {Member: record.Member{ID: 2, Name: "b"}, Answers: true}}}
	report := &decide.Report{Record: record.Volume{Launch: record.Launch{MemberID: 2}}}
	for phase, want := range map[record.Phase]bool{"": false, record.Waiting: true, record.Voting: true} {
		turns := decide.TurnsOf(q, 1, map[string]decide.Message{"b": {Report: report, Status: decide.Status{Phase: phase}}})
		if lock, _ := decide.MayPause(decide.PauseFacts{Quorum: q, Turns: turns}, decide.Pause{Reason: decide.Restarting, Member: 1}); lock.ByWord != want {
			t.Errorf("in the phase %q: by word %t", phase, lock.ByWord)
		}
	}
}

func (a *agent) turnUntil(t *testing.T, state decide.UpgradeState) {
	t.Helper()
	for range 100 {
		if a.turn().round.View.Upgrade.State == state {
			return
		}
	}
	t.Fatalf("it went through %v, and never reached %s", a.states, state)
}

func TestOnlyAFailureOfItsOwnHaltsAChangeThatIsPutBack(t *testing.T) {
	for name, c := range map[string]struct {
		interrupt func(*agent)
		halts     bool
	}{
		"it was taken out too early": {func(a *agent) { a.Seen.Config.Etcd.Flags = nil }, false},
		"it kept exiting":            {func(a *agent) { a.Crash(); a.Crash() }, true},
	} {
		a := voting()
		a.setFlag()
		a.turnUntil(t, decide.Switching)
		a.Down = []string{"a"}
		c.interrupt(a)
		a.turnUntil(t, decide.Reverting)
		a.Down = nil
		a.setFlag()
		if a.run(2 * time.Minute); slices.Contains(a.states, decide.Halted) != c.halts || slices.Contains(a.states, decide.Passed) == c.halts {
			t.Errorf("%s: it went through %v", name, a.states)
		}
	}
}

func TestANewMemberTakesTheKeptEtcdWhileTheRollIsHalted(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*agent)
		kept bool
	}{
		"nothing has failed": {func(*agent) {}, false},
		"another has failed": {func(a *agent) { a.Turns["b"] = decide.Turn{Halted: "it crashed"} }, true},
		"this one has failed": {func(a *agent) {
			a.turnUntil(t, decide.Switching)
			a.Crash()
			a.Crash()
			a.turnUntil(t, decide.Halted)
		}, true},
	} {
		a := voting()
		a.setFlag()
		c.then(a)
		a.request(record.Request{Command: record.Reclone})
		if v, _ := a.look(); v.Choice.NewMember.Same(v.Choice.State.Working) != c.kept {
			t.Errorf("%s: it would join with %+v", name, v.Choice.NewMember)
		}
	}
}

func TestACommandDoesNotSpoilATrial(t *testing.T) {
	for _, r := range []record.Request{{Command: record.Reclone}, {Command: record.Leave}, {Command: record.Leave, Target: "c"}} {
		a := voting()
		a.setFlag()
		a.turnUntil(t, decide.Switching)
		a.request(r)
		if a.run(5 * time.Second); !slices.Contains(a.states, decide.Passed) || !slices.Contains(a.Taken, decide.RemoveMember) {
			t.Errorf("%s %s: it went through %v, and says %s", r.Command, r.Target, a.states, a.says())
		}
	}
}

func TestAVoterThatMayOnlySeemDownIsRemovedThroughTheGate(t *testing.T) {
	for busy, want := range map[decide.PauseReason]bool{"": true, decide.Defragmenting: false} {
		a := voting()
		a.Down, a.Turns["b"] = []string{"c"}, decide.Turn{Busy: busy}
		a.request(record.Request{Command: record.Leave, Target: "c"})
		if a.run(time.Second); slices.Contains(a.Taken, decide.RemoveMember) != want {
			t.Errorf("while b is %q it took %v", busy, a.Taken)
		}
	}
}
