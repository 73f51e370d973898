package hostsfile

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Canonical is the one spelling of a name.
func Canonical(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) }

// Entries yields each canonical name of a hosts file with each of its addresses.
func Entries(text string) iter.Seq2[string, netip.Addr] {
	return func(yield func(string, netip.Addr) bool) {
		for line := range strings.Lines(text) {
			line, _, _ = strings.Cut(line, "#")
			fields := strings.Fields(line)
			if len(fields) < 2 {
				continue
			}
			address, err := netip.ParseAddr(fields[0])
			for _, name := range fields[1:] {
				if err == nil && !yield(Canonical(name), address) {
					return
				}
			}
		}
	}
}

// Differing returns the canonical names to which two hosts files give different addresses, sorted.
func Differing(a, b string) []string {
	type entry struct {
		name    string
		address netip.Addr
	}
	const inA, inB = 1, 2
	where, names := map[entry]int{}, map[string]bool{}
	for in, text := range map[int]string{inA: a, inB: b} {
		for name, address := range Entries(text) {
			where[entry{name, address}] |= in
		}
	}
	for e, in := range where {
		if in != inA|inB {
			names[e.name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}
