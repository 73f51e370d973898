package decide

import (
	"slices"
	"testing"
	"time"
)

func TestWhoseDatabaseIsPreloaded(t *testing.T) {
	const short, long = 15 * time.Second, 45 * time.Second
	for name, row := range map[string]struct {
		peer  Report
		sizes map[string]int64
		want  []Preload
	}{
		"its own and a peer's":      {founder("b"), map[string]int64{"a": 4 << 20, "b": 2 << 30}, []Preload{{"", short}, {"b", long}}},
		"not a small one":           {founder("b"), map[string]int64{"a": 1 << 20, "b": 4 << 20}, []Preload{{"b", short}}},
		"not where etcd is silent":  {founder("b"), map[string]int64{"a": 4 << 20}, []Preload{{"", short}}},
		"not where the agent is":    {silent("b"), map[string]int64{"b": 4 << 20}, nil},
		"not under a member's name": {founder("b", stranger), map[string]int64{"b": 4 << 20}, nil},
	} {
		v := View{Facts: among(founder("a"), row.peer)}
		for member, size := range row.sizes {
			v.Probes = append(v.Probes, Probe{MemberID: bootstrap.MemberID(member), Size: size})
		}
		if got := v.Preloads(founders("a", "b")...); !slices.Equal(got, row.want) {
			t.Errorf("%s: got %v, want %v", name, got, row.want)
		}
	}
}
