package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// spareMachine has the cluster's name and store, and is its own only member.
func spareMachine(c *lab.Cluster) *lab.Node {
	spare := c.AddNode("spare")
	spare.WriteFile(lab.ConfigFile, c.Configuration(spare))
	return spare
}

// runDrill restores the store's snapshot on a spare machine, saves some of its own there, and throws it away.
func runDrill(c *lab.Cluster) {
	spare := spareMachine(c)
	spare.WriteFile("/etc/etcdboot/config.d/spare.yaml", "clusters: [{name: main, recovery: manual, backup: {keep: {last: 1, hourly: 0, daily: 0, weekly: 0}}}]\n")
	spare.Start()
	spare.WaitPlan("wait")
	spare.MustRun("recover", "--yes")
	c.Try("a write in the drill", func(ctx context.Context) error {
		_, err := c.Client(spare).Put(ctx, afterSnapshot, "drill")
		return err
	})
	spare.MustRun("snapshot", "save")
	spare.MustRun("snapshot", "save")
	spare.PowerCut()
}

func expectInStore(t *testing.T, n *lab.Node, names ...string) {
	t.Helper()
	list := n.MustRun("snapshot", "list")
	for _, name := range names {
		if !strings.Contains(list, name) {
			t.Errorf("snapshot %s was pruned:\n%s", name, list)
		}
	}
}

func TestADrillFromTheSameStoreIsNeverTakenForProduction(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: rareBackups})
	c.Layer("recovery", autoRecovery)
	a := c.Node("a")
	first, second := saveToStore(t, a), saveToStore(t, a)
	runDrill(c)
	expectInStore(t, a, first, second)
	waitStatus(c, a, 0, "branch")
	if rows := strings.Split(a.MustRun("snapshot", "list"), "\n"); !strings.Contains(rows[1], second) {
		t.Errorf("the list begins with %s, not with %s", rows[1], second)
	}
	c.WriteKeys(20)
	c.CheckKeys()

	for _, n := range c.Others(a) {
		n.Wipe()
	}
	c.Start()
	expectStuck(t, a, "wait", "another branch")
	expectExit(t, a.Run("recover", "--yes"), 0, "Source:   the latest data on a", "Not used: another branch", "from the data on a")
	expectRecovered(t, c, before)
	if count, _ := readKeys(c, afterSnapshot); count != 0 {
		t.Error("the cluster serves the drill's key")
	}
	expectExit(t, a.Run("snapshot", "list"), 0, "of another branch")
	waitStatus(c, a, 0, "passed")
}

func TestAnUnrelatedClusterInTheStoreIsNeitherPrunedNorRestored(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Config: rareBackups})
	a := c.Node("a")
	own := saveToStore(t, a)

	// The other cluster was founded and recovered elsewhere, and then given this store by mistake.
	const layer = "/etc/etcdboot/config.d/store.yaml"
	other := spareMachine(c)
	other.WriteFile(layer, "clusters: [{name: main, backup: {store: 'file:///elsewhere'}}]\n")
	other.Start()
	readKeys(c, lab.KeyPrefix, other)
	other.MustRun("recover", "--yes", "--empty")
	// Its agent may add a snapshot of its own after the one below, which must not be pruned for that.
	other.WriteFile(layer, "clusters: [{name: main, backup: {keep: {last: 2, hourly: 0, daily: 0, weekly: 0}}}]\n")
	later := saveToStore(t, a)
	foreign := strings.TrimSpace(other.MustRun("snapshot", "save"))
	expectInStore(t, a, own, later)
	waitStatus(c, a, 0, "unrelated")
	expectExit(t, a.Run("recover", "--yes", "--snapshot", foreign), 1, "no history in common", "--unrelated")

	c.Layer("recovery", autoRecovery)
	a.Reimage()
	a.Start()
	expectRecovered(t, c, before)
}

func TestAutoRecoveryWaitsForAStoreThatMayHoldLaterData(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: rareBackups})
	c.Layer("recovery", autoRecovery)
	a, b := c.Node("a"), c.Node("b")
	a.Stop()
	c.WriteKeys(1, b)
	saveToStore(t, b)
	for _, n := range c.Others(a) {
		n.Wipe()
	}
	a.WriteFile("/etc/fstab", "nas:/backup /shared/backup nfs defaults 0 0\n")
	c.Start()
	expectStuck(t, a, "wait", "may hold later data")

	a.WriteFile("/etc/fstab", "")
	expectRecovered(t, c, before)
	a.WaitLog(`source="snapshot `)
}

func TestOfTwoRecoveriesAtOnceOnlyOneThatWasCarriedOutSucceeds(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: rareBackups})
	a, b := c.Node("a"), c.Node("b")
	without := saveToStore(t, a)
	putAfterSnapshot(c)
	with := saveToStore(t, a)

	// Both operators have been shown the same healthy cluster before either answers.
	answer := filepath.Join(c.Shared, "answer")
	ask := func(n *lab.Node, name string) *lab.Process {
		p := n.Spawn("sh", "-c", `(until [ -e "$1" ]; do sleep 0.01; done; echo yes) | "$2" --root "$3" recover --snapshot "$4"`, "sh", answer, need.Agent(t), n.Root, name)
		n.WaitLog("Type yes")
		return p
	}
	first, second := ask(a, without), ask(b, with)
	if err := os.WriteFile(answer, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	succeeded := map[string]bool{without: first.Wait() == 0, with: second.Wait() == 0}
	expectRecovered(t, c, before)
	count, _ := readKeys(c, afterSnapshot)
	if succeeded[with] != (count == 1) || succeeded[without] != (count == 0) {
		t.Errorf("the cluster has %d later keys, which %s has, and the commands' successes are %v", count, with, succeeded)
	}
}

func TestAFileThatIsSwappedWhileThePromptIsOpenIsNotRestored(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a, shown := c.Node("a"), plainSnapshot(t, c)
	putAfterSnapshot(c)
	other, answer := plainSnapshot(t, c), filepath.Join(c.Shared, "answer")
	p := a.Spawn("sh", "-c", `(until [ -e "$1" ]; do sleep 0.01; done; echo yes) | "$2" --root "$3" --member a recover --snapshot "$4"`, "sh", answer, need.Agent(t), a.Root, shown)
	a.WaitLog("Type yes")
	must(t, os.Rename(other, shown))
	must(t, os.WriteFile(answer, nil, 0o600))
	if code := p.Wait(); code != 1 {
		t.Errorf("recover exited %d", code)
	}
	a.WaitLog("the file has changed")
	expectHealed(t, c, before)
}

func TestARecoveryDoesNotSpreadDisputedData(t *testing.T) {
	t.Parallel()
	c, _ := upWithCanary(t, lab.Options{Members: 2, Config: withStore})
	c.Layer("recovery", autoRecovery)
	a, b := c.Node("a"), c.Node("b")
	saved := strings.TrimSpace(a.MustRun("snapshot", "save"))
	spoilCanary(t, c, a, 'X')
	a.WaitLog("record how the data compares")
	c.PowerCut()
	b.Wipe()
	c.Start()
	expectStuck(t, a, "wait", "may be damaged")
	expectExit(t, a.Run("recover", "--yes"), 1, "--disputed")
	expectExit(t, a.Run("recover", "--disputed"), 1, "Warning:  the data on a", "not confirmed")
	a.MustRun("recover", "--yes", "--snapshot", saved)
	c.WaitHealthy()
	expectSoundCanary(t, c)
}
