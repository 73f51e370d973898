package e2e

import (
	"errors"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
)

// updateAgent gives a node another etcdboot as a package upgrade does, and waits until the cluster has settled and takes writes.
func updateAgent(c *lab.Cluster, load *lab.Load, n *lab.Node, program string) {
	n.Stop()
	n.SetAgent(program)
	n.Start()
	waitVoting(c)
	c.WaitHealthy()
	waitProgress(c, load)
}

// waitVoting waits until every member votes and has nothing in hand. A change may still wait for other nodes.
func waitVoting(c *lab.Cluster) {
	for _, n := range c.Others() {
		waitAgent(c, n, "it votes", func(decide.Status) bool { return true })
	}
}

func waitProgress(c *lab.Cluster, load *lab.Load) {
	floor := load.Acknowledged() + 10
	c.Eventually("clients make progress", func() error {
		if load.Acknowledged() < floor {
			return errors.New("they do not")
		}
		return nil
	})
}

func TestAClusterIsUpdatedFromTheLastReleaseNodeByNodeUnderLoad(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]lab.Options{"process": {}, "systemd": {Systemd: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, present := need.Released(t), need.Agent(t)
			options.Members, options.Volumes, options.Agent = 3, true, old
			options.Config = "clusters: [{name: main, backup: {store: 'file:///shared'}}]\n"
			c, before := upWithKeys(t, options)
			a, b := c.Node("a"), c.Node("b")
			snapshot := saveToStore(t, a)
			load := c.StartLoad()

			t.Log("one node is updated, rolled back and updated again")
			for _, program := range []string{present, old, present} {
				updateAgent(c, load, a, program)
			}
			t.Log("the others follow")
			for _, n := range c.Others(a) {
				updateAgent(c, load, n, present)
			}
			waitKept(c)

			t.Log("one is rolled back, now that the update has taken full effect, and forward again")
			updateAgent(c, load, b, old)
			waitStatus(c, b, 0, "healthy")
			updateAgent(c, load, b, present)
			waitKept(c)
			load.Stop()
			expectHealed(t, c, before)
			waitStatus(c, a, 0, "healthy")
			a.MustRun("snapshot", "verify", snapshot)

			t.Log("the updated cluster survives a power cut, and heals")
			c.PowerCut()
			b.Wipe()
			c.Start()
			expectHealed(t, c, before, b)
		})
	}
}
