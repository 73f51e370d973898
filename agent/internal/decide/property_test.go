package decide

import (
	"encoding/json"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func someReport(t *rapid.T, name string, usual func(string, ...trait) Report) Report {
	unmounted := func(name string, traits ...trait) Report {
		return Report{Name: name, Disk: Unavailable, Damage: record.Damage{Reason: "it is not mounted"}}
	}
	kind := rapid.SampledFrom([]func(string, ...trait) Report{usual, usual, usual, blank, founder, wiped, unmounted}).Draw(t, "disk")
	traits := []trait{
		holding(bootstrap), stopped, newDisk, moved, left, foreign, copyOfIt, joining, seed, knowing("a", "b"), knowing(),
		seesDead(bootstrap.MemberID("a")), accepted(proposalAmong(founder("a"), founder("b")), 5, "a", "b"),
	}
	return kind(name, rapid.SliceOfN(rapid.SampledFrom(traits), 0, 2).Draw(t, "traits")...)
}

// someFacts strays a little or a lot from a cluster of the usual members.
func someFacts(t *rapid.T, usual func(string, ...trait) Report) Facts {
	names := rapid.Permutation([]string{"a", "b", "c"}).Draw(t, "names")
	var peers []Report
	for _, name := range names[1:rapid.IntRange(1, 3).Draw(t, "members")] {
		if rapid.IntRange(0, 3).Draw(t, "silence") == 0 {
			peers = append(peers, silent(name))
		} else {
			peers = append(peers, someReport(t, name, usual))
		}
	}
	circumstances := []circumstance{
		storeUnknown, snapshots, auto, byDNS,
		quorum("a b c"), quorum("-a b c"), quorum("b c", unstartedLearner("a")), quorum("a b", startedLearner("c")),
		quorumIn(strangerID, "b", "c"), quorumIn(recoveredID, "b"),
		func(f *Facts) { f.AddressIsLocal = Unknown },
		func(f *Facts) { f.Unrecorded = true },
		func(f *Facts) { f.External = true },
		func(f *Facts) { f.CannotStart = Obstacle{"wrong version", "fix it", true} },
		func(f *Facts) { f.CannotInstall = Obstacle{"no room", "purge", false} },
	}
	return among(someReport(t, names[0], usual), peers...).and(rapid.SliceOfN(rapid.SampledFrom(circumstances), 0, 3).Draw(t, "circumstances")...)
}

// forManyFacts draws several cases in each of rapid's, because most properties concern few of them.
func forManyFacts(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			property(t)
		}
	})
}

func TestUnknownNeverLeadsToACharterOrARecovery(t *testing.T) {
	forManyFacts(t, func(t *rapid.T) {
		f := someFacts(t, blank)
		plan := Membership(f)
		unknownPeer := slices.ContainsFunc(f.Peers, func(p Peer) bool { return p.Agent == nil || p.Agent.Disk == Unavailable })
		for _, s := range plan.Steps {
			if len(s.Record.Bootstraps) > len(f.Self.Record.Bootstraps) && (unknownPeer || f.Store.Trace != No || f.AddressIsLocal != Yes) {
				t.Fatalf("a charter is stored: %s", plan.Reason)
			}
			if s.Record.Proposal.Token == f.Fresh && unknownPeer {
				t.Fatalf("a recovery is ordered: %s", plan.Reason)
			}
		}
		if plan.has(StageFounder) && (f.Self.Disk != Blank || !stored(f.Self.Record, bootstrap.Token)) {
			t.Fatalf("a disk that is %s launches with the charters %v", f.Self.Disk, f.Self.Record.Bootstraps)
		}
	})
}

func TestEveryPlanExplainsItselfAndLeavesTheFactsAlone(t *testing.T) {
	requests := []record.Request{{}, {}, {Command: record.Leave}, {Command: record.Reclone}, {Command: record.Recover, Token: "asked", Lost: []string{"c"}}}
	forManyFacts(t, func(t *rapid.T) {
		f := someFacts(t, founder).and(request(rapid.SampledFrom(requests).Draw(t, "request")))
		before, _ := json.Marshal(f)
		plan := Membership(f)
		if stuck := plan.Action == Wait || plan.Action == Refuse; plan.Reason == "" || plan.Rule == "" || (stuck && plan.Next == "") {
			t.Fatalf("the plan is %+v", plan)
		}
		if slices.ContainsFunc(plan.Steps, func(s Step) bool { return s.Text == "" }) {
			t.Fatalf("a step has no text: %+v", plan.Steps)
		}
		if after, _ := json.Marshal(f); string(after) != string(before) {
			t.Fatalf("Decide changed the facts to %s", after)
		}
	})
}

func TestAnIntactListedMemberIsStoppedOnlyByARecovery(t *testing.T) {
	forManyFacts(t, func(t *rapid.T) {
		f := someFacts(t, founder)
		self := f.Self.Record
		q, hasQuorum := f.QuorumOf(self.Launch.ClusterID)
		recovery := slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.Proposal.Exists() || r.Record.Lineage.Generation > 0 })
		if f.Self.Disk != Intact || self.Left || recovery || (hasQuorum && !q.lists(self.Launch.MemberID)) {
			return
		}
		if plan := Membership(f); plan.has(StopEtcd, SetAside) && (hasQuorum || plan.Action != Recover) {
			t.Fatalf("%s (%s)", summary(plan), plan.Reason)
		}
	})
}
