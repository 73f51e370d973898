package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

var drillNoon = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

// drilling is a look by a member of a, b and c, which c leads. They have voted for a day, and drill daily.
func drilling(self string) *interpreter {
	in := &interpreter{m: Memory{}.clone(), seen: &Seen{}}
	in.Now, in.Facts, in.Base.Action = drillNoon, among(founder(self)).and(quorum("a b c")), Restart
	in.Config.DrillEvery, in.Messages = 24*time.Hour, map[string]Message{}
	for _, name := range []string{"a", "b", "c"} {
		in.Probes = append(in.Probes, Probe{Address: name, ClusterID: bootstrap.ClusterID(), MemberID: bootstrap.MemberID(name), Leader: bootstrap.MemberID("c"), Members: founders("a", "b", "c")})
		if name != self {
			in.Messages[name] = Message{Report: new(founder(name)), Status: Status{Phase: record.Voting, LastSnapshot: drillNoon, Drill: Drill{EverySeconds: 86400}}}
		}
	}
	in.m.health.votingSince, in.m.jobs[TidyDrill] = drillNoon.Add(-24*time.Hour), job{}
	return in
}

func pastDrill(member string, outcome record.DrillOutcome, ago time.Duration) record.Drill {
	return record.Drill{ClusterID: bootstrap.ClusterID(), Number: 7, Member: member, Outcome: outcome, At: drillNoon.Add(-ago), Summary: "why"}
}

func peersSay(change func(name string, m *Message)) func(*interpreter) {
	return func(in *interpreter) {
		for name, m := range in.Messages {
			change(name, &m)
			in.Messages[name] = m
		}
	}
}

func drilledBy(member string, outcome record.DrillOutcome, ago time.Duration) func(*interpreter) {
	return peersSay(func(_ string, m *Message) { m.Status.Drill.Last = pastDrill(member, outcome, ago) })
}

func drillTask(in *interpreter) (Task, bool) {
	return find(in.Tasks, func(t Task) bool { return t.Kind == RunDrill })
}

