package decide

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestProgressNamesTheStage(t *testing.T) {
	a, b, c := founder("a"), founder("b"), founder("c")
	leave := request(record.Request{Command: record.Leave})
	for name, row := range map[string]struct {
		facts         Facts
		failure, want string
	}{
		"a request that can be carried out": {among(a, b, c).and(quorum("a b c"), leave), "", "waiting for the agent to carry out the request"},
		"a request that is held up":         {among(a, b, silent("c")).and(quorum("a b -c"), leave), "", "waiting: only 1 of 2 voters would answer"},
		"a wait has its advice":             {among(blank("a"), silent("b"), silent("c")), "", "c is silent (it timed out); start etcdboot on those members"},
		"the old member goes":               {among(wiped("a"), b, c).and(quorum("-a b c")), "", "removing the old member"},
		"the learner comes":                 {among(wiped("a"), b, c).and(quorum("b c")), "", "adding a to the cluster as a learner"},
		"a step that fails":                 {among(wiped("a"), b, c).and(quorum("b c")), "cannot add the learner a: no", "waiting: the agent cannot add the learner a: no"},
		"no quorum":                         {among(a, silent("b"), silent("c")), "", "waiting for a quorum"},
		"etcd is not up":                    {among(founder("a", stopped), b, c).and(quorum("-a b c")), "", "waiting for etcd on a to serve"},
	} {
		if got := ProgressOf(row.facts, Membership(row.facts), row.failure); !strings.Contains(got, row.want) {
			t.Errorf("%s: got %q, want %q", name, got, row.want)
		}
	}
}

func TestAJoinerNamesTheVoterThatMayBeInItsWay(t *testing.T) {
	for voters, want := range map[string]string{"b c": "", "b c -d": "run 'etcdboot leave d'"} {
		plan := Membership(among(blank("a"), founder("b"), founder("c")).and(quorum(voters)))
		if !plan.has(AddLearner) || !strings.HasSuffix(plan.Next, want) || want == "" && plan.Next != "" {
			t.Errorf("among %s: got %s and the advice %q, want a learner and %q", voters, summary(plan), plan.Next, want)
		}
	}
}
