package decide

import (
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestWhatCondemnsADisk(t *testing.T) {
	serving := among(founder("a"), founder("b"), founder("c")).and(quorum("a b c"))
	down := among(founder("a", stopped), founder("b"), founder("c")).and(quorum("-a b c"))
	alone := among(founder("a", stopped), silent("b"), silent("c"))
	ruined, odd := Finding{Damage: "page 4 has a bad header"}, compared("2 1 1")
	twice := [2]Comparison{odd, odd}
	agents := func(c Comparison) map[record.ID]Comparison {
		return map[record.ID]Comparison{bootstrap.MemberID("b"): odd, bootstrap.MemberID("c"): c}
	}
	for name, c := range map[string]struct {
		facts     Facts
		suspicion Suspicion
		want      string
	}{
		"no evidence":                            {down, Suspicion{}, "kept"},
		"a ruined database":                      {down, Suspicion{Database: ruined}, "condemned"},
		"one that cannot be read":                {down, Suspicion{Database: Finding{Unread: "EIO"}}, "kept"},
		"ruined, and it answers":                 {serving, Suspicion{Database: ruined}, "kept"},
		"ruined, and it gives a status":          {among(founder("a")).and(quorum("-a b c")), Suspicion{Database: ruined}, "kept"},
		"ruined, with no quorum":                 {alone, Suspicion{Database: ruined}, "kept"},
		"ruined, and read-only":                  {down, Suspicion{Database: ruined, ReadOnly: "/data"}, "waits"},
		"out of date":                            {alone, Suspicion{Behind: true, End: 5, Acknowledged: 9}, "a source"},
		"caught up meanwhile":                    {down, Suspicion{Behind: true, End: 9, Acknowledged: 9}, "kept"},
		"behind, and the second read fails":      {down, Suspicion{Behind: true, Acknowledged: 9, WAL: Finding{Unread: "EIO"}}, "waits"},
		"behind, and the second read is damaged": {down, Suspicion{Behind: true, Acknowledged: 9, WAL: ruined}, "condemned"},
		"behind, and it answers":                 {serving, Suspicion{Behind: true, End: 5, Acknowledged: 9}, "kept"},
		"outvoted, and the agents agree":         {serving, Suspicion{Hashes: twice, PeerHashes: agents(odd)}, "condemned"},
		"outvoted by members without agents":     {serving, Suspicion{Hashes: twice}, "condemned"},
		"outvoted only once":                     {serving, Suspicion{Hashes: [2]Comparison{odd}}, "kept"},
		"outvoted, and no longer":                {serving, Suspicion{Hashes: [2]Comparison{compared("1 1 1"), odd}}, "kept"},
		"a witness has yet to compare":           {serving, Suspicion{Hashes: twice, PeerHashes: agents(Comparison{Outcome: Pending})}, "kept"},
		"a witness knows that it is a copy":      {serving, Suspicion{Hashes: twice, PeerHashes: agents(compared("2 1 1b"))}, "kept"},
		"outvoted, and needed for quorum":        {among(founder("a")).and(quorum("a b -c")), Suspicion{Hashes: twice}, "kept"},
		"another is outvoted":                    {serving, Suspicion{Hashes: [2]Comparison{compared("1 2 1"), compared("1 2 1")}}, "kept"},
		"disputed":                               {serving, Suspicion{Hashes: [2]Comparison{compared("1 2 3"), compared("1 2 3")}}, "kept"},
	} {
		got := "kept"
		switch damage, obstacle := Invalidate(c.facts, c.suspicion); {
		case damage.Readable:
			got = "a source"
		case damage.Reason != "":
			got = "condemned"
		case obstacle.Exists() && obstacle.Next != "":
			got = "waits"
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestACondemnedEtcdWhoseReplacementIsHeldUpStopsIfQuorumCanSpareIt(t *testing.T) {
	for voters, want := range map[string]bool{"a b c": true, "a b -c": false} {
		f := among(founder("a", givenUp), founder("b"), founder("c")).and(quorum(voters))
		f.CannotInstall = Obstacle{Reason: "the disk is full", Next: "enlarge it"}
		plan := Membership(f)
		if stops := slices.ContainsFunc(plan.Steps, func(s Step) bool { return s.Effect == StopEtcd }); stops != want || plan.Rule != RuleObstacle {
			t.Errorf("with %s: %s", voters, summary(plan))
		}
	}
}
