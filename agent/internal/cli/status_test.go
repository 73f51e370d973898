package cli

import (
	"encoding/json"
	"io/fs"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const clusterID = 0xcdf818194e3a8c32

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// healthy is three voters, seen from the first.
func healthy(names ...string) (l status.Look) {
	l.View = member.View{View: new(decide.View), Set: new(deps.Set)}
	l.Cluster = config.Cluster{Name: "main", Backup: &config.Backup{}}
	l.Cluster.Ports.Peer = 2380
	l.Messages, l.LastSnapshot = map[string]decide.Message{}, now.Add(-4*time.Minute)
	q := decide.Quorum{ClusterID: clusterID}
	for i, name := range names {
		address, id := "10.0.0.1"+string(rune('1'+i)), record.ID(0x8e9e05c52164694d+uint64(i))
		listed := record.Member{ID: id, Name: name, PeerURL: l.Cluster.PeerURL(address)}
		l.Cluster.Members = append(l.Cluster.Members, config.Member{Name: name, Address: address})
		q.Members = append(q.Members, decide.Member{Member: listed, Answers: true})
		l.Probes = append(l.Probes, decide.Probe{
			Address: address + ":2379", ClusterID: clusterID, MemberID: id, Leader: q.Members[0].ID, Version: etcd.Version{Major: 3, Minor: 7, Patch: 4},
			Size: 20 << 20, Revision: 5120, Index: 9000, Applied: uint64(9000 - i), Members: []record.Member{listed},
		})
		l.Messages[name] = decide.Message{Status: decide.Status{Phase: record.Voting, CertExpiry: now.Add(301 * 24 * time.Hour)}}
	}
	l.Quorums = []decide.Quorum{q}
	l.Self = decide.Report{Name: names[0], PeerURL: q.Members[0].PeerURL, Disk: decide.Intact}
	l.Self.Record.Launch = record.Launch{ClusterID: clusterID, MemberID: q.Members[0].ID}
	return l
}

func unlistLast(l *status.Look) {
	l.Quorums[0].Members, l.Probes = l.Quorums[0].Members[:2], l.Probes[:2]
	delete(l.Messages, "c")
}

// compared has the first agent find so many members sound, and the rest odd.
func compared(outcome decide.Agreement, sound int) func(*status.Look) {
	return func(l *status.Look) {
		members, message := l.Quorums[0].List(), l.Messages["a"]
		message.Hashes = decide.Comparison{Outcome: outcome, At: now, Sound: members[:sound], Odd: members[sound:]}
		l.Messages["a"] = message
	}
}

func expectFit(t *testing.T, screen string) {
	t.Helper()
	for line := range strings.SplitSeq(screen, "\n") {
		if utf8.RuneCountInString(line) > screenWidth || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("the line %q is too long, or not plain, in\n%s", line, screen)
		}
	}
}

func TestHealth(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*status.Look)
		healthy bool
		shows   string
	}{
		"all well":     {func(*status.Look) {}, true, "a*      8e9e05c52164694d  leader  3.7.4    20 MiB  0    301d  4m ago"},
		"hashes agree": {compared(decide.Agreed, 3), true, "Hashes:    a, b, c agreed"},
		"one differs":  {compared(decide.Outvoted, 2), false, "the data of c differs from that of a and b"},
		"no majority":  {compared(decide.Disputed, 0), false, "a, b and c do not all hold the same data"},
		"the odd one is gone": {func(l *status.Look) {
			compared(decide.Outvoted, 2)(l)
			l.Messages["a"].Hashes.Odd[0].ID++
		}, true, "leader"},
		"no agents":         {func(l *status.Look) { clear(l.Messages); l.AgentRuns = decide.No }, true, "systemctl start etcdboot"},
		"none that is seen": {func(l *status.Look) { clear(l.Messages) }, true, "a: no agent answers at"},
		"seen from outside": {func(l *status.Look) { l.Outsider, l.Self = true, decide.Report{} }, true, "leader"},
		"a mute agent":      {func(l *status.Look) { clear(l.Messages); l.AgentRuns = decide.Yes }, true, "its agent runs here"},
		"left on purpose":   {func(l *status.Look) { unlistLast(l); l.Left = []string{"c"} }, true, "c has left"},
		"left, with its agent running": {func(l *status.Look) {
			unlistLast(l)
			l.Left, l.Messages["c"] = []string{"c"}, decide.Message{Status: decide.Status{Phase: record.Refused, Action: decide.Refuse, Rule: decide.RuleLeft}}
		}, true, "c has left; take it out"},
		"configured only": {unlistLast, false, "'etcdboot leave c'"},
		"silent":          {func(l *status.Look) { l.Quorums[0].Members[2].Answers, l.Probes = false, l.Probes[:2] }, false, "one more failure loses quorum"},
		"cut off":         {func(l *status.Look) { l.Quorums[0].Members[2].Answers = false }, false, "cannot serve"},
		"paused": {func(l *status.Look) {
			l.Quorums[0].Members[2].Answers, l.Messages["c"] = false, decide.Message{Turn: decide.Turn{Busy: decide.Defragmenting}}
		}, false, "c is defragmenting"},
		"stopped for maintenance": {func(l *status.Look) {
			l.Quorums[0].Members[2].Answers, l.Messages["c"] = false, decide.Message{Turn: decide.Turn{Busy: decide.Resting}}
		}, false, "'etcdboot maintenance end' on c"},
		"no quorum, for maintenance": {func(l *status.Look) {
			l.Quorums, l.Messages["c"] = nil, decide.Message{Status: decide.Status{Phase: record.Waiting, Action: decide.Wait, Rule: decide.RuleMaintenance}}
		}, false, "'etcdboot maintenance end' on c"},
		"rebooting": {func(l *status.Look) {
			l.Quorums[0].Members[2].Answers, l.Probes = false, l.Probes[:2]
			l.Holder = decide.Pause{Reason: decide.Rebooting, Member: l.Quorums[0].Members[2].ID}
			delete(l.Messages, "c")
		}, false, "it is in maintenance, so wait"},
		"learner":             {func(l *status.Look) { l.Quorums[0].Members[2].Learner = true }, false, "is a learner"},
		"alarm":               {func(l *status.Look) { l.Probes[1].Errors = []string{"memberID:1  alarm:NOSPACE "} }, false, "alarm NOSPACE: the database"},
		"no quorum":           {func(l *status.Look) { l.Quorums = nil }, false, "'etcdboot recover'"},
		"locked out":          {func(l *status.Look) { l.LockOut = decide.LockOutWarning(decide.NotRoot, "x") }, true, "locks the agent out"},
		"even of the status":  {func(l *status.Look) { l.Quorums, l.Probes, l.LockOut = nil, nil, "locked out" }, false, "and do not recover"},
		"two quorums":         {func(l *status.Look) { l.Quorums = append(l.Quorums, decide.Quorum{ClusterID: 7}) }, false, "several clusters"},
		"name held elsewhere": {func(l *status.Look) { l.Self.Disk, l.Self.Record = decide.Blank, record.Volume{} }, false, "does not hold a member"},
	} {
		t.Run(name, func(t *testing.T) {
			l := healthy("a", "b", "c")
			c.change(&l)
			got := status.Of(l)
			screen := renderCluster(got, now, false)
			if got.Healthy != c.healthy || len(got.Members) != 3 || !strings.Contains(screen, c.shows) {
				t.Errorf("want healthy = %t, three members and %q, got\n%s", c.healthy, c.shows, screen)
			}
			expectFit(t, screen)
		})
	}
}

