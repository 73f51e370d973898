package cli

import (
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member/history"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestFilesAreDiffedAgainstTheDisk(t *testing.T) {
	root := hostfs.Root(t.TempDir())
	if err := os.WriteFile(root.Path("/env"), []byte("A=1\nB=2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ path, data, want string }{
		{"/env", "A=1\nB=2\n", "  /env: up to date\n"},
		{"/env", "A=1\nB=3\n", "--- /env\n+++ /env\n@@ -1,2 +1,2 @@\n A=1\n-B=2\n+B=3\n"},
		{"/new", "A=1\n", "--- /dev/null\n+++ /new\n@@ -0,0 +1 @@\n+A=1\n"},
		{"/", "A=1\n", "directory"},
	} {
		var s sheet
		if s.file(admin.CompareFile(root, c.path, []byte(c.data))); !strings.Contains(s.String(), c.want) {
			t.Errorf("got\n%s\nwant\n%s", s.String(), c.want)
		}
	}
}

func TestOthersWordsStayTextInPlanAndHistory(t *testing.T) {
	const hostile = "x\x1b[2J\x1b]0;title\a\u009b31m\u202e\r\x7f"
	report := decide.Report{Disk: hostile, Damage: record.Damage{Reason: hostile}}
	plan := admin.Plans{Clusters: []admin.ClusterPlan{{
		Name: "main", Member: hostile,
		Plan:  decide.Plan{Action: decide.Wait, Reason: hostile, Next: hostile, Steps: []decide.Step{{Text: hostile}}},
		Agent: &admin.AgentTrouble{Failure: hostile, Warnings: []string{hostile}}, Files: []admin.PlannedFile{{Path: "/f", Diff: "-" + hostile + "\n"}},
		Facts: &decide.Facts{
			Peers: []decide.Peer{{Name: hostile, Agent: &report}, {Silence: hostile}}, Store: decide.Store{Detail: hostile},
			Quorums: []decide.Quorum{{Members: []decide.Member{{Member: record.Member{Name: hostile}}}}},
		},
	}}}
	var asJSON strings.Builder
	if err := printJSON(&asJSON, plan); err != nil {
		t.Fatal(err)
	}
	past := []admin.Decision{{Cluster: "main", Entry: history.Entry{Member: hostile, Action: hostile, Rule: hostile, Reason: hostile, Steps: []string{hostile}, Failure: hostile}}}
	for _, out := range []string{renderPlans(plan, false), asJSON.String(), renderHistory(past, false)} {
		if !strings.Contains(out, "[2J") || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("got %q", out)
		}
	}
}

func TestAPlanSaysRestartOnlyIfEtcdWillBe(t *testing.T) {
	intact := func(effects ...decide.Effect) (p admin.ClusterPlan) {
		p.Action, p.Rule = decide.Restart, decide.RuleIntact
		for _, effect := range effects {
			p.Steps = append(p.Steps, decide.Step{Effect: effect})
		}
		return p
	}
	changing, heldBack := intact(), intact()
	changing.Change.State, heldBack.Change.State = decide.Queued, decide.Refused
	for i, row := range []struct {
		plan admin.ClusterPlan
		want string
	}{
		{intact(), "no change"}, {heldBack, "no change"}, {intact(decide.SaveRecord), "keep running"}, {intact(decide.StartEtcd), "start etcd"},
		{intact(decide.StopEtcd, decide.StartEtcd), "restart"}, {changing, "restart"},
		{admin.ClusterPlan{Plan: decide.Plan{Action: decide.Refuse, Rule: decide.RuleLeft}}, "has left"},
		{admin.ClusterPlan{Plan: decide.Plan{Action: decide.Refuse, Rule: decide.RuleDuplicate}}, "refuse"},
	} {
		if got := renderPlan(row.plan, false); !strings.Contains(got, "unknown: "+row.want+"\n") {
			t.Errorf("row %d: want %q, got\n%s", i, row.want, got)
		}
	}
}
