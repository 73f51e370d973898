package decide

import (
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestDisksThatCannotTakePart(t *testing.T) {
	unmounted := Report{Name: "a", Disk: Unavailable, Damage: record.Damage{Reason: "/dev/xvdv is not attached"}}
	external := func(f *Facts) { f.External = true }
	check(t, []decision{
		{"not mounted", among(unmounted, blank("b"), blank("c")), "wait no-disk:", "/dev/xvdv"},
		{"foreign data is stopped and not recorded", among(founder("a", foreign)).and(func(f *Facts) { f.Unrecorded = true }),
			"refuse foreign-state: stop-etcd", "image"},
		{"a tombstone on the disk", among(founder("a", left)).and(quorum("b c")), "refuse left: stop-etcd", "on purpose"},
		{"a tombstone in etcd", among(founder("a")).and(quorum("b c"), tombstone("a")), "refuse left: stop-etcd save-record", "on purpose"},
		{"a tombstone outlives the machine", among(blank("a")).and(quorum("b c"), tombstone("a")), "refuse left: save-record", "on purpose"},
		{"external and blank", among(blank("a")).and(external), "wait external:", "has not started"},
		{"external and intact", among(founder("a", stopped)).and(external), "restart external:", "intact"},
		{"external and removed", among(founder("a")).and(external, quorum("b c")), "refuse external:", "removed"},
	})
}

func TestIntactDisks(t *testing.T) {
	rejoined := func(r *Report) { r.Record.Rejoins = MaxRejoins }
	b, c := founder("b"), founder("c")
	stalled := func(f *Facts) { f.Stalled = true }
	cannotStart := func(f *Facts) { f.CannotStart = Obstacle{"wrong version", "fix it", true} }
	learning := func(f *Facts) {
		me := &f.Quorums[0].Members[slices.IndexFunc(f.Quorums[0].Members, func(m Member) bool { return m.Name == "a" })]
		me.Learner, me.Answers = true, false
	}
	check(t, []decision{
		{"nobody is needed", among(founder("a", stopped), silent("b"), silent("c")).and(storeUnknown), "restart intact: start-etcd", "intact"},
		{"nothing changed", among(founder("a"), b, c).and(quorum("a b c")), "restart intact:", ""},
		{"a staged member is put in place", among(founder("a", stopped), b, c).and(staged), "restart intact: set-aside activate start-etcd", ""},
		{"etcd cannot start", among(founder("a", stopped)).and(cannotStart), "refuse obstacle:", "wrong version"},
		{"a new address", among(founder("a", moved), b, c).and(quorum("a b c")), "restart intact: update-peer-url", ""},
		{"a new list is recorded", among(founder("a"), b, c).and(quorum("a b")), "restart intact: save-record", ""},
		{"a ready learner is promoted", among(founder("a"), b, c, silent("d")).and(quorum("a b c", startedLearner("d"))),
			"restart intact: save-record promote", ""},
		{"a stalled learner is started again", among(founder("a"), b, c).and(quorum("a b c"), stalled, learning), "restart intact: stop-etcd start-etcd", "time-out"},
		{"a stalled voter is not", among(founder("a"), b, c).and(quorum("-a b c"), stalled), "restart intact:", "intact"},
		{"nor is a learner that could not start", among(founder("a"), b, c).and(quorum("a b c"), stalled, learning, cannotStart), "restart intact: save-record", "intact"},
		{"a stranger's learner is left alone", among(founder("a"), b, c).and(quorum("a b c", startedLearner("d"))), "restart intact: save-record", ""},
		{"an abandoned learner is removed", among(founder("a", seesDead(learnerID)), founder("b", seesDead(learnerID)), c).
			and(quorum("a b c", unstartedLearner("d"))), "restart intact: save-record remove-member", ""},
		{"one witness is not enough", among(founder("a", seesDead(learnerID)), b, c).and(quorum("a b c", unstartedLearner("d"))),
			"restart intact: save-record", ""},

		{"removed: the learner comes first", among(founder("a"), b, c).and(quorum("b c")), "rejoin removed: stop-etcd save-record add-learner", "no longer lists"},
		{"removed: then the data is set aside", among(founder("a", stopped, joining), b, c).and(quorum("b c", unstartedLearner("a"))),
			"rejoin removed: stage-learner set-aside activate start-etcd", "added it as learner"},
		{"removed while staged: the record's member is kept", among(founder("a", stopped), b, c).and(staged, quorum("b c")),
			"rejoin removed: set-aside activate save-record add-learner", ""},
		{"removed again and again", among(founder("a", rejoined), b, c).and(quorum("b c")), "refuse removed-often: stop-etcd", "3 times"},
		{"the others are an unrelated cluster", among(founder("a", stopped), silent("b"), silent("c")).and(quorumIn(strangerID, "b", "c")),
			"refuse other-cluster:", "unrelated"},
		{"they are one while they elect a leader", among(founder("a", stopped), founder("b", stranger), founder("c", stranger)),
			"wait other-cluster:", "b, c"},
		{"a disk with a quorum of its own is refused too, and runs on", among(founder("a"), silent("b"), silent("c")).
			and(quorum("a"), quorumIn(strangerID, "a", "b", "c")), "refuse other-cluster:", "still serves"},
		{"an election among the others does not clear it", among(founder("a"), founder("b", stranger), founder("c", stranger)).and(quorum("a")),
			"wait other-cluster:", "unrelated"},
		{"the others ignore it", among(founder("a"), b, founder("c", stranger)).and(quorum("a b -c"), quorumIn(strangerID, "a")), "restart intact:", ""},
		{"one stray disk does not keep it down", among(founder("a", stopped), founder("b", stranger), silent("c")), "restart intact: start-etcd", ""},
		{"nor do the disks that it was recovered from", among(founder("a", seed, stopped), b, c), "restart intact: start-etcd", ""},
		{"one stray peer does not keep it down", among(founder("a", stopped), silent("b"), silent("c")).and(quorumIn(strangerID, "b")),
			"restart intact: start-etcd", ""},

		{"a successor has quorum", among(founder("a"), founder("b", seed), silent("c")).and(quorumIn(recoveredID, "b")),
			"rejoin superseded: save-record stop-etcd save-record add-learner", "recovered from it"},
		{"a successor is down", among(founder("a"), founder("b", seed, stopped), silent("c")), "wait superseded: save-record stop-etcd", "no quorum yet"},
		{"both have quorum", among(founder("a"), founder("b", seed), c).and(quorum("a -b c"), quorumIn(recoveredID, "b")),
			"refuse split-brain: save-record stop-etcd", "split brain"},
	})
}

func TestOneMemberOnTwoMachines(t *testing.T) {
	// The copy kept the disk's identity, so only the original's answers give it away.
	clone, original, b := founder("a", moved, stopped), founder("a"), founder("b")
	const starts = "restart intact: start-etcd"
	check(t, []decision{
		{"the listed address has the member too", among(clone, original, b).and(quorum("-a b c")), "refuse duplicate-name:", "alive at " + url("a")},
		{"a copy that already runs is stopped", among(founder("a", moved), original, b).and(quorum("a b c")), "refuse duplicate-name: stop-etcd", "alive at"},
		{"the original has no agent", among(clone, silent("a"), b).and(quorum("a b c")), "refuse duplicate-name:", "alive at"},
		{"the original runs, without quorum", among(clone, original, silent("b")), "refuse duplicate-name:", "alive at"},
		{"the original is not disturbed", among(original, clone, b).and(quorum("a b c")), "restart intact:", ""},
		{"the original starts beside a stopped copy", among(founder("a", stopped), clone, silent("b")), starts, ""},
		{"a member that has moved starts", among(clone, silent("a"), b).and(quorum("-a b c")), starts + " update-peer-url", ""},
	})
}

func TestEnteringACluster(t *testing.T) {
	oldA := bootstrap.MemberID("a")
	b, c := founder("b"), founder("c")
	witnessB, witnessC := founder("b", seesDead(oldA)), founder("c", seesDead(oldA))
	check(t, []decision{
		{"the name is alive elsewhere", among(blank("a", moved), b, c).and(quorum("a b c")), "refuse duplicate-name:", "alive at"},
		{"listed at our address", among(wiped("a"), b, c).and(quorum("-a b c")), "replace listed: remove-member", "still lists"},
		{"listed elsewhere, within the grace period", among(blank("a", moved), witnessB, c).and(quorum("-a b c")), "wait listed:", "down for long enough"},
		{"listed elsewhere, and seen dead", among(blank("a", moved), witnessB, witnessC).and(quorum("-a b c")), "replace listed: remove-member", ""},
		{"a founder that never started, listed elsewhere", among(blank("a", moved, newDisk), witnessB, witnessC).and(quorum("b c", unnamedFounder("a"))),
			"replace listed: remove-member", ""},
		{"removal would cost quorum", among(wiped("a"), b, silent("c")).and(quorum("-a b -c")), "wait listed:", "quorum needs 2"},
		{"not listed", among(blank("a"), b, c).and(quorum("b c")), "join not-listed: save-record add-learner", "no member named a"},
		{"our own learner is resumed", among(blank("a", joining), b, c).and(quorum("b c", unstartedLearner("a"))),
			"join not-listed: stage-learner set-aside activate start-etcd", ""},
		{"another disk's learner is removed", among(blank("a"), b, c).and(quorum("b c", unstartedLearner("a"))), "join not-listed: remove-member", ""},
		{"one learner at a time", among(blank("a"), b, c).and(quorum("b c", unstartedLearner("d"))), "wait not-listed:", "one at a time"},
		{"the address is not here yet", among(blank("a"), b, c).and(quorum("b c"), func(f *Facts) { f.AddressIsLocal = Unknown }),
			"wait obstacle:", "does not lead to this machine"},
		{"two unrelated quorums", among(blank("a"), b, silent("c")).and(quorum("b"), quorumIn(strangerID, "c")), "refuse other-cluster:", "unrelated"},
		{"a stray quorum while the real cluster is down", among(blank("a", newDisk), b, silent("c")).and(quorumIn(strangerID, "c")),
			"wait other-cluster:", "as many peers"},
		{"a member that left does not count against a quorum", among(blank("a", newDisk), founder("b", left, stopped), silent("c")).and(quorumIn(strangerID, "c")),
			"join not-listed: save-record add-learner", ""},
	})
}

func TestFounding(t *testing.T) {
	held := holding(bootstrap)
	later := record.BootstrapProposal{Token: "later", Slots: bootstrap.Slots}
	const launch = "found all-blank: stage-founder set-aside activate start-etcd"
	allBlank := func() Facts { return among(blank("a"), blank("b"), blank("c")) }
	check(t, []decision{
		{"the first by name proposes", allBlank(), "found all-blank: save-record", "every member confirms"},
		{"its disk ID is stored first", allBlank().and(func(f *Facts) { f.Unrecorded = true }), "found all-blank: save-record save-record", ""},
		{"the others wait for it", among(blank("b"), blank("a"), blank("c")), "found all-blank:", ""},
		{"and copy it", among(blank("b"), blank("a", held), blank("c")), "found all-blank: save-record", ""},
		{"a majority does not launch", among(blank("a", held), blank("b", held), blank("c")), "found all-blank:", ""},
		{"all launch", among(blank("a", held), blank("b", held), blank("c", held)), launch, "every member has agreed"},
		{"a launched peer is proof", among(blank("a", held), founder("b"), silent("c")), launch, "b has already started"},
		{"a later charter is a promise", among(blank("a", holding(bootstrap, later)), wiped("b"), silent("c")), "wait no-quorum:", "b has had one"},
		{"a disk that it does not name is no founder", among(blank("a", newDisk), founder("b"), silent("c")), "wait no-quorum:", "b has had one"},
		{"a charter that lost one disk is replaced", among(blank("a", held), blank("b", held), blank("c", newDisk)), "found all-blank: save-record", ""},
		{"one that lost two may have run", among(blank("a", held), blank("b", newDisk), blank("c", newDisk)), "wait no-quorum:", "may have started it"},

		{"a silent member", among(blank("a"), blank("b"), silent("c")), "wait no-quorum:", "c is silent (it timed out)"},
		{"a member with other members", allBlank().and(func(f *Facts) { f.Peers[0].Agent.Slots = slots("a", "b") }), "wait no-quorum:", "other members"},
		{"an unreadable store", allBlank().and(storeUnknown), "wait no-quorum:", "403"},
		{"a trace in the store", among(blank("a"), blank("b"), silent("c")).and(snapshots), "wait no-quorum:", "2 snapshots"},
		{"an etcd without an agent", allBlank().and(func(f *Facts) { f.EtcdSeen = []string{url("c")} }), "wait no-quorum:", "an etcd answers"},
		{"a member that had begun to join", among(blank("a"), blank("b", joining), blank("c")), "wait no-quorum:", "begun to join"},
		{"a root disk that remembers", among(wiped("a"), blank("b"), silent("c")), "wait no-quorum:", "was a member"},
	})
}

func TestRecloneKeepsACopyFitForARecovery(t *testing.T) {
	plan := Membership(among(founder("a", copyOfIt)).and(quorum("-a b c"), request(record.Request{Command: record.Reclone})))
	if saved := plan.Steps[0].Record; !saved.Invalidated.Readable {
		t.Errorf("%s stores %+v", summary(plan), saved.Invalidated)
	}
}

func TestRequests(t *testing.T) {
	b, c := founder("b"), founder("c")
	leave, reclone := request(record.Request{Command: record.Leave}), request(record.Request{Command: record.Reclone})
	dismiss := func(name string) circumstance { return request(record.Request{Command: record.Leave, Target: name}) }
	overdue := func(f *Facts) { f.Overdue = true }
	const turnedDown = "refuse request: close-request"
	check(t, []decision{
		{"leave", among(founder("a"), b, c).and(quorum("a b c"), leave),
			"refuse left: hand-over remove-member put-tombstone stop-etcd save-record close-request", ""},
		{"leave for another", among(founder("a"), b, silent("c")).and(quorum("a b -c"), dismiss("c")),
			"restart request: put-tombstone hand-over remove-member close-request", ""},
		{"leave by a founder that moved before it started", among(founder("a", moved, stopped), b, c).and(quorum("b c", unnamedFounder("a")), leave,
			func(f *Facts) { f.Self.Slots[0].PeerURL = f.Self.PeerURL }),
			"refuse left: hand-over remove-member put-tombstone save-record close-request", ""},
		{"reclone clears an image's data with no quorum", among(founder("a", foreign, fromImage, stopped), silent("b")).and(reclone),
			"join request: set-aside save-record close-request", ""},
		{"but no other foreign data", among(founder("a", foreign, stopped), silent("b")).and(reclone), "refuse foreign-state:", ""},
		{"leave for nobody", among(founder("a"), b, c).and(quorum("a b c"), dismiss("z")), turnedDown, `no member named "z"`},
		{"leave waits for a silent voter", among(founder("a"), b, silent("c")).and(quorum("a b -c"), leave), "restart intact:", ""},
		{"so does reclone", among(founder("a"), b, silent("c")).and(quorum("a b -c"), reclone), "restart intact:", ""},
		{"leave would cost quorum", among(founder("a"), b, silent("c")).and(quorum("a b -c"), leave, overdue), turnedDown, "silent: c"},
		{"leave by the only voter", among(founder("a")).and(quorum("a"), leave), turnedDown, "only voter"},
		{"leave by the only voter that the others can find", among(founder("a"), founder("b", moved), founder("c", moved)).and(quorum("a b c"), leave, overdue),
			turnedDown, "new address"},
		{"a request waits for quorum", among(founder("a", stopped), b, c).and(leave), "restart intact: start-etcd", ""},
		{"but not for ever", among(founder("a"), b, c).and(leave, overdue), turnedDown, "no cluster shows quorum"},
		{"reclone", among(founder("a"), b, c).and(quorum("a b c"), reclone),
			"replace request: hand-over remove-member stop-etcd save-record close-request", ""},
		{"one reclone waits for another", among(founder("a"), b, wiped("c")).and(quorum("a b"), reclone), "restart intact: save-record", ""},
		{"unless the joiner waits for it", among(founder("a", disputed), b, wiped("c")).and(quorum("a b"), reclone),
			"replace request: hand-over remove-member stop-etcd save-record close-request", ""},
		{"reclone gives up a stray cluster that runs", among(founder("a"), silent("b"), silent("c")).and(quorum("a"), quorumIn(strangerID, "a", "b", "c"), reclone),
			"replace request: stop-etcd save-record close-request", ""},
		{"and waits out an election among the others", among(founder("a"), founder("b", stranger), founder("c", stranger)).and(quorum("a"), reclone),
			"wait other-cluster:", ""},
		{"reclone after leaving", among(founder("a", left, stopped), b, c).and(quorum("b c"), tombstone("a"), reclone),
			"replace request: clear-tombstone save-record close-request", ""},
		{"an unknown command", among(founder("a")).and(request(record.Request{Command: "explode"})), turnedDown, "explode"},
	})
}
