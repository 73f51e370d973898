package model

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

type rollRun struct {
	name string
	Roll
}

var (
	mishaps   = []Fault{Kill, Kill, PowerCut, Silence, Slowness, Haste}
	anyPause  = []Fault{Kill, PowerCut, Silence, Slowness, Bloat, Leave, Reclone}
	reboots   = append([]Fault{Maintain, Maintain, Maintain}, anyPause...)
	justAKill = []Fault{Kill}
)

// These pass, and fail once the agent is broken in one way.
var (
	byWordAlone = Roll{Nodes: 3, Changes: []Setting{Old}, Bloated: true, NoKeys: true}
	byLockAlone = Roll{Nodes: 2, Changes: []Setting{NewFlags}, Faults: []Fault{Silence}, Budget: 1}
	oneIsDown   = Roll{Nodes: 3, Changes: []Setting{Old}, Bloated: true, Faults: []Fault{PowerCut}, Budget: 1}
	haltByWord  = Roll{Nodes: 2, Changes: []Setting{BrokenFlags}, NoKeys: true, Faults: justAKill, Budget: 1}
	threeRoll   = Roll{Nodes: 3, Changes: []Setting{NewFlags}}
	twoReboot   = Roll{Nodes: 2, Changes: []Setting{Old}, Rebooting: true, Faults: []Fault{Silence}, Budget: 1}
	threeReboot = Roll{Nodes: 3, Changes: []Setting{Old}, Rebooting: true, NoKeys: true}
	downAndUp   = Roll{Nodes: 2, Changes: []Setting{NewMinor, Old}}
)

var exploredRolls = []rollRun{
	{"1, a broken minor, corrected, and down, a kill", Roll{Nodes: 1, Changes: []Setting{BrokenMinor, NewMinor, Old}, Faults: justAKill, Budget: 1}},
	{"2, a minor up and down", downAndUp},
	{"2, a broken minor, corrected", Roll{Nodes: 2, Changes: []Setting{BrokenMinor, NewMinor}}},
	{"2, broken flags, no keys, a kill", haltByWord},
	{"2, new flags, a silent agent", byLockAlone},
	{"3, defragmenting while one leaves", Roll{Nodes: 3, Changes: []Setting{Old}, Bloated: true, Leaving: true}},
	{"3, new flags", threeRoll},
	{"3, defragmenting, no keys", byWordAlone},
	{"3, all reboot, no keys", threeReboot},
}

var deepRolls = []rollRun{
	{"2, new flags and defragmenting, a silent agent", Roll{Nodes: 2, Changes: []Setting{NewFlags}, Bloated: true, Faults: []Fault{Silence}, Budget: 1}},
	{"2, both reboot, a silent agent", twoReboot},
	{"3, defragmenting, a power cut", oneIsDown},
	{"2, a patch, 1 fault", Roll{Nodes: 2, Changes: []Setting{NewPatch}, Faults: []Fault{Kill, PowerCut, Slowness}, Budget: 1}},
	{"3, a broken patch", Roll{Nodes: 3, Changes: []Setting{BrokenPatch}}},
	{"3, defragmenting, leave", Roll{Nodes: 3, Changes: []Setting{Old}, Bloated: true, Faults: []Fault{Leave}, Budget: 1}},
}

func TestEveryOrderOfARoll(t *testing.T) {
	runs := exploredRolls
	if deep() {
		runs = slices.Concat(runs, deepRolls)
	}
	for _, r := range runs {
		t.Run(r.name, func(t *testing.T) {
			result, err := ExploreRoll(r.Roll)
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d states, %d looks", result.States, result.Looks)
		})
	}
}

