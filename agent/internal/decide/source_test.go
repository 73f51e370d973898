package decide

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const drillID record.ID = 0xd1

// inStore is a cluster that ran at a machine, or at unknown ones, with snapshots named ID-REVISION.
func inStore(id record.ID, lineage record.Lineage, machine string, revisions ...int64) StoredCluster {
	c := StoredCluster{ClusterID: id, Lineage: lineage}
	if machine != "" {
		c.PeerURLs = []string{url(machine)}
	}
	for _, revision := range revisions {
		c.Snapshots = append(c.Snapshots, Snapshot{Name: fmt.Sprintf("%s-%d", id, revision), Revision: revision, Taken: time.Unix(revision%1000, 0)})
	}
	return c
}

func storeOf(clusters ...StoredCluster) circumstance {
	return func(f *Facts) {
		f.Store = Store{Trace: Yes, Detail: "snapshots", Clusters: clusters}
		for _, c := range clusters {
			f.Store.Snapshots += len(c.Snapshots)
		}
	}
}

func restoredFrom(revision int64) record.Lineage {
	lineage := record.Lineage{}.Next(bootstrap.ClusterID())
	lineage.Start = record.Start{Proposal: "seeded", ClusterID: bootstrap.ClusterID(), Revision: revision}
	return lineage
}

var (
	production = inStore(bootstrap.ClusterID(), record.Lineage{}, "a", 20, 10)
	drill      = inStore(drillID, restoredFrom(10), "spare", 1015)
	neighbour  = inStore(strangerID, record.Lineage{Generation: 3}, "other", 3030)
	latest     = "snapshot " + production.Snapshots[0].Name
)

func disputed(r *Report) { r.Record.Disputed = true }

func TestADisputeIsRecordedUntilAComparisonEndsIt(t *testing.T) {
	a, b := founders("a"), founders("b")
	for name, tc := range map[string]struct {
		last         Comparison
		before, want bool
	}{
		"found":               {Comparison{Outcome: Disputed, Odd: slices.Concat(a, b)}, false, true},
		"of another member":   {Comparison{Outcome: Outvoted, Sound: a, Odd: b}, true, false},
		"after a restart":     {Comparison{Outcome: Pending}, true, true},
		"the others are down": {Comparison{Outcome: Alone, Sound: a, Detail: "b does not answer"}, true, true},
		"the others are gone": {Comparison{Outcome: Alone, Sound: a}, true, false},
		"agreed":              {Comparison{Outcome: Agreed, Sound: slices.Concat(a, b)}, true, false},
	} {
		f := among(founder("a"), founder("b"), founder("c")).and(quorum("a b c"))
		f.Hashes, f.Self.Record.Disputed = tc.last, tc.before
		got := tc.before
		for _, step := range Membership(f).Steps {
			got = step.Record.Disputed
		}
		if got != tc.want {
			t.Errorf("%s: the record says %t", name, got)
		}
	}
}

func TestTheSourceOfAnUnaskedRecovery(t *testing.T) {
	const waits, restores = "wait quorum-gone:", "recover quorum-gone: save-record"
	survivor := among(founder("a"), wiped("b"), wiped("c")).and(auto)
	remembering := among(wiped("a"), wiped("b"), wiped("c")).and(auto)
	blanks := among(blank("a"), blank("b"), blank("c")).and(auto)
	successor := func(name string) Report {
		return wiped(name, seed, func(r *Report) { r.Record.Lineage = restoredFrom(10) })
	}
	unplaced := func(c StoredCluster) StoredCluster { c.PeerURLs = nil; return c }
	two := knowing("a", "b")
	check(t, []decision{
		{"the survivor, or its own later snapshot", survivor.and(storeOf(production)), orders, "on a, or " + latest + " if that proves later"},
		{"a drill is a question", survivor.and(storeOf(production, drill)), waits, "another branch"},
		{"even for a lossless recovery", among(founder("a", two), wiped("b", two)).and(storeOf(production, drill)), waits, "another branch"},
		{"a stranger is passed over", survivor.and(storeOf(production, neighbour)), orders, latest},
		{"an unread store may hold later data", survivor.and(storeUnknown), waits, "403"},
		{"which a lossless recovery cannot lack", among(founder("a", two), wiped("b", two)).and(auto, storeUnknown), orders, "every acknowledged write"},
		{"a stray disk is no survivor", among(founder("a", stranger), wiped("b"), wiped("c")).and(auto, storeOf(production)), waits, "belongs to cluster"},

		{"disputed data is not spread", among(founder("a", two, disputed), wiped("b", two)).and(auto), waits, "may be damaged"},

		{"the root disks tell a stranger", remembering.and(storeOf(production, neighbour)), restores, latest},
		{"and have only a stranger's", remembering.and(storeOf(neighbour)), waits, "no snapshot in the backup store is known"},
		{"two branches and no survivor", remembering.and(storeOf(production, drill)), waits, "more than one history"},
		{"what was undone on purpose stays undone", among(successor("a")).and(auto, storeOf(production)), restores, production.Snapshots[1].Name},

		{"addresses tell a stranger", blanks.and(storeOf(production, neighbour)), restores, latest},
		{"and a drill", blanks.and(storeOf(production, drill)), waits, "more than one history"},
		{"a successor on the same machines is no branch", blanks.and(storeOf(production, inStore(recoveredID, restoredFrom(10), "b", 1030))), restores, "2ec-1030"},
		{"a cluster on other machines may still run", blanks.and(storeOf(neighbour)), waits, "other machines"},
		{"with no addresses, one history is restored", blanks.and(storeOf(unplaced(production))), restores, latest},
		{"and one that went on beside its copy is a question", blanks.and(storeOf(unplaced(production), unplaced(drill))), waits, "more than one history"},
	})
}

