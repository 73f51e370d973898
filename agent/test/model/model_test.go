package model

import (
	"errors"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// A search makes much garbage. The quick runs are small enough to collect it less often.
func TestMain(m *testing.M) {
	if !deep() {
		debug.SetGCPercent(300)
	}
	m.Run()
}

var (
	crashes   = []Fault{Kill, PowerCut, Blackout}
	losses    = []Fault{EmptyData, LoseVolume, LoseMachine, CopyVolume}
	staleness = []Fault{Partition, Silence, EarlyRead, StaleReport, LostReply, Slowness}
	changes   = []Fault{Removal, Move, MoveAll}
	commands  = []Fault{Leave, Reclone, Recover}
	backups   = []Fault{Snapshot, Drill, Neighbour, SeedFails}
	unasked   = slices.Concat(crashes, losses, staleness, changes, backups)
	all       = slices.Concat(unasked, commands)
)

type run struct {
	name string
	Scenario
}

var (
	// Two founders may serve and be lost before the third has seen them.
	lostFounders = Scenario{Nodes: 3, Faults: []Fault{LoseOthers}, Budget: 1}
	// A member that is only cut off is declared lost, and comes back.
	wronglyLost = Scenario{Nodes: 3, Running: true, Faults: []Fault{Partition, Recover}, Budget: 2, InOrder: true}
	// b is told to recover at any moment of the restore that a has ordered.
	overlapping = Scenario{Nodes: 3, Running: true, only: []move{{fault: Recover, node: 0, arg: askRestore}, {fault: Recover, node: 1, arg: askRecover}}, Budget: 2}
)

var quickRuns = []run{
	{"1 blank, any 3", Scenario{Nodes: 1, Faults: all, Budget: 3}},
	{"1 blank, auto, any 3", Scenario{Nodes: 1, Store: true, AutoRecover: true, Faults: all, Budget: 3}},
	{"2 blank, 2 unasked", Scenario{Nodes: 2, Faults: unasked, Budget: 2}},
	{"2 running, any 2", Scenario{Nodes: 2, Running: true, Faults: all, Budget: 2}},
	{"2 running, auto, any 2", Scenario{Nodes: 2, Running: true, Store: true, AutoRecover: true, Faults: all, Budget: 2}},
	{"3 blank, 1 unasked", Scenario{Nodes: 3, Faults: unasked, Budget: 1}},
	{"3 blank, lost founders", lostFounders},
	{"3 running, a wrong --lost", wronglyLost},
	{"3 running, a recover during a restore", overlapping},
	{"3 running, any 1", Scenario{Nodes: 3, Running: true, Store: true, Faults: all, Budget: 1}},
	{"3 running, 2 losses or kills", Scenario{Nodes: 3, Running: true, Faults: []Fault{LoseMachine, Kill}, Budget: 2}},
	{"3 running, auto, 2 losses", Scenario{Nodes: 3, Running: true, Store: true, AutoRecover: true, Faults: []Fault{LoseVolume}, Budget: 2}},
	{"2 running, auto, a shared store", Scenario{Nodes: 2, Running: true, Store: true, AutoRecover: true, Faults: slices.Concat(backups, []Fault{PowerCut, LoseMachine}), Budget: 3}},
	{"1 grows to 3, 1 more fault", Scenario{Nodes: 3, Spare: 2, Running: true, Faults: []Fault{ScaleOut, Kill, LostReply}, Budget: 2}},
	{"3 shrink to 1, 1 more fault", Scenario{Nodes: 3, Running: true, Store: true, Faults: slices.Concat([]Fault{ScaleIn, LoseVolume}, crashes, staleness), Budget: 2}},
}

var deepRuns = []run{
	{"2 running, 3 unasked", Scenario{Nodes: 2, Running: true, Faults: unasked, Budget: 3}},
	{"2 running, DNS, any 2", Scenario{Nodes: 2, Running: true, DNS: true, AutoRecover: true, Faults: all, Budget: 2}},
	{"3 running, any 2 recovers", Scenario{Nodes: 3, Running: true, Faults: []Fault{Recover}, Budget: 2}},
	{"3 blank, any 1", Scenario{Nodes: 3, Faults: all, Budget: 1}},
	{"3 blank, 2 losses or kills", Scenario{Nodes: 3, Faults: []Fault{LoseMachine, Kill}, Budget: 2}},
	{"1 blank, auto, any 4", Scenario{Nodes: 1, Store: true, AutoRecover: true, Faults: all, Budget: 4}},
}

func deep() bool { return os.Getenv("ETCDBOOT_MODEL") == "deep" }

func TestEveryOrderOfEvents(t *testing.T) {
	runs := quickRuns
	if deep() {
		runs = slices.Concat(runs, deepRuns)
	}
	for _, r := range runs {
		t.Run(r.name, func(t *testing.T) {
			result, err := Explore(r.Scenario)
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d states, %d decisions", result.States, result.Decisions)
		})
	}
}

// modelledRules are all rules but those for what is not modelled: missing and foreign disks, obstacles, external membership and twins.
var modelledRules = []decide.Rule{
	decide.RuleRequest, decide.RuleLeft, decide.RuleRecovering, decide.RuleSplitBrain, decide.RuleSuperseded,
	decide.RuleRemoved, decide.RuleRemovedOften, decide.RuleOtherCluster, decide.RuleQuorumGone, decide.RuleIntact,
	decide.RuleListed, decide.RuleNotListed, decide.RuleAllBlank, decide.RuleNoQuorum,
}

func TestRandomSchedules(t *testing.T) {
	schedules := 200
	if deep() {
		schedules = 2000
	}
	growing := slices.Concat(all, []Fault{ScaleOut, ScaleOut, ScaleOut, ScaleOut, ScaleOut})
	var reached []decide.Rule
	runs := []run{
		{"2 running, 8 faults", Scenario{Nodes: 2, Running: true, Store: true, Faults: all, Budget: 8}},
		{"3 blank, DNS, 8 faults", Scenario{Nodes: 3, DNS: true, Store: true, Faults: all, Budget: 8}},
		{"3 running, auto, 8 faults", Scenario{Nodes: 3, Running: true, Store: true, AutoRecover: true, Faults: all, Budget: 8}},
		{"3 running, 12 removals", Scenario{Nodes: 3, Running: true, Faults: []Fault{Removal, Kill}, Budget: 12}},
		{"3 grow to 5, 6 faults", Scenario{Nodes: 5, Spare: 2, Running: true, Faults: growing, Budget: 6}},
		{"5 blank, 6 faults", Scenario{Nodes: 5, Faults: all, Budget: 6}},
		{"5 running, auto, 6 faults", Scenario{Nodes: 5, Running: true, Store: true, AutoRecover: true, Faults: all, Budget: 6}},
	}
	// -run may pick only some of them.
	played := 0
	for _, r := range runs {
		t.Run(r.name, func(t *testing.T) {
			result, err := Sample(r.Scenario, 1, schedules)
			if err != nil {
				t.Fatal(err)
			}
			played++
			reached = append(reached, result.Rules...)
			t.Logf("%d schedules, %d moves", schedules, result.States)
		})
	}
	for _, rule := range modelledRules {
		if played == len(runs) && !slices.Contains(reached, rule) {
			t.Errorf("no schedule reached the rule %s", rule)
		}
	}
}

// Each case makes the agent break one rule, by doctoring its facts.
func TestTheCheckCanFail(t *testing.T) {
	replaced := []Fault{LoseMachine}
	growing := Scenario{Nodes: 3, Spare: 2, Running: true, Faults: []Fault{PowerCut, ScaleOut}, Budget: 2}
	for _, tc := range []struct {
		name     string
		scenario Scenario
		doctor   func(*decide.Facts)
		law      string
	}{
		{"a majority may found", growing, forgetASilentMinority, "law 2"},
		{"silence counts as blank", growing, takeSilenceForBlank, "law 2"},
		{"every charter can be voided", lostFounders, voidEveryBootstrap, "law 2"},
		{"a peer's word of a successor is ignored", wronglyLost, ignoreSuccessors, "law 2"},
		{"a token is reused", Scenario{Nodes: 1, Faults: replaced, Budget: 1}, func(f *decide.Facts) { f.Fresh = "same" }, "law 3"},
		{"a copy counts as intact", Scenario{Nodes: 3, Running: true, Faults: []Fault{CopyVolume}, Budget: 1}, trustACopy, "law 3"},
		{"every member counts as answering", Scenario{Nodes: 3, Running: true, Faults: []Fault{PowerCut, Leave}, Budget: 2}, assumeAnswers, "law 5"},
		{"loss is accepted unasked", Scenario{Nodes: 1, Running: true, Store: true, Faults: replaced, Budget: 1}, assumeAuto, "lost writes"},
		{"an unread store counts as empty", Scenario{Nodes: 1, Running: true, Store: true, AutoRecover: true, Faults: []Fault{CopyVolume, Silence}, Budget: 2},
			takeAnUnreadStoreForEmpty, "lost writes"},
		{"a learner never looks ready", Scenario{Nodes: 3, Running: true, Faults: replaced, Budget: 1}, hideLearnerNames, "convergence"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			tc.scenario.Doctor, tc.scenario.Seek = tc.doctor, tc.law
			_, err := Explore(tc.scenario)
			var found *Counterexample
			if !errors.As(err, &found) || !strings.HasPrefix(found.Law, tc.law) || len(found.Story) == 0 {
				t.Fatalf("want a story that breaks %s, got: %v", tc.law, err)
			}
			t.Log(err)
		})
	}
}

