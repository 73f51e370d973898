package decide

import (
	"errors"
	"reflect"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestReadinessIsThatOfTheMemberThatHasComeLeastFar(t *testing.T) {
	voting, idle := Status{Phase: record.Voting}, Status{Phase: record.Idle, Reason: "unlisted"}
	for name, c := range map[string]struct {
		members []Status
		want    Readiness
	}{
		"no member yet":  {nil, Readiness{}},
		"no look yet":    {[]Status{voting, {}}, Readiness{Reason: "c: "}},
		"all vote":       {[]Status{voting, voting}, Readiness{Prepared: true, Serving: true, Voting: true, Final: true}},
		"peers missing":  {[]Status{voting, {Phase: record.Prepared, Reason: "alone"}}, Readiness{Prepared: true, Reason: "c: alone"}},
		"a failing step": {[]Status{{Phase: record.Learning, Reason: "behind", Failure: "no space"}}, Readiness{Reason: "c: no space"}},
		"settling":       {[]Status{{Phase: record.Voting, Settling: true, Reason: "trial"}}, Readiness{Prepared: true, Serving: true, Reason: "c: trial"}},
		"idle in one":    {[]Status{voting, idle}, Readiness{Serving: true, Final: true, Reason: "c: unlisted"}},
		"idle in all":    {[]Status{idle, idle}, Readiness{Idle: true, Final: true, Reason: "c: unlisted"}},
		"stuck":          {[]Status{{Phase: record.Waiting, Stuck: true, Reason: "disk"}, voting}, Readiness{Stuck: true, Reason: "c: disk"}},
		"an old request": {[]Status{{Phase: record.Refused, Rule: RuleRequest, Reason: "stale"}}, Readiness{Reason: "c: stale"}},
		"refused": {[]Status{voting, {Phase: record.Refused, Reason: "foreign", Next: "look"}},
			Readiness{Final: true, Reason: "c: foreign", Refusals: []error{errors.New("cluster c: refuse: foreign; look")}}},
		"voting on another etcd than is asked": {[]Status{{Phase: record.Voting, Fatal: "no image", Next: "look"}},
			Readiness{Prepared: true, Serving: true, Voting: true, Final: true, Fatal: "c: no image", Refusals: []error{errors.New("cluster c: no image; look")}}},
	} {
		var messages []Message
		for _, s := range c.members {
			messages = append(messages, Message{Cluster: "c", Status: s})
		}
		if got := ReadinessOf(messages); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s:\ngot  %+v\nwant %+v", name, got, c.want)
		}
	}
}
