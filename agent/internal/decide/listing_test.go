package decide

import (
	"strings"
	"testing"
)

func TestRelist(t *testing.T) {
	main := Listing{Name: "main", Holds: []string{"2379", "/var/lib/etcd/main"}, HasMember: true}
	events := Listing{Name: "events", Holds: []string{"4002", "/var/lib/etcd/main2"}, HasMember: true}
	prod, elsewhere := Listing{Name: "prod", Holds: []string{"2379"}}, Listing{Name: "prod", Holds: []string{"5000"}}
	unfounded, around := Listing{Name: "main", Holds: main.Holds}, Listing{Name: "events", Holds: []string{"/var/lib/etcd"}}
	tagged := func(tags, discovery string) []Listing {
		return []Listing{{Name: "main", Tags: tags, Discovery: discovery, HasMember: true}}
	}
	for name, tc := range map[string]struct {
		last, now     []Listing
		kept, refusal string
	}{
		"a cluster added":              {[]Listing{main}, []Listing{main, events}, "", ""},
		"a cluster dropped":            {[]Listing{main, events}, []Listing{main}, "events", ""},
		"renamed":                      {[]Listing{main}, []Listing{prod}, "", "has prod in its place"},
		"renamed, with other ports":    {[]Listing{main}, []Listing{elsewhere}, "", "has prod in its place"},
		"renamed before it is founded": {[]Listing{unfounded}, []Listing{prod}, "", ""},
		"dropped, and its room taken":  {[]Listing{main, events}, []Listing{around}, "", "has events in its place"},
		"the same tags":                {tagged("x", "d"), tagged("x", "d"), "", ""},
		"other tags":                   {tagged("x", ""), tagged("y", ""), "", "volume.tags"},
		"other names":                  {tagged("x", "d"), tagged("x", "e"), "", "discovery"},
		"names that are listed now":    {tagged("x", "d"), tagged("x", ""), "", ""},
	} {
		kept, refusal := Relist(tc.last, tc.now)
		if strings.Join(kept, " ") != tc.kept || refusal.Exists() != (tc.refusal != "") || !strings.Contains(refusal.Reason, tc.refusal) {
			t.Errorf("%s: keeps %v, and refuses with %q", name, kept, refusal.Reason)
		}
	}
}