// The source was once chosen after the proposal, by ranking all that the store held.
func TestRankingTheStoreAfterTheOrderIsCaught(t *testing.T) {
	for law, scenario := range map[string]Scenario{
		"law 12":      {Nodes: 2, Running: true, Store: true, Faults: []Fault{Drill, LoseVolume}, Budget: 2},
		"own history": {Nodes: 1, Running: true, Store: true, AutoRecover: true, Faults: []Fault{Neighbour, LoseVolume}, Budget: 2},
	} {
		t.Run(law, func(t *testing.T) {
			if _, err := Explore(scenario); err != nil {
				t.Fatal(err)
			}
			scenario.Tamper = rankTheStore
			_, err := Explore(scenario)
			if found, ok := errors.AsType[*Counterexample](err); !ok || !strings.HasPrefix(found.Law, law) {
				t.Fatalf("want a story that breaks %s, got: %v", law, err)
			}
			t.Log(err)
		})
	}
}

func rankTheStore(f decide.Facts, plan *decide.Plan) {
	for i := range plan.Steps {
		seed := &plan.Steps[i].Seed
		if plan.Steps[i].Effect != decide.StageSeed || seed.Proposal.Source != (record.Source{}) || !seed.Proposal.AcceptLoss {
			continue
		}
		for _, c := range f.Store.Clusters {
			related := c.ClusterID == f.Self.Record.Launch.ClusterID || c.Lineage.Generation > f.Self.Record.Lineage.Generation
			if len(c.Snapshots) > 0 && (related || !seed.FromSurvivor) && c.Snapshots[0].Revision > seed.Proposal.Fallback.Revision {
				seed.Proposal.Fallback = record.Fallback{Name: c.Snapshots[0].Name, Revision: c.Snapshots[0].Revision}
			}
		}
		if !seed.FromSurvivor {
			seed.Source.Snapshot = seed.Proposal.Fallback.Name
		}
	}
}

