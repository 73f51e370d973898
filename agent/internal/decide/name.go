package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// MemberTag is the instance tag that names a machine's member.
const MemberTag = "etcdboot:member"

// ErrNotMember means that nothing names this machine as a member.
var ErrNotMember = errors.New("nothing names this machine as a member")

// Naming is everything that may name this machine's member. Any field may be empty.
type Naming struct {
	// Flag is --member.
	Flag string
	// Volume is the name that the data volume records.
	Volume string
	// Tag is the instance's member tag.
	Tag      string
	Hostname string
	// Local are the members whose address is this machine's.
	Local []string
}

// MemberName names this machine's member. All evidence must agree, except the
// hostname, which counts only when there is no other. A name on the volume
// need not be listed: absence from the configuration removes nobody.
func MemberName(e Naming, c Config) (string, error) {
	type witness struct{ source, name string }
	witnesses := []witness{{"the data volume", e.Volume}, {"--member", e.Flag}, {"the tag " + MemberTag, e.Tag}}
	// Where members share a machine, an address singles out none of them.
	if len(e.Local) == 1 {
		witnesses = append(witnesses, witness{"this machine's address", e.Local[0]})
	}
	witnesses = slices.DeleteFunc(witnesses, func(w witness) bool { return w.name == "" })
	if len(witnesses) == 0 {
		return byHostname(e, c)
	}
	first := witnesses[0]
	for _, w := range witnesses[1:] {
		if w.name != first.name {
			return "", fmt.Errorf("%s says that this is member %q of cluster %s, but %s says %q; correct the wrong one, or attach the right volume",
				first.source, first.name, c.Name, w.source, w.name)
		}
	}
	if !record.ValidMemberName(first.name) {
		return "", fmt.Errorf("%s says %q, which is not a member name; use letters, digits, dots, hyphens and underscores", first.source, first.name)
	}
	if _, listed := c.member(first.name); !listed && e.Volume == "" && len(c.Members) > 0 {
		return "", fmt.Errorf("%s says %q, but cluster %s lists %s; correct it, or add the member to the configuration", first.source, first.name, c.Name, c.memberNames())
	}
	return first.name, nil
}

func byHostname(e Naming, c Config) (string, error) {
	host := strings.ToLower(strings.TrimSuffix(e.Hostname, "."))
	// kubeadm names a member after its node.
	if len(c.Members) == 0 && c.External && record.ValidMemberName(host) {
		return host, nil
	}
	short, _, _ := strings.Cut(host, ".")
	for _, matches := range []func(ConfiguredMember) bool{
		func(m ConfiguredMember) bool { return strings.EqualFold(m.Name, host) || m.Address == host },
		func(m ConfiguredMember) bool { return strings.EqualFold(m.Name, short) },
	} {
		if i := slices.IndexFunc(c.Members, matches); i >= 0 {
			return c.Members[i].Name, nil
		}
	}
	found := "no member's address is local"
	if len(e.Local) > 1 {
		found = "the addresses of " + strings.Join(e.Local, ", ") + " are all local"
	}
	return "", fmt.Errorf("%w of cluster %s (%s): %s, and the hostname is %q; pass --member, or set the tag %s",
		ErrNotMember, c.Name, c.memberNames(), found, e.Hostname, MemberTag)
}

func (c Config) memberNames() string {
	var all []string
	for _, m := range c.Members {
		all = append(all, m.Name)
	}
	if len(all) == 0 {
		return "no members yet"
	}
	return strings.Join(all, ", ")
}
