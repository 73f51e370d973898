package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// oldestDowngrade is the oldest 3.x that etcd's downgrade procedure leads to.
const oldestDowngrade = 5

// leastPatch is what every member of the minor before must run for an upgrade to 3.<key>, by etcd's upgrade guides.
var leastPatch = map[int]etcd.Version{
	6: {Major: 3, Minor: 5, Patch: 32},
	7: {Major: 3, Minor: 6, Patch: 11},
}

// Satisfies reports whether a version is what etcd.version asks for. An empty one asks for nothing.
func Satisfies(v etcd.Version, pin string) bool {
	return pin == "" || pin == v.Series() || pin == v.String()
}

func series(v etcd.Version, minors int) string {
	v.Minor += minors
	return v.Series()
}

// JudgeTarget judges the configured etcd against the one that the member runs, and etcd.version.
func JudgeTarget(running, configured etcd.Version, pin string) Verdict {
	kept := "; the member stays on etcd " + running.String()
	if !Satisfies(configured, pin) {
		v := Verdict{Held, fmt.Sprintf("etcd.version is %s, but the configured etcd is %s%s", pin, configured, kept), "make etcd.version agree with etcd.binary or etcd.image"}
		if wanted, _ := etcd.ParseVersion(pin); wanted.Compare(running) > 0 {
			v.State = Refused
		}
		return v
	}
	switch steps := configured.Minor - running.Minor; {
	case steps == 0:
		return Verdict{}
	case pin == "":
		next := running.Minor + max(-1, min(steps, 1))
		return Verdict{Held, "a minor version changes only when etcd.version does, and that is not set" + kept,
			fmt.Sprintf("set etcd.version to %s to stay, or to 3.%d with that etcd to move", running.Series(), next)}
	case steps > 1:
		return Verdict{Refused, "it skips etcd " + series(running, 1) + kept, "upgrade to " + series(running, 1) + " first"}
	case steps < -1:
		return Verdict{Held, "etcd goes back one minor at a time, and this skips " + series(running, -1) + kept,
			fmt.Sprintf("set etcd.version to %s to stay, or downgrade to %s first", running.Series(), series(running, -1))}
	}
	return Verdict{}
}

// MemberVersion is what a change of version needs to know of one member.
type MemberVersion struct {
	Name string
	// Version is zero if the member does not answer. Storage is its database's, which etcd reports from 3.6 on.
	Version, Storage etcd.Version
	// Wants is the etcd that its agent is ready to run, or zero.
	Wants etcd.Version
}

// Versions is what a change of version needs to know of all members.
type Versions struct {
	// Version is etcd's cluster version. DowngradeTo is set while etcd's downgrade is enabled.
	Version, DowngradeTo etcd.Version
	Members              []MemberVersion
}

// OldestMinor is the oldest minor that may be a member. Once all run a later one, etcd moves there at any moment.
func (c Versions) OldestMinor() etcd.Version {
	if !c.DowngradeTo.IsZero() {
		return c.DowngradeTo
	}
	var lowest etcd.Version
	for _, m := range c.Members {
		if !m.Version.IsZero() && (lowest.IsZero() || m.Version.Minor < lowest.Minor) {
			lowest = m.Version
		}
	}
	return etcd.Version{Major: lowest.Major, Minor: lowest.Minor}
}

// NeedsDowngrade reports whether etcd's downgrade must be enabled before a member may run a version.
func (c Versions) NeedsDowngrade(to etcd.Version) bool { return to.Minor < c.OldestMinor().Minor }

func (c Versions) names(match func(MemberVersion) bool) string {
	var names []string
	for _, m := range c.Members {
		if match(m) {
			names = append(names, m.Name)
		}
	}
	return strings.Join(names, ", ")
}

// Allows judges one member's move to the next or the previous minor.
func (c Versions) Allows(from, to etcd.Version) Verdict {
	if silent := c.names(func(m MemberVersion) bool { return m.Version.IsZero() }); silent != "" {
		return Verdict{Waiting, "a minor version changes only in a healthy cluster, and there is no answer from " + silent, "run 'etcdboot status', and repair or replace what is down"}
	}
	if to.Minor > from.Minor {
		return c.allowsUpgrade(to)
	}
	return c.allowsDowngrade(to)
}