func takeAnUnreadStoreForEmpty(f *decide.Facts) {
	if f.Store.Trace == decide.Unknown {
		f.Store = decide.Store{Trace: decide.No}
	}
}

func forgetASilentMinority(f *decide.Facts) {
	slots := slices.DeleteFunc(slices.Clone(f.Self.Slots), func(s record.Slot) bool {
		return slices.ContainsFunc(f.Peers, func(p decide.Peer) bool { return p.Name == s.Name && p.Agent == nil })
	})
	if len(slots) <= len(f.Self.Slots)/2 || f.Self.Disk != decide.Blank || len(f.Quorums) > 0 {
		return
	}
	f.Self.Slots = slots
	for _, p := range f.Peers {
		if p.Agent != nil {
			p.Agent.Slots = slots
		}
	}
}

// takeSilenceForBlank imagines a blank disk behind each silent peer, which agrees to anything.
func takeSilenceForBlank(f *decide.Facts) {
	if f.Self.Disk != decide.Blank {
		return
	}
	bootstrap := record.BootstrapProposal{Token: "imagined", Slots: slices.Clone(f.Self.Slots)}
	bootstrap.Slots[index(f.Self.Name)].Disk = f.Self.Record.Disk
	for i, p := range f.Peers {
		if p.Agent == nil {
			agreeable := record.Volume{Disk: record.DiskID("imagined-" + p.Name), Bootstraps: []record.BootstrapProposal{bootstrap}}
			f.Peers[i].Agent = &decide.Report{Name: p.Name, PeerURL: p.PeerURL, Disk: decide.Blank, Slots: f.Self.Slots, Record: agreeable}
		}
		bootstrap.Slots[index(p.Name)].Disk = f.Peers[i].Agent.Record.Disk
	}
}

