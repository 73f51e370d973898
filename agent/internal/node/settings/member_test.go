package settings

import (
	"errors"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func TestMemberName(t *testing.T) {
	listed := config.Cluster{Name: "main", Members: []config.Member{{Name: "a", Address: "10.0.0.11"}, {Name: "b", Address: "etcd-b.example.com"}}}
	external := config.Cluster{Name: "main", Membership: config.MembershipExternal}
	for name, test := range map[string]struct {
		evidence  Evidence
		cluster   config.Cluster
		want, err string
	}{
		"all agree":                    {Evidence{Flag: "a", Volume: "a", Tag: "a", Local: []string{"a"}}, listed, "a", ""},
		"the address beats a hostname": {Evidence{Local: []string{"b"}, Hostname: "a"}, listed, "b", ""},
		"a new hostname, the old data": {Evidence{Volume: "a", Hostname: "b"}, listed, "a", ""},
		"members share a machine":      {Evidence{Flag: "b", Local: []string{"a", "b"}}, listed, "b", ""},
		"short hostname":               {Evidence{Hostname: "A.example.com"}, listed, "a", ""},
		"hostname is an address":       {Evidence{Hostname: "etcd-b.example.com"}, listed, "b", ""},
		"dropped from the list":        {Evidence{Volume: "c"}, listed, "c", ""},
		"kubeadm's node name":          {Evidence{Hostname: "CP-1"}, external, "cp-1", ""},
		"another member's volume":      {Evidence{Volume: "a", Local: []string{"b"}}, listed, "", `address says "b"`},
		"flag against tag":             {Evidence{Flag: "a", Tag: "b"}, listed, "", `etcdboot:member says "b"`},
		"unlisted":                     {Evidence{Tag: "c"}, listed, "", "lists a, b"},
		"unsafe":                       {Evidence{Tag: "x,y=z"}, external, "", "not a member name"},
		"nothing":                      {Evidence{Hostname: "worker"}, listed, "", ErrNotMember.Error()},
		"only shared addresses":        {Evidence{Local: []string{"a", "b"}}, listed, "", ErrNotMember.Error()},
	} {
		got, err := MemberName(test.evidence, test.cluster)
		if got != test.want || (err == nil) != (test.err == "") || err != nil && !strings.Contains(err.Error(), test.err) ||
			errors.Is(err, ErrNotMember) != (test.err == ErrNotMember.Error()) {
			t.Errorf("%s: got %q, %v; want %q, %s", name, got, err, test.want, test.err)
		}
	}
}