func TestTheOperatorsRecoveryDefaultsToTheSurvivorAndShowsTheBranch(t *testing.T) {
	f := among(founder("a"), silent("b"), silent("c")).and(storeOf(production, drill, neighbour))
	r, err := PlanRecovery(f, record.Source{}, []string{"b", "c"})
	if err != nil || r.Fallback.Name != production.Snapshots[0].Name || !slices.Equal(r.Holders, []string{"a"}) || len(r.Branches) != 1 || r.Branches[0].ClusterID != drillID {
		t.Fatalf("%+v, %v", r, err)
	}
	plan := Membership(f.and(request(record.Request{Command: record.Recover, Token: "asked", Lost: []string{"b", "c"}, Shown: &r.Shown})))
	o := plan.Steps[1].Record.Proposal
	if o.Fallback != r.Fallback || !slices.Contains(o.Lineage.Ancestors, drillID) || slices.Contains(o.Lineage.Ancestors, strangerID) || o.Lineage.Generation != 4 {
		t.Errorf("the order is %+v", o)
	}
	next := StoredCluster{ClusterID: recoveredID, Lineage: o.Lineage}
	if next.KinshipOf(drill) != Branch || next.KinshipOf(production) != Own {
		t.Errorf("to the new cluster the drill is %s, and production %s", next.KinshipOf(drill), next.KinshipOf(production))
	}
	if next.Lineage.Start.ClusterID = drillID; next.KinshipOf(drill) != Own {
		t.Error("a branch that was chosen as the source is not the cluster's own")
	}
	if warnings := strings.Join(f.StoreWarnings(), "\n"); !strings.Contains(warnings, "another branch") || !strings.Contains(warnings, "unrelated cluster") {
		t.Errorf("status would say: %s", warnings)
	}
	if warnings := f.and(storeOf(production)).StoreWarnings(); len(warnings) > 0 {
		t.Errorf("of the cluster's own store, status would say: %s", warnings)
	}
}

func TestTheOldSideOfASplitBrainIsNotToldToDeleteTheRecoveredClustersBackups(t *testing.T) {
	f := among(founder("a")).and(storeOf(production, drill))
	if warnings := strings.Join(f.StoreWarnings(), "\n"); !strings.Contains(warnings, "delete nothing") || !strings.Contains(warnings, "Split brain") {
		t.Errorf("status would say: %s", warnings)
	}
}

func TestASnapshotIsPlacedEvenIfTheStoreCouldNotBeListed(t *testing.T) {
	f := among(founder("a")).and(storeUnknown)
	for want, taker := range map[Kinship]StoredCluster{Own: production, Branch: drill, Unrelated: neighbour} {
		if got := KinshipOf(f, taker); got != want {
			t.Errorf("cluster %s is %s, want %s", taker.ClusterID, got, want)
		}
	}
}

func TestARecoveryThatIsNoLongerTheOneShownIsTurnedDown(t *testing.T) {
	const turnedDown = "refuse request: close-request"
	agreed := func(source record.Source, shown record.Shown) circumstance {
		shown.ClusterID = bootstrap.ClusterID()
		return request(record.Request{Command: record.Recover, Token: "asked", Source: source, Shown: &shown})
	}
	file, onA := record.Source{File: "/old.db"}, record.Shown{Holders: []string{"a"}}
	unasked := proposalAmong(founder("a"), wiped("b"), wiped("c"))
	unasked.Token = "unasked"
	lossAllowed := func(r *Report) { accepted(unasked, 9)(r); r.Record.Proposal.AcceptLoss = true }
	other := accepted(proposalAmong(founder("b"), founder("a")), 9)
	check(t, []decision{
		{"unchanged", among(founder("a"), wiped("b"), wiped("c")).and(agreed(record.Source{}, onA)), "recover request: stop-etcd save-record close-request", ""},
		{"another survivor", among(founder("a"), founder("b"), wiped("c")).and(agreed(record.Source{}, onA)), turnedDown, "other members"},
		{"a snapshot", among(founder("a"), wiped("b"), wiped("c")).and(snapshots, agreed(record.Source{}, onA)), turnedDown, "turned up"},
		{"quorum", among(founder("a"), founder("b"), founder("c")).and(quorum("a b c"), agreed(file, record.Shown{})), turnedDown, "regained"},
		{"another recovery under way", among(founder("a"), founder("b", other), founder("c")).and(agreed(file, record.Shown{})), turnedDown, "another recovery"},
		{"the same recovery under way", among(founder("a", lossAllowed), wiped("b"), wiped("c")).and(recovering(record.Source{})), turnedDown, "the same recovery"},
		{"one that waits for the operator", among(founder("a", accepted(unasked, 9)), wiped("b"), wiped("c")).and(recovering(record.Source{})),
			"recover request: save-record close-request", ""},
		{"another recovery done", among(founder("a"), founder("b", seed), founder("c")).and(agreed(file, record.Shown{})), turnedDown, "moved on"},
	})
}