func (c Versions) allowsUpgrade(to etcd.Version) Verdict {
	before, least := to.Minor-1, leastPatch[to.Minor]
	if i := slices.IndexFunc(c.Members, func(m MemberVersion) bool { return m.Version.Minor == before && m.Version.Compare(least) < 0 }); i >= 0 {
		return Verdict{Refused, fmt.Sprintf("etcd %s needs every member on %s or later, and %s runs %s", to.Series(), least, c.Members[i].Name, c.Members[i].Version),
			fmt.Sprintf("upgrade every member to %s or a later patch first", least)}
	}
	if behind := c.names(func(m MemberVersion) bool { return m.Version.Minor < before }); behind != "" {
		return Verdict{Waiting, fmt.Sprintf("etcd %s has yet to reach %s", series(to, -1), behind), "finish the upgrade to " + series(to, -1) + " on every node first"}
	}
	if !c.DowngradeTo.IsZero() {
		return Verdict{Waiting, "etcd's downgrade to " + c.DowngradeTo.Series() + " is enabled",
			"the agent that enabled it cancels it when its own etcd.version is raised; else run 'etcdboot etcdctl downgrade cancel'"}
	}
	if c.Version.Minor < before || c.names(func(m MemberVersion) bool { return !m.Storage.IsZero() && m.Storage.Minor < before }) != "" {
		return Verdict{State: Checking, Reason: "etcd has yet to raise its cluster and storage versions to " + series(to, -1)}
	}
	return Verdict{}
}

func (c Versions) allowsDowngrade(to etcd.Version) Verdict {
	if !c.NeedsDowngrade(to) {
		if late := c.names(func(m MemberVersion) bool { return m.Storage.Minor > to.Minor }); late != "" {
			return Verdict{State: Checking, Reason: fmt.Sprintf("etcd has yet to lower the storage version of %s to %s", late, to.Series())}
		}
		return Verdict{}
	}
	stay := "set etcd.version to " + c.OldestMinor().Series() + " to stay"
	if to.Minor < oldestDowngrade {
		return Verdict{Held, "etcd has no downgrade procedure that leads to " + to.Series(), stay + ", or restore the snapshot from before the upgrade with 'etcdboot recover --snapshot'"}
	}
	// One node that was rolled back must not take the cluster with it.
	if others := c.names(func(m MemberVersion) bool { return m.Wants.Minor != to.Minor }); others != "" {
		return Verdict{Waiting, fmt.Sprintf("etcd %s must not open %s data; the member stays on the kept etcd until every member asks for the downgrade (not yet: %s)", to.Series(), c.OldestMinor().Series(), others),
			"give every node etcd " + to.Series() + " and that etcd.version, or " + stay}
	}
	return Verdict{}
}

// Admits judges a new member's etcd. Members must be those that answer.
func (c Versions) Admits(v etcd.Version, pin string) Verdict {
	floor := c.OldestMinor()
	switch {
	case v.Minor == floor.Minor:
		return Verdict{}
	case v.Minor == floor.Minor+1 && pin != "":
		return c.allowsUpgrade(v)
	}
	return Verdict{Refused, fmt.Sprintf("etcd %s cannot join a cluster of etcd %s", v, floor.Series()),
		fmt.Sprintf("give this node etcd %s and that etcd.version, and change the version afterwards", floor.Series())}
}

// What in the data can stand in the way of an upgrade.
var (
	ErrAuthEnabled = errors.New("etcd 3.4 cannot be upgraded member by member while its authentication is enabled")
	ErrV2Data      = errors.New("etcd 3.6 does not start on v2 data, and this member holds some")
)

// Unfit turns the outcome of checking the data into a verdict.
func Unfit(err error) Verdict {
	switch {
	case err == nil:
		return Verdict{}
	case errors.Is(err, ErrAuthEnabled):
		return Verdict{Refused, err.Error(), "run 'etcdboot etcdctl auth disable' first, and enable it again after the upgrade"}
	case errors.Is(err, ErrV2Data):
		return Verdict{Refused, err.Error(), "on 3.5, move the v2 keys to v3 and delete them; then restart each member once with the flag snapshot-count: 1, which drops them from the log"}
	}
	return Verdict{Waiting, "the data cannot be checked: " + err.Error(), "the agent tries again"}
}
