package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// startAndCrash runs the nodes' agents until each has either died after its Nth durable effect, or
// has nothing left to do. The dead are restarted, after the interlude. It reports whether any died.
func startAndCrash(t *testing.T, c *lab.Cluster, effect int, interlude func(*lab.Node), nodes ...*lab.Node) bool {
	t.Helper()
	for _, n := range nodes {
		n.Start(fmt.Sprint(crashpoint.Variable, "=", effect))
	}
	var died []*lab.Node
	c.Eventually(fmt.Sprintf("the cluster converges after crash point %d", effect), func() error {
		for _, n := range nodes {
			if n.Running() {
				continue
			}
			if slices.Contains(died, n) {
				t.Fatalf("the agent on %s exited after its restart from crash point %d", n.Name, effect)
			}
			n.WaitLog(fmt.Sprintf("crash point %d:", effect))
			died = append(died, n)
			interlude(n)
			n.Start()
		}
		_, err := c.Healthy()
		for _, n := range nodes {
			if err == nil {
				err = idle(n)
			}
		}
		return err
	})
	// An agent that is still armed must not die in the caller's checks.
	for _, n := range nodes {
		if !slices.Contains(died, n) {
			n.Kill()
			n.Start()
		}
	}
	return len(died) > 0
}

// forEachCrashPoint calls try with 1, 2, 3 and so on until the crash point no longer fires.
func forEachCrashPoint(t *testing.T, try func(effect int) (fired bool)) {
	t.Helper()
	const fewest, most = 4, 60
	effect := 1
	for try(effect) {
		if effect++; effect > most {
			t.Fatalf("the agent is still making changes after %d", most)
		}
	}
	if effect <= fewest {
		t.Fatalf("only %d crash points fired", effect-1)
	}
	t.Logf("converged after each of %d crash points", effect-1)
}

func keepPower(*lab.Node) {}

func TestFoundConvergesAfterACrashAtEveryEffect(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Loopback: true})
	var founded []uint64
	forEachCrashPoint(t, func(effect int) bool {
		for _, n := range c.Nodes {
			n.Reimage()
		}
		fired := startAndCrash(t, c, effect, keepPower, c.Nodes...)
		id := c.WaitHealthy().ClusterID
		if slices.Contains(founded, id) {
			t.Fatalf("cluster ID %x was used by an earlier founding", id)
		}
		founded = append(founded, id)
		return fired
	})
}

func TestJoinConvergesAfterACrashAtEveryEffect(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	forEachCrashPoint(t, func(effect int) bool {
		b.Reimage()
		removeBehindItsBack(c, b, membership.IDs["b"])
		fired := startAndCrash(t, c, effect, keepPower, b)
		membership = expectHealed(t, c, membership, b)
		return fired
	})
}

// The next two also cut the power at each crash point, which shows that the effect was really durable.

func TestReplaceConvergesAfterACrashAtEveryEffect(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	b := c.Node("b")
	forEachCrashPoint(t, func(effect int) bool {
		b.Wipe()
		fired := startAndCrash(t, c, effect, (*lab.Node).PowerCut, b)
		membership = expectHealed(t, c, membership, b)
		return fired
	})
}

func TestRejoinConvergesAfterACrashAtEveryEffect(t *testing.T) {
	t.Parallel()
	// On a slow machine the voters would remove a crashed learner as abandoned, which counts as one more rejoin.
	c, membership := upWithKeys(t, lab.Options{Members: 3, Volumes: true, Config: "clusters: [{name: main, replaceAfter: 10m}]\n"})
	b := c.Node("b")
	forEachCrashPoint(t, func(effect int) bool {
		// A new disk every few rounds keeps the count of rejoins under its cap.
		if effect%3 == 0 {
			b.Wipe()
			b.Start()
			membership = expectHealed(t, c, membership, b)
		}
		waitIdle(c, b)
		b.PowerCut()
		removeBehindItsBack(c, b, membership.IDs["b"])
		fired := startAndCrash(t, c, effect, (*lab.Node).PowerCut, b)
		membership = expectHealed(t, c, membership, b)
		if quarantinedDatabases(t, c, b) == 0 {
			t.Fatalf("the old data did not survive crash point %d", effect)
		}
		b.MustRun("quarantine", "purge", "--yes")
		return fired
	})
}
