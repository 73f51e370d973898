package decide

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// segments reads "11-20 21-30". Revision N is written in second N, as in inStore.
func segments(spans string) (all Changes) {
	for _, span := range strings.Fields(spans) {
		s := Segment{Name: span}
		_, _ = fmt.Sscanf(span, "%d-%d", &s.First, &s.Last)
		s.Until = time.Unix(s.Last%1000, 0)
		all = append(all, s)
	}
	return all
}

func (c Changes) names() string {
	var names []string
	for _, s := range c {
		names = append(names, s.Name)
	}
	return strings.Join(names, " ")
}

func (c StoredCluster) with(spans string) StoredCluster {
	c.Changes = segments(spans)
	return c
}

func TestAChainEndsAtTheFirstMissingRevision(t *testing.T) {
	for _, tc := range []struct {
		stored      string
		from, until int64
		want        string
		reach       int64
	}{
		{"", 10, Latest, "", 10},
		{"11-20 21-30", 10, Latest, "11-20 21-30", 30},
		{"11-20 21-30", 10, 15, "11-20", 15},
		{"11-20 21-30", 10, 10, "", 10},
		{"1-5 6-12 13-13", 10, Latest, "6-12 13-13", 13},
		{"11-20 22-30", 10, Latest, "11-20", 20},
		{"12-20", 10, Latest, "", 10},
		{"11-15 11-25 14-18 20-30", 10, Latest, "11-25 20-30", 30},
	} {
		if chain, reach := segments(tc.stored).Chain(tc.from, tc.until); chain.names() != tc.want || reach != tc.reach {
			t.Errorf("%+v: got %q up to %d", tc, chain.names(), reach)
		}
	}
}

// Whatever lies in a store, a revision is offered exactly if every one since some snapshot is there.
func TestWindowsAndPointsAgreeWithCountingEveryRevision(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var c StoredCluster
		var held, restorable [50]bool
		for first := int64(1); first < 40; first += random.Int64N(6) {
			last := first + random.Int64N(4)
			c.Changes = append(c.Changes, Segment{First: first, Last: last})
			for r := first; r <= last; r++ {
				held[r] = true
			}
		}
		for r := int64(1); r < 50; r++ {
			if restorable[r] = restorable[r-1] && held[r]; random.IntN(10) == 0 || r == 45 {
				c.Snapshots, restorable[r] = slices.Insert(c.Snapshots, 0, Snapshot{Name: fmt.Sprint(r), Revision: r}), true
			}
		}
		for r := int64(1); r < 50; r++ {
			_, err := c.PointAt(r)
			if shown := slices.ContainsFunc(c.Windows(), func(w Window) bool { return w.First <= r && r <= w.Last }); shown != restorable[r] || (err == nil) != restorable[r] {
				t.Fatalf("revision %d of %+v: shown %t, %v; want %t", r, c, shown, err, restorable[r])
			}
		}
	}
}

func TestChangesGoWithTheirSnapshot(t *testing.T) {
	const stored = "1-9 10-12 13-19 20-22 23-30 31-40"
	for _, tc := range []struct {
		staying, dropped []int64
		want             string
	}{
		{[]int64{20, 30}, []int64{10}, "1-9 10-12 13-19"},
		{[]int64{10, 30}, []int64{20}, "1-9 23-30"},
		{[]int64{10}, []int64{10}, "1-9"},
		{[]int64{0, 30}, []int64{12}, "13-19 20-22 23-30"},
		{nil, []int64{10}, ""},
	} {
		if got := segments(stored).Expired(tc.staying, tc.dropped).names(); got != tc.want {
			t.Errorf("%+v: %q go", tc, got)
		}
	}
}

