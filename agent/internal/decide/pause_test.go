package decide

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestWhenAVoterMayPause(t *testing.T) {
	for _, c := range []struct {
		answers               []bool
		restart, stop, remove bool
	}{
		{[]bool{true}, true, false, false},
		{[]bool{true, true}, true, false, true},
		{[]bool{true, false}, false, false, false},
		{[]bool{true, true, true}, true, true, true},
		{[]bool{true, true, false}, false, false, false},
		{[]bool{true, true, true, false}, false, false, true},
		{[]bool{true, true, true, true, false}, true, true, true},
		{nil, false, false, false},
	} {
		for reason, want := range map[PauseReason]bool{Restarting: c.restart, Defragmenting: c.restart, Adopting: c.restart, Stopping: c.stop, Removing: c.remove} {
			lock, verdict := MayPause(PauseFacts{Quorum: votersThatAnswer(c.answers...)}, Pause{reason, 1})
			if verdict.Stops() == want || (lock.Reason == reason) != want {
				t.Errorf("%s with %v: got %+v", reason, c.answers, verdict)
			}
		}
	}
}

func TestWhoseTurnStandsInTheWayOfAPause(t *testing.T) {
	q := votersThatAnswer(true, true, true, true, false)
	says := func(id record.ID, turn Turn) []PeerTurn { return []PeerTurn{{Name: "x", ID: id, Turn: turn}} }
	busy, halted := Turn{Busy: Defragmenting}, Turn{Halted: "it keeps exiting"}
	const free ChangeState = ""
	for name, c := range map[string]struct {
		turns                       []PeerTurn
		holder                      record.ID
		restart, defragment, remove ChangeState
	}{
		"nobody's turn":              {nil, 0, free, free, free},
		"a voter is about to pause":  {says(2, busy), 0, Queued, Queued, Queued},
		"a voter holds the lock":     {says(2, Turn{}), 2, Queued, Queued, Queued},
		"and its agent is silent":    {nil, 2, Waiting, Waiting, Waiting},
		"a reverted voter holds it":  {says(2, halted), 2, Waiting, free, free},
		"and is being defragmented":  {says(2, Turn{Halted: halted.Halted, Busy: Defragmenting}), 2, Waiting, Queued, Queued},
		"the member itself has it":   {says(1, busy), 1, free, free, free},
		"a silent voter has it":      {says(5, busy), 5, Queued, free, free},
		"a silent voter is pausing":  {says(5, busy), 0, Queued, Queued, free},
		"a former member left it on": {nil, 9, free, free, free},
	} {
		for reason, want := range map[PauseReason]ChangeState{Restarting: c.restart, Adopting: c.restart, Defragmenting: c.defragment, Removing: c.remove} {
			if _, verdict := MayPause(PauseFacts{Quorum: q, Turns: c.turns, Holder: c.holder}, Pause{reason, 1}); verdict.State != want {
				t.Errorf("%s, %s: got %+v, want %q", name, reason, verdict, want)
			}
		}
	}
}

func TestWithoutAKeyARestartNeedsEveryAgentsWord(t *testing.T) {
	q := votersThatAnswer(true, true, true)
	all := []PeerTurn{{ID: 2}, {ID: 3}}
	for _, c := range []struct {
		reason PauseReason
		turns  []PeerTurn
		want   bool
	}{{Restarting, all, true}, {Restarting, all[:1], false}, {Removing, nil, true}, {Defragmenting, nil, true}} {
		if lock, _ := MayPause(PauseFacts{Quorum: q, Turns: c.turns}, Pause{c.reason, 1}); lock.ByWord != c.want {
			t.Errorf("%s with %d agents: by word %t", c.reason, len(c.turns), lock.ByWord)
		}
	}
}
