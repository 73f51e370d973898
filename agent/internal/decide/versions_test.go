package decide

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// version reads "" and "-" as unknown.
func version(text string) etcd.Version {
	v, _ := etcd.ParseVersion(text)
	return v
}

// versionsFrom names its members a, b, c. Each is VERSION[/STORAGE[/WANTS]].
func versionsFrom(agreed, downgradeTo, members string) Versions {
	c := Versions{Version: version(agreed), DowngradeTo: version(downgradeTo)}
	for i, member := range strings.Fields(members) {
		parts := strings.Split(member+"//", "/")
		c.Members = append(c.Members, MemberVersion{string(rune('a' + i)), version(parts[0]), version(parts[1]), version(parts[2])})
	}
	return c
}

func expectVerdict(t *testing.T, name string, got Verdict, state ChangeState, mention string) {
	t.Helper()
	if got.State != state || !strings.Contains(got.Reason+"; "+got.Next, mention) {
		t.Errorf("%s: got %+v, want %q with %q", name, got, state, mention)
	}
	if got.Stops() && got.State != Checking && got.Next == "" {
		t.Errorf("%s: %+v names no next step", name, got)
	}
}

func TestAim(t *testing.T) {
	for _, c := range []struct {
		running, configured, pin string
		state                    ChangeState
		mention                  string
	}{
		{"3.5.36", "3.5.36", "", "", ""},
		{"3.5.30", "3.5.36", "", "", ""},
		{"3.5.36", "3.5.30", "3.5", "", ""},
		{"3.5.36", "3.6.17", "3.6", "", ""},
		{"3.7.4", "3.6.17", "3.6.17", "", ""},
		{"3.5.36", "3.6.17", "", Held, "only when etcd.version does"},
		{"3.5.36", "3.7.4", "", Held, "or to 3.6"},
		{"3.6.17", "3.5.36", "", Held, "or to 3.5"},
		{"3.5.36", "3.7.4", "3.5", Held, "the configured etcd is 3.7.4"},
		{"3.6.17", "3.5.36", "3.6.17", Held, "stays on etcd 3.6.17"},
		{"3.6.17", "3.6.17", "3.5", Held, "etcd.version is 3.5"},
		{"3.6.1", "3.6.17", "3.6.1", Held, "etcd.version is 3.6.1,"},
		{"3.5.36", "3.5.36", "3.6", Refused, "etcd.version is 3.6"},
		{"3.7.4", "3.7.4", "3.7.99", Refused, "3.7.99"},
		{"3.5.36", "3.7.4", "3.7", Refused, "upgrade to 3.6 first"},
		{"3.7.4", "3.5.36", "3.5", Held, "downgrade to 3.6 first"},
	} {
		expectVerdict(t, fmt.Sprint(c), JudgeTarget(version(c.running), version(c.configured), c.pin), c.state, c.mention)
	}
}