func TestARecoveryUsesTheChangesAndNamesAGap(t *testing.T) {
	const waits, restores = "wait quorum-gone:", "recover quorum-gone: save-record"
	remembering, survivor := among(wiped("a"), wiped("b"), wiped("c")).and(auto), among(founder("a"), wiped("b"), wiped("c")).and(auto)
	damaged := func(names ...string) circumstance { return func(f *Facts) { f.Store = f.Store.Without(names) } }
	whole := storeOf(production.with("11-20 21-25 26-30"))
	successor := func(name string) Report {
		return wiped(name, seed, func(r *Report) { r.Record.Lineage = restoredFrom(23) })
	}
	two, orphaned := knowing("a", "b"), inStore(successor("a").Record.Launch.ClusterID, restoredFrom(23), "a").with("1001-1005")
	check(t, []decision{
		{"up to the last", remembering.and(whole), restores, latest + " with its changes up to revision 30"},
		{"if later than a survivor", survivor.and(whole), orders, "up to revision 30 if that proves later"},
		{"from an earlier snapshot", remembering.and(whole, damaged(production.Snapshots[0].Name)), restores, "-10 with its changes up to revision 30"},
		{"a gap is a question", remembering.and(storeOf(production.with("21-25 28-30"))), waits, "revisions 26 to 27 are missing or damaged"},
		{"so is a damaged piece", remembering.and(whole, damaged("21-25")), waits, "revisions 21 to 25 are missing or damaged"},
		{"even the last", remembering.and(whole, damaged("26-30")), waits, "revisions 26 to 30 are damaged"},
		{"but not one that has a copy", remembering.and(storeOf(production.with("21-25 21-27")), damaged("21-25")), restores, "up to revision 27"},
		{"nor a gap before the snapshot", remembering.and(storeOf(production.with("11-12 18-25"))), restores, "up to revision 25"},
		{"nor one beside a lossless survivor", among(founder("a", two), wiped("b", two)).and(storeOf(production.with("28-30"))), orders, "hold every acknowledged write"},
		{"a generation that has lost its snapshots", among(successor("a"), successor("b"), successor("c")).and(auto, storeOf(production, orphaned)), waits, "every snapshot of generation 1"},
		{"a gap in what was restored of an ancestor", among(successor("a"), successor("b"), successor("c")).and(auto, storeOf(production.with("22-30"))), waits, "revision 21 are missing"},
		{"an ancestor's only as far as they were restored", among(successor("a"), successor("b"), successor("c")).and(auto, whole), restores, "up to revision 23"},
	})
}

