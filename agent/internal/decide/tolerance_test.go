package decide

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestToleranceAfterAMemberLeaves(t *testing.T) {
	// Each letter is a member, from a on: a voter that answers, a silent one, or a learner.
	for _, c := range []struct {
		members, leaver              string
		voters, answering, tolerance int
	}{
		{"vvv", "c", 2, 2, 0},
		{"vvs", "c", 2, 2, 0},
		{"vvs", "b", 2, 1, -1},
		{"vvvv", "d", 3, 3, 1},
		{"vvvvs", "a", 4, 3, 0},
		{"vvvl", "d", 3, 3, 1},
		{"vvv", "z", 3, 3, 1},
		{"v", "a", 0, 0, -1},
	} {
		q := Quorum{ClusterID: 1}
		for i, kind := range c.members {
			q.Members = append(q.Members, Member{
				Member: record.Member{ID: record.ID(i + 1), Name: string(rune('a' + i)), Learner: kind == 'l'}, Answers: kind != 's',
			})
		}
		p, known := PartingOf(Facts{Quorums: []Quorum{q}}, c.leaver)
		if !known || p.Voters != c.voters || p.Answering != c.answering || p.Tolerance != c.tolerance {
			t.Errorf("%+v: got %+v, %v", c, p, known)
		}
	}
	if _, known := PartingOf(Facts{}, "a"); known {
		t.Error("the tolerance is known without a quorum")
	}
}
