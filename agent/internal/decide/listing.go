package decide

import (
	"fmt"
	"slices"
	"strings"
)

// Listing is a cluster in a configuration, reduced to what tells it from another.
type Listing struct {
	Name string
	// Holds are the ports, files and directories that no two clusters can share.
	Holds []string
	// Discovery and Tags are those settings as text, or empty.
	Discovery, Tags string
	// HasMember is true if this machine may be a member. It matters only for the last configuration.
	HasMember bool
}

// Relist holds a configuration's clusters against those of the last good one. It names those that are
// gone from it and must go on running, or says why this machine cannot take the configuration at all.
func Relist(last, now []Listing) (kept []string, refusal Obstacle) {
	named := func(name string) func(Listing) bool { return func(l Listing) bool { return l.Name == name } }
	for _, old := range last {
		if !old.HasMember {
			continue
		}
		if i := slices.IndexFunc(now, named(old.Name)); i >= 0 {
			if key := reclaims(old, now[i]); key != "" {
				return nil, Obstacle{
					Reason: fmt.Sprintf("%s of cluster %s has changed, which would make this machine another member", key, old.Name),
					Next:   "put it back, or bring the change in on a new instance",
				}
			}
			continue
		}
		for _, other := range now {
			if !slices.ContainsFunc(last, named(other.Name)) || shareAny(old.Holds, other.Holds) {
				return nil, Obstacle{
					Reason: fmt.Sprintf("this machine is a member of cluster %s, and the configuration has %s in its place", old.Name, other.Name),
					Next:   "put " + old.Name + " back, since a cluster cannot be renamed; docs/reference/configuration.md shows how to retire one",
				}
			}
		}
		kept = append(kept, old.Name)
	}
	return kept, Obstacle{}
}

func reclaims(old, now Listing) (key string) {
	switch {
	case now.Tags != "" && now.Tags != old.Tags:
		return "volume.tags"
	case now.Discovery != "" && now.Discovery != old.Discovery:
		return "discovery"
	}
	return ""
}

func shareAny(some, others []string) bool {
	return slices.ContainsFunc(some, func(a string) bool {
		return slices.ContainsFunc(others, func(b string) bool { return strings.HasPrefix(a+"/", b+"/") || strings.HasPrefix(b+"/", a+"/") })
	})
}