func TestParseWhen(t *testing.T) {
	now := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]When{
		"1234": {Revision: 1234}, "10m": {Time: now.Add(-10 * time.Minute)}, "2d": {Time: now.Add(-48 * time.Hour)}, "2027-01-04T12:30:00+01:00": {Time: now.Add(-30 * time.Minute)},
		"": {}, "0": {}, "-5": {}, "-10m": {}, "2027-01-04": {}, "2027-01-04T11:00:00": {}, "2027-01-04T12:00:01Z": {}, "0001-01-01T00:00:00Z": {},
	} {
		if got, err := ParseWhen(text, now); got.Revision != want.Revision || !got.Time.Equal(want.Time) || (err != nil) != want.IsZero() {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestATimeIsNeverAnsweredWithAnOlderState(t *testing.T) {
	idle := inStore(1, record.Lineage{}, "a", 30, 10, 10)
	idle.Snapshots[1].Taken = time.Unix(20, 0)
	late := inStore(1, record.Lineage{}, "a", 10)
	late.Snapshots[0].Taken = time.Unix(10, 5e8)
	for _, tc := range []struct {
		name           string
		c              StoredCluster
		second, within int64
		want           string
	}{
		{"within a segment", production.with("11-20 21-30"), 23, 23, "23"},
		{"between two", production.with("11-15 16-20"), 15, 0, "15"},
		{"after the last", production.with("21-30"), 99, 0, "30"},
		{"just after a snapshot", production.with("21-30"), 20, 0, "20"},
		{"before the first snapshot", production.with("5-20"), 7, 7, "the earliest that it can is revision 10"},
		{"in a gap", production.with("11-12 18-20"), 15, 0, "lacks the changes between revision 12"},
		{"after a gap", production.with("21-22 25-30"), 27, 27, "revisions 23 to 24 are missing"},
		{"with no stream", production, 15, 0, "lacks the changes between revision 10"},
		{"as a window's start is shown", late, 10, 0, "10"},
		{"but nothing changed", idle, 15, 0, "10"},
	} {
		revision, err := tc.c.RevisionAt(time.Unix(tc.second, 0), tc.within)
		if got := fmt.Sprint(revision); err == nil && got != tc.want || err != nil && (len(tc.want) < 3 || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("%s: got %d, %v", tc.name, revision, err)
		}
	}
}

func TestATimeAfterAllThatTheStoreHas(t *testing.T) {
	c, asked := production.with("21-30"), time.Unix(50, 0)
	running := func(revision int64, stream Stream) *View {
		report := founder("a")
		return &View{
			Probes:   []Probe{{ClusterID: c.ClusterID, Revision: revision, Members: bootstrap.Members()}},
			Messages: map[string]Message{"a": {Report: &report, Status: Status{Stream: stream}}},
		}
	}
	for name, tc := range map[string]struct {
		v              *View
		doubt, refused bool
	}{
		"the cluster is down":          {new(View), true, false},
		"nothing has changed":          {running(30, Stream{}), false, false},
		"it has, with no stream":       {running(31, Stream{}), false, true},
		"but only after that time":     {running(31, Stream{Revision: 30, Current: asked}), false, false},
		"the stream is behind":         {running(31, Stream{Revision: 30, Current: asked.Add(-time.Second)}), false, true},
		"what was shipped is not here": {running(35, Stream{Revision: 35, Current: asked}), false, true},
	} {
		if doubt, err := tc.v.PastTheEnd(c, 30, asked); (doubt != "") != tc.doubt || (err != nil) != tc.refused {
			t.Errorf("%s: got %q, %v", name, doubt, err)
		}
	}
	for want, got := range map[string]string{
		"":                        c.Lack(Stream{Revision: 30}),
		"revisions 31 to 35":      c.Lack(Stream{Revision: 35}),
		"nothing can be restored": inStore(1, record.Lineage{}, "a").Lack(Stream{Revision: 5}),
	} {
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("it lacks %q, want %q", got, want)
		}
	}
}

func TestTheGenerationOfAMoment(t *testing.T) {
	lineage := restoredFrom(10)
	lineage.BaseRevision = 100e6
	recovered := inStore(drillID, lineage, "a", 100e6+105)
	self := wiped("a", func(r *Report) { r.Record.Launch.ClusterID, r.Record.Lineage = drillID, lineage })
	f := among(self).and(storeOf(production, recovered, neighbour))
	for when, want := range map[When]record.ID{
		{Revision: 15}: production.ClusterID, {Revision: 3030}: production.ClusterID, {Revision: 100e6 + 1}: drillID,
		{Time: time.Unix(1, 0)}: production.ClusterID, {Time: time.Unix(99, 0)}: production.ClusterID, {Time: time.Unix(101, 0)}: drillID,
	} {
		if got, err := ClusterAt(f, when); err != nil || got.ClusterID != want {
			t.Errorf("%+v: got cluster %s, %v", when, got.ClusterID, err)
		}
	}
	if _, err := ClusterAt(among(blank("a")).and(storeOf(production, drill)), When{Revision: 15}); err == nil || !strings.Contains(err.Error(), "more than one history") {
		t.Errorf("blank disks and two histories: %v", err)
	}
}

func TestWhereTheStreamResumes(t *testing.T) {
	for _, tc := range []struct {
		stored  string
		current int64
		want    string
	}{
		{"", 25, "[20 25]"},
		{"11-15", 25, "[15 20 25]"},
		{"11-22", 25, "[22 25]"},
		{"11-15", 20 + maxCatchUp, fmt.Sprint([]int{20, 20 + maxCatchUp})},
		{"11-22", 23 + maxCatchUp, fmt.Sprint([]int{23 + maxCatchUp})},
		{"11-30", 25, "[]"},
	} {
		if got, err := production.with(tc.stored).ResumeAfter(tc.current); fmt.Sprint(got) != tc.want || (err != nil) != (got == nil) {
			t.Errorf("%+v: got %v, %v", tc, got, err)
		}
	}
	for after, from := range map[int64]int64{15: 10, 20: 20, 30: 22, 40: 40} {
		if got := production.with("11-15 23-25 26-30").Resumed(after); got.From != from {
			t.Errorf("after %d the stream is unbroken since %d, want %d", after, got.From, from)
		}
	}
	for version, want := range map[string]bool{"3.4.35": true, "3.4.36": false, "3.5.17": true, "3.5.18": false, "3.6.0": false} {
		if v, _ := etcd.ParseVersion(version); MayDropDeletes(v) != want {
			t.Errorf("etcd %s may drop deletes: %t", version, !want)
		}
	}
}

func TestOnlyABusyWatchPauses(t *testing.T) {
	const ms = time.Millisecond
	for _, tc := range []struct {
		revisions     int64
		within, pause time.Duration
		measured      bool
	}{
		{10, 100 * ms, 0, false}, {500, ms, 0, false}, {10, time.Second, 0, true}, {0, time.Hour, 0, true},
		{100, 500 * ms, 500 * ms, true}, {400, 200 * ms, 200 * ms, true}, {800, 100 * ms, 50 * ms, true}, {900, 100 * ms, 0, true},
	} {
		if pause, measured := WatchPause(tc.revisions, tc.within); pause != tc.pause || measured != tc.measured {
			t.Errorf("%+v: got %s, %t", tc, pause, measured)
		}
	}
}

func TestWhenASnapshotOnTheVolumeGivesWay(t *testing.T) {
	tenant := []Tenant{{Database: 100 << 20, Quota: 2 << 30}}
	roomy, tight, full := Room{8 << 30, 10 << 30, tenant}, Room{1 << 30, 10 << 30, tenant}, Room{200 << 20, 10 << 30, tenant}
	for _, tc := range []struct {
		room  Room
		count int
		want  bool
	}{{roomy, VolumeSnapshots, false}, {roomy, VolumeSnapshots + 1, true}, {tight, 2, true}, {tight, 1, false}, {full, 1, true}} {
		if got := tc.room.DropsVolumeSnapshot(tc.count); got != tc.want {
			t.Errorf("%+v: got %t", tc, got)
		}
	}
}