var sampledRolls = []rollRun{
	{"1, broken, corrected", Roll{Nodes: 1, Changes: []Setting{BrokenMinor, NewMinor, Old}, Bloated: true, Faults: mishaps, Budget: 4}},
	{"2, broken, corrected", Roll{Nodes: 2, Changes: []Setting{BrokenPatch, NewMinor}, Bloated: true, Faults: mishaps, Budget: 4}},
	{"3, broken, corrected", Roll{Nodes: 3, Changes: []Setting{BrokenPatch, NewPatch}, Faults: mishaps, Budget: 4}},
	{"3, broken, one by one, no keys", Roll{Nodes: 3, Changes: []Setting{BrokenFlags, Old}, OneByOne: true, NoKeys: true, Faults: mishaps, Budget: 4}},
	{"3, a minor up, down and up", Roll{Nodes: 3, Changes: []Setting{NewMinor, Old, NewMinor}, OneByOne: true, Faults: mishaps, Budget: 5}},
	{"3, a broken minor in haste", Roll{Nodes: 3, Changes: []Setting{NewMinor, BrokenMinor, NewMinor}, OneByOne: true, Faults: []Fault{Haste, Haste, Kill}, Budget: 3}},
	{"3, what must be refused", Roll{Nodes: 3, Changes: []Setting{BadFlags, UnaskedMinor, SkippedMinor, NewPort}, Faults: mishaps, Budget: 6}},
	{"3, new CAs and power cuts", Roll{Nodes: 3, Changes: []Setting{NewCAs, NewFlags}, OneByOne: true, Faults: []Fault{PowerCut, PowerCut, Slowness}, Budget: 8}},
	{"3, all pauses", Roll{Nodes: 3, Changes: []Setting{NewPatch}, Bloated: true, Faults: anyPause, Budget: 4}},
	{"3, all pauses, no keys", Roll{Nodes: 3, Changes: []Setting{NewFlags}, Bloated: true, NoKeys: true, Faults: anyPause, Budget: 4}},
	{"5, all pauses", Roll{Nodes: 5, Changes: []Setting{NewMinor}, Bloated: true, Faults: anyPause, Budget: 5}},
	{"5, broken, all pauses, no keys", Roll{Nodes: 5, Changes: []Setting{BrokenPatch, Old}, Bloated: true, NoKeys: true, Faults: anyPause, Budget: 5}},
	{"2, reboots", Roll{Nodes: 2, Changes: []Setting{NewPatch}, Rebooting: true, Faults: append([]Fault{Maintain, Maintain}, mishaps...), Budget: 5}},
	{"3, reboots and all pauses", Roll{Nodes: 3, Changes: []Setting{NewMinor}, Bloated: true, Rebooting: true, Faults: reboots, Budget: 6}},
	{"3, reboots, broken, no keys", Roll{Nodes: 3, Changes: []Setting{BrokenPatch, NewPatch}, Rebooting: true, NoKeys: true, Faults: reboots, Budget: 6}},
	{"5, reboots and all pauses", Roll{Nodes: 5, Changes: []Setting{NewFlags}, Rebooting: true, Faults: reboots, Budget: 6}},
}

var (
	allUpgradeStates = []decide.UpgradeState{
		decide.Current, decide.Caching, decide.Cached, decide.InLine, decide.Snapshotting, decide.Downgrading, decide.Switching, decide.OnTrial,
		decide.Passed, decide.Reverting, decide.Halted, decide.Resuming, decide.EndingDowngrade, decide.Unlocking, decide.Rescuing, decide.Refreshing,
	}
	modelledPauses = []decide.PauseReason{decide.Defragmenting, decide.Removing, decide.Restarting, decide.Rebooting}
)

func TestRandomRolls(t *testing.T) {
	schedules := 12
	if deep() {
		schedules = 300
	}
	var reached RollResult
	// -run may pick only some of them.
	played := 0
	for _, r := range sampledRolls {
		t.Run(r.name, func(t *testing.T) {
			result, err := SampleRoll(r.Roll, 1, schedules)
			if err != nil {
				t.Fatal(err)
			}
			played++
			reached.Upgrades, reached.Pauses = append(reached.Upgrades, result.Upgrades...), append(reached.Pauses, result.Pauses...)
			t.Logf("%d schedules, %d moves, %d looks", schedules, result.States, result.Looks)
		})
	}
	if played < len(sampledRolls) {
		return
	}
	for _, state := range allUpgradeStates {
		if !slices.Contains(reached.Upgrades, state) {
			t.Errorf("no schedule reached the state %q", state)
		}
	}
	for _, why := range modelledPauses {
		if !slices.Contains(reached.Pauses, why) {
			t.Errorf("no schedule had a voter %s", why)
		}
	}
}

