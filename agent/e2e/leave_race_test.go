package e2e

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/lab"
	"github.com/etcdboot/etcdboot/agent/internal/lab/need"
)

func TestTwoLeavesAtOnceDoNotSpendQuorum(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 4, Loopback: true})
	a, b, stays, down := c.Node("a"), c.Node("b"), c.Node("c"), c.Node("d")
	down.PowerCut()
	c.WriteKeys(1, stays)

	// Either alone leaves two of three voters; both would leave one of two.
	var leaving []*lab.Process
	for _, n := range []*lab.Node{a, b} {
		leaving = append(leaving, n.Spawn(need.Agent(t), "--root", n.Root, "--member", n.Name, "leave"))
	}
	left := 0
	for _, p := range leaving {
		if p.Wait() == 0 {
			left++
		}
	}
	if left > 1 || !strings.Contains(a.Log()+b.Log(), "quorum needs") {
		t.Fatalf("%d members left, and none was told that quorum needs it", left)
	}
	c.WriteKeys(1, stays)
}
