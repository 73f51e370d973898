package decide

import (
	"reflect"
	"testing"
)

func TestACAComesAndGoesInAnOrderThatCutsNobodyOff(t *testing.T) {
	old, fresh, both := []CA{"old"}, []CA{"new"}, []CA{"old", "new"}
	sees := func(f *TrustFacts, shows CA, accepts Answer) {
		f.Surveyed, f.Sightings = true, []Sighting{{"b", f.Uses[0], Yes}, {"c", shows, accepts}}
	}
	replaced := func(f *TrustFacts) { f.Offered, f.Next, f.Succession = fresh, fresh, OtherIssuer }
	newKey := func(f *TrustFacts) { replaced(f); f.Offered = both }
	dropped := func(f *TrustFacts) { f.Held, f.Offered, f.Uses = both, fresh, fresh }
	c, kept := []string{"c"}, []CA{"new", "old"}
	for name, test := range map[string]struct {
		change func(*TrustFacts)
		want   TrustPlan
	}{
		"nothing changes":          {func(*TrustFacts) {}, TrustPlan{Trust: old, Replace: true}},
		"a CA is added":            {func(f *TrustFacts) { f.Offered = both }, TrustPlan{Trust: both, Replace: true}},
		"a CA is replaced":         {replaced, TrustPlan{Trust: old, Hold: NoOverlap}},
		"only its certificate is":  {func(f *TrustFacts) { f.Offered = fresh }, TrustPlan{Trust: old, Hold: NoOverlap}},
		"and the others have it":   {func(f *TrustFacts) { replaced(f); sees(f, "new", Yes) }, TrustPlan{Trust: old, Hold: NoOverlap}},
		"before it has served":     {func(f *TrustFacts) { replaced(f); f.Established = false }, TrustPlan{Trust: fresh, Replace: true}},
		"when nothing works":       {func(f *TrustFacts) { replaced(f); f.Working, f.Uses = false, nil }, TrustPlan{Trust: fresh, Replace: true}},
		"by one dropped of late":   {func(f *TrustFacts) { replaced(f); f.Former = fresh }, TrustPlan{Trust: kept, Hold: NotAccepted}},
		"beside a third, unused":   {func(f *TrustFacts) { replaced(f); f.Held, f.Offered = []CA{"old", "x"}, []CA{"new", "x"} }, TrustPlan{Trust: []CA{"old", "x"}, Hold: NoOverlap}},
		"the new key, unasked":     {newKey, TrustPlan{Trust: both, Hold: NotAccepted}},
		"the new key, rejected":    {func(f *TrustFacts) { newKey(f); sees(f, "old", No) }, TrustPlan{Trust: both, Hold: NotAccepted, For: c}},
		"the new key, one silent":  {func(f *TrustFacts) { newKey(f); sees(f, "", Unknown) }, TrustPlan{Trust: both, Hold: NotAccepted, For: c}},
		"the new key, accepted":    {func(f *TrustFacts) { newKey(f); sees(f, "old", Yes) }, TrustPlan{Trust: both, Replace: true}},
		"the new key, all expired": {func(f *TrustFacts) { newKey(f); f.Working = false }, TrustPlan{Trust: both, Replace: true}},
		"dropped, unasked":         {dropped, TrustPlan{Trust: kept, Replace: true, Hold: StillUsed}},
		"dropped, one still shows": {func(f *TrustFacts) { dropped(f); sees(f, "old", Yes) }, TrustPlan{Trust: kept, Replace: true, Hold: StillUsed, For: c}},
		"dropped, one silent":      {func(f *TrustFacts) { dropped(f); sees(f, "", Unknown) }, TrustPlan{Trust: kept, Replace: true, Hold: StillUsed, For: c}},
		"dropped, none shows":      {func(f *TrustFacts) { dropped(f); sees(f, "new", Yes) }, TrustPlan{Trust: fresh, Replace: true}},
		"dropped, in use here":     {func(f *TrustFacts) { dropped(f); sees(f, "new", Yes); f.Uses = old }, TrustPlan{Trust: kept, Replace: true, Hold: StillUsed}},
		"other names, one silent":  {func(f *TrustFacts) { f.Succession = Unlike; sees(f, "", Unknown) }, TrustPlan{Trust: old, Replace: true}},
		"other names, rejected":    {func(f *TrustFacts) { f.Succession = Unlike; sees(f, "old", No) }, TrustPlan{Trust: old, Hold: NotAccepted, For: c}},
	} {
		facts := TrustFacts{Established: true, Working: true, Held: old, Offered: old, Uses: old}
		test.change(&facts)
		if got := Trust(facts); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