// Each case makes the agent break one rule, by doctoring its readings or leaving out a step.
func TestTheCheckOfRollsCanFail(t *testing.T) {
	for _, tc := range []struct {
		name   string
		roll   Roll
		doctor func(*decide.Seen)
		tamper func(*decide.Step)
		law    string
	}{
		{"the turn is granted without a second look, and the lock not taken", threeRoll, overlookClaims, skip(decide.TakeLock), "one pause"},
		{"without a key, claims are overlooked", byWordAlone, overlookClaims, nil, "one pause"},
		{"with a silent agent, the lock is not taken", byLockAlone, nil, skip(decide.TakeLock), "one pause"},
		{"with a silent agent, a reboot overlooks the lock", twoReboot, overlookTheLock, takeItOver, "one pause"},
		{"without a key, a reboot overlooks claims", threeReboot, overlookClaims, nil, "one pause"},
		{"the quorum check is skipped", oneIsDown, imagineAnswers, nil, "law 5"},
		{"a halted roll is ignored", haltByWord, overlookHalts, nil, "halt"},
		{"a downgrade is not enabled first", downAndUp, imagineADowngrade, nil, "versions"},
		{"the lock is never released", threeRoll, nil, skip(decide.ReleaseLock), "convergence"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.roll.Doctor, tc.roll.Tamper = tc.doctor, tc.tamper
			_, err := ExploreRoll(tc.roll)
			if found, ok := errors.AsType[*Counterexample](err); !ok || !strings.HasPrefix(found.Law, tc.law) || len(found.Story) == 0 {
				t.Fatalf("want a story that breaks %s, got: %v", tc.law, err)
			}
			t.Log(err)
		})
	}
}

func skip(effect decide.Effect) func(*decide.Step) {
	return func(s *decide.Step) {
		if s.Effect == effect {
			*s = decide.Step{Text: "skip the step to " + s.Text}
		}
	}
}

// overlookClaims leaves a second look nothing to find.
func overlookClaims(seen *decide.Seen) {
	for i := range seen.Answers {
		seen.Answers[i].Message.Turn.Busy = ""
	}
}

func overlookTheLock(seen *decide.Seen) {
	if seen.Records.Maintenance.Asking != "" {
		seen.Holder = 0
	}
}

// takeItOver has each of two members pass over the other's lock.
func takeItOver(s *decide.Step) {
	if s.Effect == decide.TakeLock {
		s.Lock.Passed = memberID(1-nodeOf(s.Lock.Member), 0)
	}
}

func overlookHalts(seen *decide.Seen) {
	for i := range seen.Answers {
		seen.Answers[i].Message.Turn.Halted = ""
	}
}

// imagineAnswers has every other member answer if any does.
func imagineAnswers(seen *decide.Seen) {
	heard := slices.IndexFunc(seen.Answers, func(a decide.Answered) bool { return a.Probe != nil })
	for i, a := range seen.Answers {
		if heard >= 0 && a.Probe == nil && !a.Self {
			probe := *seen.Answers[heard].Probe
			probe.MemberID, seen.Answers[i].Probe = memberID(i, 0), &probe
		}
	}
}

// imagineADowngrade shows an agent that is configured for the old minor a cluster which is ready for that.
func imagineADowngrade(seen *decide.Seen) {
	for _, a := range seen.Answers {
		if a.Probe != nil && seen.Config.Etcd.Version == settings[Old].pin {
			a.Probe.DowngradeTo, a.Probe.Storage = release(6, 0), release(6, 0)
		}
	}
}