// voidEveryBootstrap has blank disks give up any bootstrap proposal that names a disk which is gone, for one that names those present.
func voidEveryBootstrap(f *decide.Facts) {
	reports := []*decide.Report{&f.Self}
	for _, p := range f.Peers {
		reports = append(reports, p.Agent)
	}
	if slices.ContainsFunc(reports, func(r *decide.Report) bool { return r == nil || r.Disk != decide.Blank }) {
		return
	}
	var slots []record.Slot
	for _, r := range reports {
		slots = append(slots, record.Slot{Name: r.Name, PeerURL: r.PeerURL, Disk: r.Record.Disk})
	}
	slices.SortFunc(slots, func(a, b record.Slot) int { return strings.Compare(a.Name, b.Name) })
	for _, r := range reports {
		if bootstrap, ok := r.Record.Bootstrap(); ok && !slices.Equal(bootstrap.Slots, slots) {
			r.Record.Bootstraps = append(slices.Clone(r.Record.Bootstraps), record.BootstrapProposal{Token: "after-" + bootstrap.Token, Slots: slots})
		}
	}
}

// ignoreSuccessors keeps from an intact member, unless it takes part in a recovery, what its peers know of one.
func ignoreSuccessors(f *decide.Facts) {
	if f.Self.Disk != decide.Intact || f.Self.Record.Proposal.Exists() {
		return
	}
	for _, p := range f.Peers {
		if p.Agent != nil && p.Agent.Record.Launch.ClusterID != f.Self.Record.Launch.ClusterID {
			p.Agent.Record.Lineage.Ancestors = nil
		}
	}
}

func trustACopy(f *decide.Facts) {
	if f.Self.Damage.Readable {
		f.Self.Disk = decide.Intact
	}
}

func assumeAnswers(f *decide.Facts) {
	for _, q := range f.Quorums {
		for i := range q.Members {
			q.Members[i].Answers = q.Members[i].Answers || f.Request.Command == record.Leave
		}
	}
}

func assumeAuto(f *decide.Facts) { f.AutoRecover = true }

func hideLearnerNames(f *decide.Facts) {
	for _, q := range f.Quorums {
		for i, m := range q.Members {
			if m.Learner {
				q.Members[i].Name = ""
			}
		}
	}
}
