package decide

import (
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const orders = "recover quorum-gone: stop-etcd save-record"

func TestWhenARecoveryBegins(t *testing.T) {
	two := knowing("a", "b")
	movedBAsListed := func(r *Report) {
		r.Record.Members[slices.IndexFunc(r.Record.Members, func(m record.Member) bool { return m.Name == "b" })].PeerURL = url("new-b")
	}
	check(t, []decision{
		{"one of two voters is lossless", among(founder("a", two), wiped("b", two)), orders, "every acknowledged write"},
		{"the survivor leads", among(wiped("a", two), founder("b", two)), "recover quorum-gone:", "b is to begin"},
		{"one of three is not", among(founder("a", stopped), wiped("b"), wiped("c")), "wait quorum-gone: start-etcd", "may lose"},
		{"unless recovery is auto", among(founder("a"), wiped("b"), wiped("c")).and(auto), orders, "accepts"},
		{"silence is not loss", among(founder("a"), wiped("b"), silent("c")).and(auto), "restart intact:", ""},
		{"a blank disk at a fixed address is loss", among(founder("a", two), blank("b", newDisk)), orders, ""},
		{"behind a DNS name it is not", among(founder("a", two), blank("b", newDisk)).and(byDNS), "restart intact:", ""},
		{"nor is a founder that has yet to launch", among(founder("a", two), blank("b", holding(bootstrap))), "restart intact:", ""},
		{"a copy is no proof", among(founder("a", knowing("a"), copyOfIt)), "wait quorum-gone:", "may lose"},
		{"only snapshots survive", among(blank("a"), blank("b"), blank("c")).and(snapshots), "wait quorum-gone:", "may lose"},
		{"and recovery is auto", among(blank("a"), blank("b"), blank("c")).and(snapshots, auto), "recover quorum-gone: save-record", ""},
		{"nothing survives", among(wiped("a"), wiped("b"), wiped("c")).and(auto), "wait quorum-gone:", "neither data nor a snapshot"},
		{"the store cannot say", among(wiped("a"), wiped("b"), wiped("c")).and(auto, storeUnknown), "wait quorum-gone:", "403"},

		{"every address is new", among(founder("a", moved), founder("b", moved), founder("c", moved)), orders, "new address"},
		{"every address is new, and one disk", among(founder("a", moved), founder("b", moved), blank("c", moved, newDisk)), orders, "new address"},
		{"one member stayed", among(founder("a", moved), founder("b", moved), founder("c")), "restart intact:", ""},
		{"one record knows of an earlier move", among(founder("a", two, moved), founder("b", two, moved, movedBAsListed)), "restart intact:", ""},

		{"a removed member's old list hides no loss", among(founder("a"), founder("b", knowing("b", "c")), wiped("c")), orders, "c lost the data of 1 of 2"},
		{"a copy's old list spoils no lossless recovery", among(founder("b", two), founder("a", knowing("a"), copyOfIt)),
			"recover quorum-gone:", "every acknowledged write"},
		{"etcd's own list is recorded first", among(founder("a", two), wiped("b"), founder("c")).and(func(f *Facts) { f.LocalMembers = founders("a", "b", "c") }),
			"restart intact: save-record", ""},
	})
}

func TestFollowingAnOrder(t *testing.T) {
	const builds = "recover recovering: stage-seed set-aside activate start-etcd"
	two := knowing("a", "b")
	all := proposalAmong(founder("a"), founder("b"), founder("c"))
	at := func(index uint64) trait { return accepted(all, index, "a", "b", "c") }
	pair := proposalAmong(founder("a"), wiped("b"))
	lossy := pair
	lossy.AcceptLoss = true
	lostB := func(o record.RecoveryProposal) Report { return wiped("b", accepted(o, 0)) }
	reconfiguring := func(r *Report) { r.Position.Reconfiguring = true }
	check(t, []decision{
		{"etcd stops before the promise", among(founder("b"), founder("a", at(9)), founder("c")), "recover recovering: stop-etcd save-record", "a has begun a recovery"},
		{"a promise holds alone", among(founder("a", at(9)), silent("b"), silent("c")), "wait recovering:", "b is silent"},
		{"all must promise", among(founder("a", at(9)), founder("b", at(9)), founder("c")), "wait recovering:", "c has yet to stop"},
		{"an unknown position is not the lowest", among(founder("a", at(8)), founder("b", at(0)), founder("c", at(7))), "wait recovering:", "b has yet to report"},
		{"nor is that of a learner, which may have been promoted", among(founder("a", at(8)), founder("b", recordedAsLearner, accepted(all, 0)), founder("c", at(7))),
			"wait recovering:", "b has yet to report"},
		{"the latest WAL builds", among(founder("b", at(9)), founder("a", at(8)), founder("c", at(7))), builds, "this member's data"},
		{"the others wait for it", among(founder("a", at(8)), founder("b", at(9)), founder("c", at(7))), "recover recovering:", "b is building"},
		{"and then join it", among(founder("a", at(8)), founder("b", seed), silent("c")).and(quorumIn(recoveredID, "b")),
			"rejoin superseded: save-record save-record add-learner", ""},

		{"the WAL confirms one of two", among(founder("a", two, accepted(pair, 9, "a", "b")), lostB(pair)), builds, ""},
		{"the WAL shows a third voter", among(founder("a", two, accepted(pair, 9, "a", "b", "c")), lostB(pair)), "wait quorum-gone:", "cannot show"},
		{"the WAL's voters are unknown", among(founder("a", two, accepted(pair, 9)), lostB(pair)), "wait quorum-gone:", "cannot show"},
		{"the WAL ends in a change of voters", among(founder("a", two, accepted(pair, 9, "a", "b"), reconfiguring), lostB(pair)), "wait quorum-gone:", "cannot show"},
		{"a promotion that only the WAL knows beats a snapshot", among(founder("a", two, recordedAsLearner, accepted(lossy, 9, "a", "b")), lostB(lossy)).and(snapshots),
			builds, "this member's data"},

		{"a disk that may have been the seed is gone", among(founder("a", at(9)), founder("b", at(9)), wiped("c")), "wait quorum-gone:", "may lose"},
		{"a seated member has left", among(founder("a", at(9)), founder("b", at(9)), founder("c", left, stopped)).and(auto),
			"recover quorum-gone: save-record", "a recovery was begun"},
		{"a copy of a staged seed is put in place before it is used", among(founder("a", seed, copyOfIt)).and(staged, auto),
			"recover quorum-gone: set-aside activate save-record", ""},
	})
}

func TestAPromiseOutlastsTheClusterOfAnEarlierOrder(t *testing.T) {
	second := proposalAmong(founder("a"), founder("b"), founder("c"))
	second.Lineage = second.Lineage.Next(0)
	told := func(r *Report) { r.Record.Superseded = true }
	entering := func(r *Report) { r.Record.Joining = record.Joining{ClusterID: recoveredID, PeerURL: r.PeerURL} }
	b, c := founder("b", accepted(second, 9)), founder("c", accepted(second, 9), told)
	check(t, []decision{
		{"its seed has yet to promise", among(c, founder("a", seed), b).and(quorumIn(recoveredID, "a")), "wait recovering:", "a has yet to stop"},
		{"nobody says which order built it", among(c, silent("a"), b).and(quorumIn(recoveredID, "a")), "wait recovering:", "a is silent"},
		{"a join that began after the promise goes on", among(c.but(entering), silent("a"), b).and(quorumIn(recoveredID, "a")), "rejoin superseded: add-learner", ""},
	})
}

func TestALearnerKeepsTheLineageWhileTheSeedsAgentIsSilent(t *testing.T) {
	for name, knows := range map[string]trait{
		"from its order":        accepted(proposalAmong(founder("a"), founder("b")), 9),
		"from having been told": func(*Report) {},
	} {
		self := founder("a", stopped, knows)
		self.Record.Superseded, self.Record.Joining = true, record.Joining{ClusterID: recoveredID, PeerURL: self.PeerURL}
		f := among(self, silent("b")).and(quorumIn(recoveredID, "b"))
		f.Quorums[0].Members = append(f.Quorums[0].Members, unstartedLearner("a"))
		plan := Membership(f)
		if !plan.has(StageLearner) || plan.Steps[0].Record.Lineage.Generation != 1 {
			t.Errorf("%s: %s, with %+v", name, summary(plan), plan.Steps)
		}
	}
}

func TestANewOrderRemembersADiskThatMayHaveBeenTheSeed(t *testing.T) {
	first := proposalAmong(founder("a"), founder("b"))
	plan := Membership(among(founder("b", knowing("a", "b"), accepted(first, 9, "a", "b")), wiped("a")).and(auto))
	if !plan.has(SaveRecord) || !slices.Contains(plan.Steps[0].Record.Proposal.Holders, "disk-a") {
		t.Errorf("%s, with %+v", summary(plan), plan.Steps)
	}
}

func TestAnOrderCountsALearnerAsAPossibleSeed(t *testing.T) {
	plan := Membership(among(founder("a", stopped), founder("b", recordedAsLearner), wiped("c")).and(recovering(record.Source{})))
	if !plan.has(SaveRecord) || !slices.Contains(plan.Steps[0].Record.Proposal.Holders, "disk-b") {
		t.Errorf("%s, with %+v", summary(plan), plan.Steps)
	}
}

func recordedAsLearner(r *Report) {
	for i, m := range r.Record.Members {
		r.Record.Members[i].Learner = m.Name == r.Name
	}
}

func recovering(source record.Source, lost ...string) circumstance {
	return request(record.Request{Command: record.Recover, Token: "recovery", Source: source, Lost: lost})
}

func TestRecoveryOnRequest(t *testing.T) {
	const turnedDown, ordered = "refuse request: close-request", "recover request: stop-etcd save-record close-request"
	best, file := record.Source{}, record.Source{File: "/old.db"}
	a, b, c := founder("a"), founder("b"), founder("c")
	check(t, []decision{
		{"from the survivor", among(a, wiped("b"), wiped("c")).and(recovering(best)), ordered, "the latest data on a"},
		{"silent members must be named", among(a, silent("b"), silent("c")).and(recovering(best, "b")), turnedDown, "--lost c"},
		{"and then are left out", among(a, silent("b"), silent("c")).and(recovering(best, "b", "c")), ordered, ""},
		{"an intact member is not lost", among(a, b, silent("c")).and(recovering(best, "b", "c")), turnedDown, "b is not lost"},
		{"a healthy cluster needs none", among(a, b, c).and(quorum("a b c"), recovering(best)), turnedDown, "nothing to recover"},
		{"but can be taken back", among(a, b, c).and(quorum("a b c"), recovering(file)), ordered, "/old.db"},
		{"only an unreadable store knows the generation", among(blank("a")).and(storeUnknown, recovering(file)), turnedDown, "revisions"},
		{"a request is not ordered twice", among(blank("a", newDisk), founder("b", seed, func(r *Report) { r.Record.Launch.Token = "recovery" })).and(recovering(file)), "recover request: close-request", ""},
	})
}

func TestAnOrderSucceedsEveryClusterInSight(t *testing.T) {
	for name, tc := range map[string]struct {
		facts      Facts
		generation int
		ancestor   record.ID
	}{
		"the members'":                  {among(founder("a", seed), silent("b")), 2, recoveredID},
		"the store's":                   {among(blank("a"), silent("b")).and(snapshots), 1, bootstrap.ClusterID()},
		"that of a member that left":    {among(blank("a"), founder("c", seed, left, stopped), silent("b")), 2, recoveredID},
		"one that was about to launch":  {among(blank("a", holding(bootstrap)), silent("b")), 1, bootstrap.ClusterID()},
		"one that a member was joining": {among(blank("a", joining), silent("b")), 1, bootstrap.ClusterID()},
	} {
		plan := Membership(tc.facts.and(recovering(record.Source{Empty: true}, "b")))
		at := slices.IndexFunc(plan.Steps, func(s Step) bool { return s.Effect == SaveRecord })
		if at < 0 {
			t.Fatalf("%s: no order in %s (%s)", name, summary(plan), plan.Reason)
		}
		if got := plan.Steps[at].Record.Proposal.Lineage; got.Generation != tc.generation || !slices.Contains(got.Ancestors, tc.ancestor) {
			t.Errorf("%s: the lineage is %+v, want generation %d after %s", name, got, tc.generation, tc.ancestor)
		}
	}
}
