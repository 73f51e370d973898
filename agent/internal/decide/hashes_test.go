package decide

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// compared takes a word for each of the voters a, b, c and so on. A digit is its hash, "-" is silence, "?" an
// error and "." a member that was not asked. After a digit, "c" is another compaction, "s" a member that
// lacks writes, "b" a borrowed database and "!" an alarm.
func compared(words string) Comparison {
	var hashes []Hash
	for i, word := range strings.Fields(words) {
		h := Hash{Member: founders(string(rune('a' + i)))[0], Reached: word != "-"}
		h.Short, h.Borrowed, h.Alarm = strings.Contains(word, "s"), strings.Contains(word, "b"), strings.Contains(word, "!")
		switch word[0] {
		case '-', '?':
			h.Failure = "it timed out"
		case '.':
		default:
			h.Digest = Digest{Revision: int64(9 - rank(h.Short)), Compacted: int64(rank(strings.Contains(word, "c"))), Sum: uint32(word[0])}
		}
		hashes = append(hashes, h)
	}
	return CompareHashes(hashes, time.Unix(1, 0))
}

func TestWhatFollowsFromTheHashes(t *testing.T) {
	for _, c := range []struct {
		hashes  string
		outcome Agreement
		odd     string
		// source is what a takes a snapshot of, and joins whether a learner may be added while a leads.
		source string
		joins  bool
	}{
		{"1 1 1", Agreed, "", "a", true},
		{"1 1 -", Agreed, "", "a", true},
		{"1b 1b 1", Agreed, "", "a", true},
		{"? 1 1", Agreed, "", "b", false},
		{"2c 1 1", Agreed, "", "b", false},
		{"1 1 1!", Agreed, "", "doubt", true},
		{".", Alone, "", "a", true},
		{".!", Alone, "", "doubt", true},
		{". - -", Alone, "", "a", false},
		{"2 1 1", Outvoted, "a", "b", false},
		{"1 1 2", Outvoted, "c", "a", false},
		{"1 1 2b", Outvoted, "c", "a", false},
		{"1 1 1s", Outvoted, "c", "a", false},
		{"1 2s 2s", Outvoted, "a", "b", false},
		{"1 2 1 3 1", Outvoted, "b and d", "a", false},
		{"1 2", Disputed, "a and b", "doubt", false},
		{"1 2 -", Disputed, "a and b", "doubt", false},
		{"1 2 3", Disputed, "a, b and c", "doubt", false},
		{"1 2 1b", Disputed, "a, b and c", "doubt", false},
		{"1 1 2 2", Disputed, "a, b, c and d", "doubt", false},
		{"1 1 2 - -", Disputed, "a, b and c", "doubt", false},
		{"1 ? -", Uncompared, "", "none", false},
		{"? ? ?", Uncompared, "", "none", false},
		{"1 1c", Uncompared, "", "none", false},
	} {
		got := compared(c.hashes)
		member, err := got.SnapshotSource(among(founder("a")))
		source := member.Name
		if errors.Is(err, errInDoubt) {
			source = "doubt"
		} else if err != nil {
			source = "none"
		}
		o := got.JoinObstacle(bootstrap.MemberID("a"))
		if got.Outcome != c.outcome || labels(got.Odd) != c.odd || source != c.source || o.Exists() == c.joins || o.Exists() && o.Next == "" {
			t.Errorf("%s: got %s, odd %q, source %s, obstacle %+v; want %+v", c.hashes, got.Outcome, labels(got.Odd), source, o, c)
		}
	}
}

func TestNoComparisonIsNoAgreement(t *testing.T) {
	for _, c := range []Comparison{{}, {Outcome: Pending}} {
		if _, err := c.SnapshotSource(among(founder("a"))); err == nil || !c.JoinObstacle(bootstrap.MemberID("a")).Exists() {
			t.Errorf("%+v allows a snapshot or a learner", c)
		}
	}
}

func givenUp(r *Report) {
	r.Record.Invalidated = record.Damage{Reason: "its data differs"}
	r.Disk, r.Damage = Lost, r.Record.Invalidated
}

func TestACondemnedMemberIsNotSnapshottedEvenAlone(t *testing.T) {
	if _, err := compared(". - -").SnapshotSource(among(founder("a", givenUp))); !errors.Is(err, errInDoubt) {
		t.Errorf("got %v", err)
	}
}

func TestLosingSightOfTheOthersAllowsNoSnapshotOfDisputedData(t *testing.T) {
	disputed := func(r *Report) { r.Record.Disputed = true }
	justFound := among(founder("a"))
	justFound.Hashes = compared("1 2 -")
	for name, c := range map[string]struct {
		facts  Facts
		hashes string
		want   error
	}{
		"the others are gone":               {among(founder("a", disputed)), ". - -", errInDoubt},
		"the dispute is not yet recorded":   {justFound, ". - -", errInDoubt},
		"another now agrees":                {among(founder("a", disputed)), "1 - 1", nil},
		"it has been recovered, to be sole": {among(founder("a", disputed)), ".", nil},
	} {
		if _, err := compared(c.hashes).SnapshotSource(c.facts); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestWhenHashesAreComparedAgain(t *testing.T) {
	const gib = 1 << 30
	agreed := compared("1 1 1")
	for name, c := range map[string]struct {
		timing HashTiming
		want   time.Duration
	}{
		"a small database":         {HashTiming{Last: agreed, Size: 1 << 20}, 15 * time.Second},
		"a large one":              {HashTiming{Last: agreed, Size: 2 * gib}, 2 * time.Hour},
		"a huge one":               {HashTiming{Last: agreed, Size: 100 * gib}, 6 * time.Hour},
		"after a start":            {HashTiming{Last: agreed, Size: gib, Started: true}, 30 * time.Second},
		"third in turn":            {HashTiming{Last: agreed, Size: gib, Started: true, Place: 2}, 90 * time.Second},
		"a peer has found one":     {HashTiming{Last: agreed, Size: gib, Alerted: true}, 30 * time.Second},
		"all know of it":           {HashTiming{Last: compared("1 2"), Size: gib, Alerted: true}, 10 * time.Minute},
		"outvoted once":            {HashTiming{Last: compared("2 1 1"), Size: gib, Unconfirmed: true}, 30 * time.Second},
		"a member goes":            {HashTiming{Last: agreed, Size: gib, Changed: true}, time.Hour},
		"an unchecked one is back": {HashTiming{Last: compared("1 1 -"), Size: gib, Changed: true}, 30 * time.Second},
	} {
		if got := c.timing.Pause(); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