func TestWithoutACertificateNothingIsClaimedOfTheCluster(t *testing.T) {
	for cause, next := range map[error]string{fs.ErrPermission: "run this as root", fs.ErrNotExist: "on another member"} {
		l := healthy("a", "b", "c")
		l.Quorums, l.Probes, l.Messages, l.NoCertificate = nil, nil, nil, cause
		got := status.Of(l)
		screen := renderCluster(got, now, false)
		if got.Healthy || !strings.Contains(screen, "UNKNOWN") || !strings.Contains(screen, next) || strings.Contains(screen, "systemctl start") || strings.Contains(screen, "silent") {
			t.Errorf("want an unknown cluster and %q, got\n%s", next, screen)
		}
	}
}

func TestLongNamesAndLargeFiguresFit(t *testing.T) {
	names := []string{"a", "etcd-events-b", "ip-10-100-200-123.eu-central-1.compute.internal"}
	l := healthy(names...)
	l.Probes[0].Size, l.Probes[0].Index, l.Probes[1].Version = 1023<<20, 1<<60, etcd.Version{Major: 3, Minor: 5, Patch: 36}
	screen := renderCluster(status.Of(l), now, false)
	expectFit(t, screen)
	for _, name := range names {
		if !strings.Contains(screen, "\n"+name) {
			t.Errorf("%s is missing from\n%s", name, screen)
		}
	}
}

func TestAPeersWordsStayText(t *testing.T) {
	const hostile = "x \x1b[2J \x1b]0;title\a \u009b31m \u202e \r\nCluster main: healthy"
	wire, err := json.Marshal(decide.Message{Protocol: decide.Protocol, Cluster: "main", Status: decide.Status{
		Member: hostile, Phase: hostile, Action: hostile, Rule: hostile, Reason: strings.Repeat(hostile, 1000), Next: hostile, Failure: hostile, Warnings: []string{hostile},
	}})
	if err != nil {
		t.Fatal(err)
	}
	l := healthy("a", "b", "c")
	if l.Messages["b"], err = peers.Decode(strings.NewReader(string(wire)), "main"); err != nil {
		t.Fatal(err)
	}
	l.Quorums[0].Members[2].Name, l.Probes[2].Errors = hostile, []string{"alarm:" + hostile}
	screen := renderCluster(status.Of(l), now, false)
	expectFit(t, screen)
	if !strings.Contains(screen, "?[2J") || strings.Contains(screen, "\nCluster main") || strings.Count(screen, "\n") > 80 {
		t.Errorf("the words are missing, forge a line or flood the screen:\n%s", screen)
	}
}

func TestColourChangesNoLayout(t *testing.T) {
	l := healthy("a", "b", "c")
	unlistLast(&l)
	c := status.Of(l)
	painted := renderCluster(c, now, true)
	stripped := strings.NewReplacer("\x1b[31m", "", "\x1b[32m", "", "\x1b[33m", "", "\x1b[0m", "").Replace(painted)
	if painted == stripped || stripped != renderCluster(c, now, false) {
		t.Errorf("got %q", painted)
	}
}
