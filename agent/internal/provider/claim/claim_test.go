package claim

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/provider"
)

func TestChoice(t *testing.T) {
	cluster := func(name string) config.Cluster {
		return config.Cluster{Name: name, Members: []config.Member{{Name: "a"}, {Name: "b"}}, Volume: &config.Volume{Tags: map[string]string{"cluster": name}}}
	}
	// A volume is "CLUSTER MEMBER", then its holder or what is odd about it.
	for _, test := range []struct{ name, member, volumes, want string }{
		{"all free", "", "main a, events a, main b, events b", "free [a b] []"},
		{"narrowed by name", "b", "main a, events a, main b, events b", "free [b] []"},
		{"another holds one part", "", "main a other, events a, main b, events b", "free [b] [member a: main-a is held by other (attached) and is never detached by force; if that instance is finished, run 'end other']"},
		{"half a claim is finished", "", "main a, events a, main b, events b me", "held b"},
		{"a held member that another has half of", "", "main a other, events a me, main b, events b", "main-a is held by other"},
		{"parts of two members", "", "main a me, events a, main b, events b me", "members a and b; expected one member's: detach the others with 'detach'"},
		{"held, and not the one named", "b", "main a me, events a me, main b, events b", `holds member a, but --member or the tag etcdboot:member says "b"`},
		{"a volume is missing", "", "events a", "free [] [member a: expected one volume for cluster main in here and found []"},
		{"a volume is there twice", "", "main a, main a, events a", "free [] [member a: expected one volume for cluster main in here and found [main-a main-a]"},
		{"shared", "", "main a shared, events a", "free [] [member a: volume main-a has Multi-Attach on, so attaching it excludes nobody; run 'unshare main-a']"},
		{"not available", "", "main a creating, events a", "free [] [member a: main-a is creating; expected available]"},
		{"another zone", "", "main a elsewhere, events a elsewhere", "free [] [nothing there is tagged for a member"},
		{"an unlisted member", "", "main z, main b, events b", `free [b] [volume main-z is tagged for "z", which cluster main does not list`},
	} {
		inv := Inventory{Volumes: map[string][]Resource{}}
		for volume := range strings.SplitSeq(test.volumes, ", ") {
			f := append(strings.Fields(volume), "")
			r := Resource{ID: f[0] + "-" + f[1], Zone: "here", State: Available, Tags: map[string]string{provider.MemberTag: f[1]}, Shared: f[2] == "shared"}
			switch f[2] {
			case "me", "other":
				r.Holder, r.State = f[2], Attached
			case "creating":
				r.State = f[2]
			case "elsewhere":
				r.Zone = f[2]
			}
			inv.Volumes[f[0]] = append(inv.Volumes[f[0]], r)
		}
		q := Request{Clusters: []config.Cluster{cluster("main"), cluster("events")}, Instance: "me", Zone: "here", Member: test.member,
			Words: Words{Detach: "detach", Terminate: "end %s", Unshare: "unshare %s"}}
		c, err := q.choose(q.slots(inv))
		var free []string
		for _, s := range c.free {
			if free = append(free, s.Key); s.parts[0].Cluster != "events" {
				t.Errorf("%s: %s would be attached first", test.name, s.parts[0].ID)
			}
		}
		got := fmt.Sprint("free ", free, " ", c.obstacles)
		if err != nil {
			got = err.Error()
		} else if c.held != nil {
			got = "held " + c.held.Key
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s:\ngot  %s\nwant %s", test.name, got, test.want)
		}
	}
}
