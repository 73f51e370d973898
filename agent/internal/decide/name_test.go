package decide

import (
	"errors"
	"strings"
	"testing"
)

func TestMemberName(t *testing.T) {
	listed := Config{Name: "main", Members: []ConfiguredMember{{Name: "a", Address: "10.0.0.11"}, {Name: "b", Address: "etcd-b.example.com"}}}
	external := Config{Name: "main", External: true}
	for name, test := range map[string]struct {
		evidence  Naming
		cluster   Config
		want, err string
	}{
		"all agree":                    {Naming{Flag: "a", Volume: "a", Tag: "a", Local: []string{"a"}}, listed, "a", ""},
		"the address beats a hostname": {Naming{Local: []string{"b"}, Hostname: "a"}, listed, "b", ""},
		"a new hostname, the old data": {Naming{Volume: "a", Hostname: "b"}, listed, "a", ""},
		"members share a machine":      {Naming{Flag: "b", Local: []string{"a", "b"}}, listed, "b", ""},
		"short hostname":               {Naming{Hostname: "A.example.com"}, listed, "a", ""},
		"hostname is an address":       {Naming{Hostname: "etcd-b.example.com"}, listed, "b", ""},
		"dropped from the list":        {Naming{Volume: "c"}, listed, "c", ""},
		"kubeadm's node name":          {Naming{Hostname: "CP-1"}, external, "cp-1", ""},
		"another member's volume":      {Naming{Volume: "a", Local: []string{"b"}}, listed, "", `address says "b"`},
		"flag against tag":             {Naming{Flag: "a", Tag: "b"}, listed, "", `etcdboot:member says "b"`},
		"unlisted":                     {Naming{Tag: "c"}, listed, "", "lists a, b"},
		"unsafe":                       {Naming{Tag: "x,y=z"}, external, "", "not a member name"},
		"nothing":                      {Naming{Hostname: "worker"}, listed, "", ErrNotMember.Error()},
		"only shared addresses":        {Naming{Local: []string{"a", "b"}}, listed, "", ErrNotMember.Error()},
	} {
		got, err := MemberName(test.evidence, test.cluster)
		if got != test.want || (err == nil) != (test.err == "") || err != nil && !strings.Contains(err.Error(), test.err) ||
			errors.Is(err, ErrNotMember) != (test.err == ErrNotMember.Error()) {
			t.Errorf("%s: got %q, %v; want %q, %s", name, got, err, test.want, test.err)
		}
	}
}