func TestAllows(t *testing.T) {
	for name, c := range map[string]struct {
		cluster   Versions
		from, to  string
		state     ChangeState
		mention   string
		downgrade bool
	}{
		"the first to go up":     {versionsFrom("3.5", "", "3.5.32 3.5.36 3.5.36"), "3.5.32", "3.6.17", "", "", false},
		"the last to go up":      {versionsFrom("3.5", "", "3.5.36 3.6.17/3.5 3.6.17/3.5"), "3.5.36", "3.6.17", "", "", false},
		"from 3.4":               {versionsFrom("3.4", "", "3.4.23 3.4.3"), "3.4.23", "3.5.36", "", "", false},
		"a patch too old":        {versionsFrom("3.5", "", "3.5.36 3.5.31"), "3.5.36", "3.6.17", Refused, "3.5.32 or later, and b runs 3.5.31", false},
		"a patch too old, 3.7":   {versionsFrom("3.6", "", "3.6.10/3.6"), "3.6.10", "3.7.4", Refused, "3.6.11", false},
		"a silent member":        {versionsFrom("3.5", "", "3.5.36 - 3.5.36"), "3.5.36", "3.6.17", Waiting, "no answer from b", false},
		"an unfinished upgrade":  {versionsFrom("3.5", "", "3.6.17/3.5 3.5.36"), "3.6.17", "3.7.4", Waiting, "3.6 has yet to reach b", false},
		"a late cluster version": {versionsFrom("3.4", "", "3.5.36 3.5.36"), "3.5.36", "3.6.17", Checking, "to 3.5", false},
		"a late storage version": {versionsFrom("3.6", "", "3.6.17/3.6 3.6.17/3.5"), "3.6.17", "3.7.4", Checking, "to 3.6", false},
		"up during a downgrade":  {versionsFrom("3.6", "3.6", "3.6.17/3.6 3.7.4/3.6"), "3.6.17", "3.7.4", Waiting, "downgrade cancel", false},
		"back from half way":     {versionsFrom("3.5", "", "3.6.17/3.5/3.5 3.5.36"), "3.6.17", "3.5.36", "", "", false},
		"back from half of 3.5":  {versionsFrom("3.4", "", "3.5.36//3.4 3.4.23"), "3.5.36", "3.4.23", "", "", false},
		"back just too late":     {versionsFrom("3.5", "", "3.6.17/3.5/3.5 3.6.17/3.5"), "3.6.17", "3.5.36", Waiting, "not yet: b", true},
		"all ask to go back":     {versionsFrom("3.7", "", "3.7.4/3.7/3.6 3.7.4/3.7/3.6"), "3.7.4", "3.6.17", "", "", true},
		"storage not lowered":    {versionsFrom("3.6", "3.6", "3.7.4/3.6 3.7.4/3.7"), "3.7.4", "3.6.17", Checking, "version of b", false},
		"storage lowered":        {versionsFrom("3.6", "3.6", "3.7.4/3.6 3.7.4/3.6"), "3.7.4", "3.6.17", "", "", false},
		"back to 3.4":            {versionsFrom("3.5", "", "3.5.36//3.4"), "3.5.36", "3.4.23", Held, "recover --snapshot", true},
	} {
		expectVerdict(t, name, c.cluster.Allows(version(c.from), version(c.to)), c.state, c.mention)
		if got := c.cluster.NeedsDowngrade(version(c.to)); got != c.downgrade {
			t.Errorf("%s: needs etcd's downgrade: %t", name, got)
		}
	}
}

func TestAdmits(t *testing.T) {
	for name, c := range map[string]struct {
		cluster       Versions
		newcomer, pin string
		state         ChangeState
	}{
		"another patch":           {versionsFrom("3.5", "", "3.5.36 3.5.36"), "3.5.1", "", ""},
		"the next minor, asked":   {versionsFrom("3.5", "", "3.5.36 3.5.36"), "3.6.17", "3.6", ""},
		"the next minor, unasked": {versionsFrom("3.5", "", "3.5.36 3.5.36"), "3.6.17", "", Refused},
		"next to an old patch":    {versionsFrom("3.5", "", "3.5.36 3.5.9"), "3.6.17", "3.6", Refused},
		"two minors on":           {versionsFrom("3.5", "", "3.5.36 3.6.17"), "3.7.4", "3.7", Refused},
		"an older minor":          {versionsFrom("3.6", "", "3.6.17 3.6.17"), "3.5.36", "3.5", Refused},
		"the last of its minor":   {versionsFrom("3.5", "", "3.6.17 3.6.17"), "3.5.36", "3.5", Refused},
		"during a downgrade":      {versionsFrom("3.6", "3.6", "3.7.4 3.7.4"), "3.6.17", "3.6", ""},
	} {
		expectVerdict(t, name, c.cluster.Admits(version(c.newcomer), c.pin), c.state, "")
	}
}

func TestAFailedCheckOfTheDataIsNoRefusal(t *testing.T) {
	expectVerdict(t, "unreadable", Unfit(errors.New("input/output error")), Waiting, "input/output error")
	expectVerdict(t, "v2", Unfit(fmt.Errorf("%w, such as x", ErrV2Data)), Refused, "such as x")
	expectVerdict(t, "fit", Unfit(nil), "", "")
}

func TestOnlyWhatCannotWorkAndIsNoRollbackIsFatal(t *testing.T) {
	for _, c := range []struct {
		to    string
		state ChangeState
		fatal bool
	}{
		{"3.7.4", Refused, true}, {"3.6.17", Failed, true}, {"", Refused, true},
		{"3.5.36", Refused, false}, {"3.6.16", Failed, false}, {"3.7.4", Held, false}, {"3.7.4", Waiting, false},
	} {
		if change := (Change{version("3.6.17"), version(c.to), Verdict{State: c.state}}); change.Fatal() != c.fatal {
			t.Errorf("%s: fatal is %t", change, change.Fatal())
		}
	}
}
