package decide

import (
	"reflect"
	"testing"
)

func TestThePeerPortsCloseToClientsOnlyWhereNoMemberIsShutOut(t *testing.T) {
	b := Badge{Member: "b", Listed: true, HasAgent: true, Marked: Yes}
	with := func(closed bool, c Badge) GateFacts {
		c.Member = "c"
		return GateFacts{SharedCA: true, Closed: closed, Badges: []Badge{b, c}}
	}
	closed, c := GatePlan{Closed: true}, []string{"c"}
	for name, test := range map[string]struct {
		facts GateFacts
		want  GatePlan
	}{
		"a lone member":                 {GateFacts{SharedCA: true}, closed},
		"every agent issues its own":    {with(false, b), closed},
		"a CA for peers alone":          {GateFacts{Closed: true, Badges: []Badge{b}}, GatePlan{}},
		"pre-issued here":               {GateFacts{SharedCA: true, PreIssued: true, Closed: true}, GatePlan{Why: OwnPreIssued}},
		"a peer without an agent":       {with(false, Badge{Listed: true, Marked: Yes}), GatePlan{Why: PeerUnseen, For: c}},
		"a certificate not yet seen":    {with(false, Badge{Listed: true, HasAgent: true}), GatePlan{Why: PeerUnseen, For: c}},
		"a silent peer does not open":   {with(true, Badge{Listed: true}), closed},
		"a member that is yet to come":  {with(false, Badge{}), closed},
		"an unmarked member opens them": {with(true, Badge{Listed: true, Marked: No}), GatePlan{Why: PeerUnmarked, For: c}},
		"and so does one about to join": {with(true, Badge{HasAgent: true, Marked: No}), GatePlan{Why: PeerUnmarked, For: c}},
	} {
		if got := Gate(test.facts); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