func TestWhoDrillsAndWhen(t *testing.T) {
	const day, passed, failed, notTried = 24 * time.Hour, record.DrillPassed, record.DrillFailed, record.DrillNotTried
	for name, c := range map[string]struct {
		change func(*interpreter)
		// want is when each would begin, if none before it did.
		want string
	}{
		"the first":                   {func(*interpreter) {}, "a 0s, b 30s, c 1m0s"},
		"none is due":                 {drilledBy("a", passed, 23*time.Hour), ""},
		"the followers take turns":    {drilledBy("a", passed, day), "a 30s, b 0s, c 1m0s"},
		"the leader is passed over":   {drilledBy("b", passed, day), "a 0s, b 30s, c 1m0s"},
		"a failure waits a little":    {drilledBy("b", failed, 50*time.Minute), ""},
		"who failed tries again":      {drilledBy("b", failed, time.Hour), "a 30s, b 0s, c 1m0s"},
		"even if it leads":            {drilledBy("c", failed, time.Hour), "a 30s, b 1m0s, c 0s"},
		"unless it is gone":           {drilledBy("gone", failed, time.Hour), "a 0s, b 30s, c 1m0s"},
		"not tried waits longer":      {drilledBy("b", notTried, 5*time.Hour), ""},
		"and then the leader may try": {drilledBy("b", notTried, 6*time.Hour), "a 30s, b 1m0s, c 0s"},
		"a clock was fast":            {drilledBy("b", passed, -400*day), "a 0s, b 30s, c 1m0s"},
		"its own record after a boot": {func(in *interpreter) {
			in.m.jobs[TidyDrill] = job{Result: Result{Drill: Drill{Last: pastDrill("a", passed, time.Hour)}}}
		}, ""},
		"that record is unread": {func(in *interpreter) { delete(in.m.jobs, TidyDrill) }, ""},
		"a drill from before a recovery": {peersSay(func(_ string, m *Message) {
			m.Status.Drill.Last = record.Drill{ClusterID: strangerID, Number: 9, Outcome: passed, At: drillNoon}
		}), "a 0s, b 30s, c 1m0s"},
		"just booted": {func(in *interpreter) { in.m.health.votingSince = drillNoon }, "a 10m1s, b 10m31s, c 11m1s"},
		"just booted, and drilling often": {func(in *interpreter) {
			in.m.health.votingSince, in.Config.DrillEvery = drillNoon, time.Minute
		}, "a 1m1s, b 1m31s, c 2m1s"},
		"the others drill not":  {peersSay(func(_ string, m *Message) { m.Status.Drill = Drill{} }), "a 0s, b 0s, c 0s"},
		"another is drilling":   {peersSay(func(_ string, m *Message) { m.Status.Drill.Running = true }), ""},
		"there is no snapshot":  {peersSay(func(_ string, m *Message) { m.Status.LastSnapshot = time.Time{} }), ""},
		"another is rolled":     {peersSay(func(_ string, m *Message) { m.Turn.Queued = true }), ""},
		"another is paused":     {peersSay(func(_ string, m *Message) { m.Turn.Busy = Defragmenting }), ""},
		"this one is rolled":    {func(in *interpreter) { in.Change.State = Rolling }, ""},
		"a recovery is asked":   {func(in *interpreter) { in.Request.Command = record.Recover }, ""},
		"a recovery is agreed":  {func(in *interpreter) { in.Self.Record.Proposal = proposalAmong(founder("a")) }, ""},
		"there is no quorum":    {func(in *interpreter) { in.Quorums = nil }, ""},
		"the store is unopened": {func(in *interpreter) { in.Config.StoreErr = errors.New("bad") }, ""},
		"drills are off":        {func(in *interpreter) { in.Config.DrillEvery = 0 }, ""},
	} {
		var got []string
		for _, self := range []string{"a", "b", "c"} {
			in := drilling(self)
			for c.change(in); in.since(drillNoon) < 9*time.Minute || in.since(in.m.health.votingSince) < 15*time.Minute; in.Now = in.Now.Add(time.Second) {
				in.planDrill()
				if _, begun := drillTask(in); begun {
					got = append(got, fmt.Sprint(self, " ", in.since(drillNoon)))
					break
				}
			}
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestARunningDrillIsToldOfAndGivesWay(t *testing.T) {
	for name, c := range map[string]struct {
		change        func(*interpreter)
		stops, claims bool
	}{
		"nothing changes":    {func(*interpreter) {}, false, true},
		"an election":        {func(in *interpreter) { in.Quorums = nil }, false, true},
		"a roll begins":      {func(in *interpreter) { in.Change.State = Queued }, true, true},
		"drills are put off": {func(in *interpreter) { in.Config.DrillEvery = 0 }, true, false},
		"it hangs":           {func(in *interpreter) { in.Now = in.Now.Add(DrillTimeout + time.Second) }, false, false},
	} {
		in := drilling("a")
		in.planDrill()
		in.Tasks, in.seen.Busy = nil, []TaskKind{RunDrill}
		c.change(in)
		in.planDrill()
		if task, planned := drillTask(in); planned != c.stops || task.Stop != c.stops || in.m.drill.status.Running != c.claims {
			t.Errorf("%s: planned %+v, and says %+v", name, task, in.m.drill.status)
		}
	}
}

func TestOnlyAFailedDrillIsAWarningAndTheLastPassIsKept(t *testing.T) {
	in := drilling("a")
	for i, c := range []struct {
		err   error
		line  string
		warns bool
	}{
		{nil, "the last drill passed on a at 2027-01-04T12:00:00Z: revision 5 restored in 2.0s", false},
		{DrillFailed("a gap\n"), "the last drill failed on a at 2027-01-04T12:00:01Z: a gap", true},
		{errors.New("no room"), "the last drill could not be tried on a at 2027-01-04T12:00:02Z: no room", false},
	} {
		report := DrillReport{Revision: 5, RestoreSeconds: float64(2 + i)}.Ended(c.err)
		in.drilled(Result{Drill: Drill{Last: in.RecordDrill(report, record.Drill{}, drillNoon.Add(time.Duration(i)*time.Second))}})
		in.planDrill()
		s := in.m.drill.status
		if !strings.HasPrefix(s.String(), c.line) || (in.m.warnings["drill"] != "") != c.warns || s.Last.Number != i+1 || !s.Last.Passed.Equal(drillNoon) || s.Last.RestoreMillis != 2000 {
			t.Errorf("after %v: %q, %+v, warnings %q", c.err, s, s.Last, in.m.warnings)
		}
	}
	if line := (Drill{EverySeconds: 1}).String(); line != "" {
		t.Errorf("with no drill: %q", line)
	}
}

func TestWhatADrillRestores(t *testing.T) {
	changes := func(segments ...Segment) circumstance {
		return func(f *Facts) { snapshots(f); f.Store.Clusters[0].Changes = segments }
	}
	whole, gap := changes(Segment{First: 21, Last: 30}), changes(Segment{First: 21, Last: 25}, Segment{First: 28, Last: 30})
	unseen := func(f *Facts) { f.Self.Shares, f.Peers[0].Agent = true, nil }
	for name, c := range map[string]struct {
		store   []circumstance
		leader  Report
		shipped int64
		want    record.DrillOutcome
		says    string
	}{
		"all that was shipped":      {[]circumstance{whole}, founder("b"), 30, record.DrillPassed, "@30"},
		"less than was shipped":     {[]circumstance{whole}, founder("b"), 31, record.DrillFailed, "up to revision 31"},
		"another cluster's word":    {[]circumstance{whole}, founder("b", stranger), 31, record.DrillPassed, "@30"},
		"a gap":                     {[]circumstance{gap}, founder("b"), 0, record.DrillFailed, "revisions 26 to 27"},
		"a directory out of sight":  {[]circumstance{gap, unseen}, founder("b"), 0, record.DrillNotTried, "b does not answer"},
		"an empty store":            {nil, founder("b"), 0, record.DrillFailed, "holds no snapshot"},
		"only a stranger's backups": {[]circumstance{whole, func(f *Facts) { f.Store.Clusters[0].ClusterID = strangerID }}, founder("b"), 0, record.DrillNotTried, "snapshot list"},
	} {
		point, err := DrillPoint(among(founder("a"), founder("b")).and(c.store...), []Message{{Report: &c.leader, Status: Status{Stream: Stream{Revision: c.shipped}}}})
		if r := (DrillReport{}).Ended(err); r.Outcome != c.want || !strings.Contains(point.Name+r.Reason, c.says) {
			t.Errorf("%s: got %s, %s: %s", name, point.Name, r.Outcome, r.Reason)
		}
	}
}

func TestWhichEtcdADrillStartsAndAsks(t *testing.T) {
	at := func(minor int) etcd.Program { return etcd.Program{Version: etcd.Version{Major: 3, Minor: minor}} }
	for data, want := range map[int]int{3: 0, 4: 5, 5: 5, 6: 7, 7: 7, 8: 0} {
		if got, err := EtcdForDrill(at(data).Version, []etcd.Program{at(5), at(7)}); got.Version.Minor != want || (err == nil) != (want > 0) {
			t.Errorf("for 3.%d: got %s, %v", data, got.Version, err)
		}
	}
	for _, c := range []struct {
		self, want string
		odd        []string
	}{{"b", "b", nil}, {"c", "a", nil}, {"a", "b", []string{"a"}}, {"a", "c", []string{"a", "b"}}, {"a", "", []string{"a", "b", "c"}}} {
		in := drilling(c.self)
		in.Hashes.Odd = slices.DeleteFunc(founders("a", "b", "c"), func(m record.Member) bool { return !slices.Contains(c.odd, m.Name) })
		if got, _ := in.DrillWitness(bootstrap.ClusterID()); got.Address != c.want {
			t.Errorf("%+v: got %q", c, got.Address)
		}
	}
	if got, found := drilling("a").DrillWitness(strangerID); found {
		t.Errorf("another cluster's data would be compared with %s", got.Address)
	}
}

func TestWhatADrillHasLeftIsLookedForWithDrillsOffToo(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*interpreter)
		want   bool
	}{
		"at a boot":         {func(in *interpreter) { in.m.health.votingSince = time.Time{} }, true},
		"with no store":     {func(in *interpreter) { in.Config.DrillEvery, in.Config.InDirectory = 0, true }, true},
		"with drills off":   {func(in *interpreter) { in.Config.DrillEvery, in.Config.BackupEvery = 0, time.Hour }, true},
		"just done":         {func(in *interpreter) { in.m.jobs[TidyDrill] = job{due: in.Now.Add(time.Minute)} }, false},
		"on another's disk": {func(in *interpreter) { in.Self.Disk = Foreign }, false},
	} {
		in := drilling("a")
		c.change(in)
		in.planDrill()
		if _, got := find(in.Tasks, func(t Task) bool { return t.Kind == TidyDrill }); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