func TestWhenBuildingTheSeedFails(t *testing.T) {
	const builds, saves = "recover recovering: stage-seed set-aside activate start-etcd", "recover recovering: save-record"
	best := proposalAmong(founder("a"), founder("b"))
	best.AcceptLoss, best.Fallback = true, record.Fallback{Name: production.Snapshots[0].Name, Revision: 20}
	restore := best
	restore.Source, restore.Fallback, restore.Revocable = record.Source{File: "/old.db"}, record.Fallback{}, true
	final := restore
	final.Revocable = false
	under := func(o record.RecoveryProposal, traits ...trait) Facts {
		return among(founder("a", knowing("a", "b"), accepted(o, 9, "a", "b")), founder("b", knowing("a", "b"), accepted(o, 8, "a", "b")).but(traits...))
	}
	failed := func(blame Blame) circumstance {
		return func(f *Facts) {
			f.SeedFailure = SeedFailure{Proposal: best.Token, Reason: "it broke", Blame: blame}
		}
	}
	ruined := func(r *Report) {
		r.Disk, r.Damage = Lost, record.Damage{Reason: "it broke"}
		r.Record.Invalidated = r.Damage
	}
	withdrew := func(r *Report) {
		r.Record.Proposal, r.Record.Withdrawn = record.RecoveryProposal{}, record.Withdrawal{Token: best.Token, Sequence: 1, Reason: "it broke"}
	}
	skip := func(f *Facts) { f.Store = f.Store.Without([]string{best.Fallback.Name}) }
	check(t, []decision{
		{"an unknown cause condemns nothing", under(best).and(failed(BlameUnknown)), builds, ""},
		{"a ruined survivor steps back", under(best).and(failed(BlameSurvivor)), saves, "next source"},
		{"and the next goes on", among(founder("b", accepted(best, 8, "a", "b")), founder("a", accepted(best, 9), ruined)), builds, "a is passed over, because it broke"},
		{"and after the last, the snapshot", among(founder("a", accepted(best, 9), ruined), founder("b", accepted(best, 8), ruined)), builds, "the source is " + latest},
		{"another snapshot needs the operator", under(best).and(snapshots, skip, failed(BlameSnapshot)), "wait quorum-gone:", "it broke"},
		{"or a new order", under(best).and(auto, snapshots, skip, failed(BlameSnapshot)), "recover quorum-gone: save-record", production.Snapshots[1].Name},

		{"a failed restore is withdrawn", under(restore).and(failed(BlameUnknown)), saves, "go back to their data"},
		{"the others take back their promises", under(restore, withdrew), saves, "it broke"},
		{"and nobody promises again", among(founder("a", stopped, withdrew), founder("b", accepted(restore, 8))), "restart intact: start-etcd", ""},
		{"not after a seed that may have served", under(final).and(failed(BlameUnknown)), builds, ""},
	})
}

func TestACommandSucceedsOnlyByItsOwnOrder(t *testing.T) {
	joined := func(proposal record.Token) trait {
		return func(r *Report) {
			seed(r)
			r.Record.Launch.Token, r.Record.Lineage.Start.Proposal = "", proposal
		}
	}
	for name, tc := range map[string]struct {
		facts Facts
		token record.Token
		built bool
		fails string
	}{
		"promised":         {among(founder("a", accepted(proposalAmong(founder("a")), 9))), "recovery", false, ""},
		"outranked":        {among(founder("a", accepted(proposalAmong(founder("a")), 9))), "mine", false, "taken this one's place"},
		"built by a peer":  {among(founder("a"), founder("b", seed)), "seeded", true, ""},
		"joined":           {among(founder("a", joined("mine")), silent("b")), "mine", true, ""},
		"joined another's": {among(founder("a", joined("theirs")), silent("b")), "mine", false, "another recovery"},
		"withdrawn":        {among(founder("a", func(r *Report) { r.Record.Withdrawn.Token = "mine" })), "mine", false, "go back"},
	} {
		_, built, err := RecoveryOutcome(tc.facts, tc.token, bootstrap.ClusterID())
		if built != tc.built || (err != nil) != (tc.fails != "") || err != nil && !strings.Contains(err.Error(), tc.fails) {
			t.Errorf("%s: built is %t, and the error %v", name, built, err)
		}
	}
}
