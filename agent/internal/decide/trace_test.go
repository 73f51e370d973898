package decide

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

func TestFindTrace(t *testing.T) {
	three, one := slots("a", "b", "c"), slots("a")
	member := []Caller{{From: "10.0.0.2", Member: "b", ClusterID: strangerID}}
	for name, tc := range map[string]struct {
		Surroundings
		// want is none, wait or refuse, and then remember if the trace is to be kept.
		want, says string
	}{
		"nothing":                         {Surroundings{Slots: three}, "none", ""},
		"an etcd on the ports":            {Surroundings{Slots: three, ClientPort: ":2379", PeerPort: ":2380"}, "refuse remember", "adopt"},
		"one that has stopped since":      {Surroundings{Slots: three, Remembered: "it was", File: "/note"}, "wait", "remove /note"},
		"one port taken":                  {Surroundings{Slots: three, PeerPort: ":2380"}, "wait", ":2380"},
		"an etcd's data":                  {Surroundings{Slots: three, Remains: []Remains{{Dir: "/d"}}}, "refuse", "adopt"},
		"a cluster of another name":       {Surroundings{Slots: three, Remains: []Remains{{Cluster: "main"}}}, "refuse", `"main"`},
		"one that is configured too":      {Surroundings{Slots: three, Neighbours: []string{"main"}, Remains: []Remains{{Cluster: "main"}}}, "none", ""},
		"one that this machine has left":  {Surroundings{Slots: three, Remains: []Remains{{Cluster: "main", Left: true}}}, "none", ""},
		"a directory that cannot be read": {Surroundings{Slots: three, Unknown: "EIO"}, "wait", "EIO"},
		"a fellow founder's call":         {Surroundings{Slots: three, Callers: member}, "none", ""},
		"an unlisted member's call":       {Surroundings{Slots: slots("a", "c"), Callers: member}, "wait remember", "b at 10.0.0.2"},
		"alone, at first":                 {Surroundings{Slots: one}, "wait", "listens"},
		"alone, in silence":               {Surroundings{Slots: one, Listened: true}, "none", ""},
		"alone, and called":               {Surroundings{Slots: one, Listened: true, Callers: member}, "wait remember", "cluster 57a"},
		"alone, and called by a blank":    {Surroundings{Slots: one, Listened: true, Callers: []Caller{{Member: "b"}}}, "none", ""},
		"alone, and called by who knows":  {Surroundings{Slots: one, Listened: true, Callers: []Caller{{Unknown: true}}}, "wait", "keeps connecting"},
	} {
		trace, remember := FindTrace(tc.Surroundings)
		got := "none"
		if trace.Exists() {
			got = string(blocked(trace).Action)
		}
		if remember {
			got += " remember"
		}
		if got != tc.want || !strings.Contains(trace.Reason+trace.Next, tc.says) || trace.Exists() && trace.Next == "" {
			t.Errorf("%s: got %s (%+v), want %s (%s)", name, got, trace, tc.want, tc.says)
		}
	}
}

func TestATraceKeepsBlankDisksFromMakingACluster(t *testing.T) {
	sawEtcd := func(r *Report) { r.Trace = Obstacle{Reason: "an etcd is here", Next: "adopt it", Permanent: true} }
	check(t, []decision{
		{"here", among(blank("a", sawEtcd), blank("b"), blank("c")), "refuse obstacle:", "an etcd is here"},
		{"on a peer", among(blank("a"), blank("b", sawEtcd), blank("c")), "wait obstacle:", "on b an etcd is here"},
		{"by a recovery", among(blank("a", sawEtcd)).and(snapshots, auto), "refuse obstacle:", "an etcd is here"},
		{"but not from joining", among(blank("a", sawEtcd), founder("b"), founder("c")).and(quorum("b c")), "join not-listed: save-record add-learner", ""},
		{"or from waiting for their own", among(blank("a", sawEtcd), founder("b"), silent("c")), "wait no-quorum:", "b has had one"},
	})
}

func TestFoundersNeedOneMinorOfEtcd(t *testing.T) {
	with := func(minor, patch int) trait {
		return func(r *Report) { r.Etcd = etcd.Version{Major: 3, Minor: minor, Patch: patch} }
	}
	agreed := holding(bootstrap)
	const launches = "found all-blank: stage-founder set-aside activate start-etcd"
	check(t, []decision{
		{"patches differ", among(blank("a", with(6, 1)), blank("b", with(6, 2))), "found all-blank: save-record", ""},
		{"minors differ", among(blank("a", with(6, 1)), blank("b", with(7, 2))), "wait obstacle:", "a has 3.6.1 while b has 3.7.2"},
		{"one does not say", among(blank("a", with(6, 1)), blank("b")), "found all-blank: save-record", ""},
		{"two others differ", among(blank("a"), blank("b", with(5, 1)), blank("c", with(6, 1))), "wait obstacle:", "b has 3.5.1"},
		{"changed after the charter", among(blank("a", agreed, with(7, 0)), founder("b", with(6, 0)), blank("c", agreed)), "wait obstacle:", "a has 3.7.0"},
		{"changed back", among(blank("a", agreed, with(6, 0)), founder("b", with(6, 0)), blank("c", agreed)), launches, ""},
	})
}
