package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

var (
	stepOrWarning = regexp.MustCompile(`^( ?\d+\. |Warning: |At revision )`)
	ownVocabulary = regexp.MustCompile(`charter|ordered|promise|tombstone|condemn|lineage|\bseed\b|\btrace\b|\b1 times`)
)

// expectSteps checks that a command has worked, and has told of it only in plain steps.
func expectSteps(t *testing.T, result lab.Result, mentions ...string) {
	t.Helper()
	expectExit(t, result, 0, append(mentions, " 1. ")...)
	for line := range strings.Lines(result.Stderr) {
		if !stepOrWarning.MatchString(line) || ownVocabulary.MatchString(line) {
			t.Errorf("standard error has the line %q", line)
		}
	}
	t.Log(result)
}

func TestCommandsSpeakInStepsAndPlainWords(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	a, b := c.Node("a"), c.Node("b")
	waitIdle(c, a)
	expectExit(t, a.Run("plan"), 0, "member a: no change")
	expectExit(t, a.Run("plan", "--json"), 0, `"action": "restart"`)

	saved := a.Run("snapshot", "save")
	expectSteps(t, saved, "saving a snapshot")
	expectExit(t, a.Run("snapshot", "save", "--verbose"), 0, `msg="saved a snapshot"`)
	expectSteps(t, a.Run("snapshot", "verify"), "verifying ")

	expectSteps(t, b.Run("leave", "--yes"), "b has left")
	b.WaitLog("left the cluster on purpose")
	expectExit(t, b.Run("plan"), 0, "member b: has left")
	if said := b.Run("plan").Stdout; strings.Contains(said, "refuse") || strings.Contains(said, "has exited") {
		t.Errorf("a member that was asked to leave reads as a fault:\n%s", said)
	}
	if regexp.MustCompile(`level=ERROR.*left the cluster`).MatchString(b.Log()) {
		t.Error("a member that was asked to leave logs that as an error")
	}

	expectSteps(t, b.Run("reclone", "--yes"), "b votes again")
	expectHealed(t, c, before, b)

	// The log of an agent that a command stands in for is no progress either.
	a.Stop()
	expectSteps(t, a.Run("recover", "--yes", "--snapshot", strings.TrimSpace(saved.Stdout)), "Revision: jumps to about ", "no agent is running")
	a.Start()
	a.MustRun("wait")
	c.WaitHealthy()
	for _, n := range c.Nodes {
		if word := ownVocabulary.FindString(n.Log()); word != "" {
			t.Errorf("the log of %s says %q", n.Name, word)
		}
	}
}

func TestATimeOutSaysWhatBecameOfTheRequest(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 2, Loopback: true})
	a := c.Node("a")
	c.Node("b").PowerCut()
	result := a.Run("reclone", "--yes", "--timeout", "2s")
	expectExit(t, result, 1, "the request is withdrawn")
	if help := a.MustRun("reclone", "--help"); strings.Contains(result.Stderr, "goes on") || !strings.Contains(help, "withdrawn") {
		t.Errorf("got %s\nand the help\n%s", result, help)
	}
}

func TestATrialRunOnAFullDiskAsksForRoom(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	a := c.Node("a")
	c.Layer("flags", "clusters: [{name: main, dataDir: /srv/etcd, etcd: {flags: {max-txn-ops: 200}}}]")
	a.Shell(`mkdir -p "$ROOT/var/lib/etcdboot" && mount -t tmpfs -o size=50m none "$ROOT/var/lib/etcdboot"`)
	a.Start()
	plan := a.WaitPlan("refuse", "trial run")
	if said := plan.Reason + "; " + plan.Next; !strings.Contains(plan.Next, "free space") || strings.Contains(said, "etcd.flags") || strings.Contains(said, "configuration") {
		t.Errorf("the advice does not fit a full disk: %s", said)
	}
}

func TestAReplacementUnderANewNameIsToldToRemoveTheOldMember(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 3})
	// After a power cut etcd takes five seconds to miss a member, and lets another join meanwhile.
	c.Node("c").Stop()
	c.Node("c").PowerCut()
	d := c.AddNode("d")
	c.SetMembers(c.Node("a"), c.Node("b"), d)
	d.Start()
	d.WaitLog("'etcdboot leave c'")
	expectSteps(t, d.Run("leave", "c", "--yes"))
	c.WaitHealthy()
}
