package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// setCluster pushes settings, given as the inside of a YAML map, to every node at once.
func setCluster(c *lab.Cluster, settings string) {
	c.Layer("60-cluster", "clusters: [{name: main, "+settings+"}]\n")
}

func membersAt(addresses ...string) string {
	var members []string
	for i, address := range addresses {
		members = append(members, fmt.Sprintf("{name: %c, address: %s}", 'a'+i, address))
	}
	return "members: [" + strings.Join(members, ", ") + "]"
}

func takePort(port int, nodes ...*lab.Node) {
	for _, n := range nodes {
		n.Listen(fmt.Sprintf(":%d", port))
	}
}

func expectRestarts(t *testing.T, c *lab.Cluster, want int) {
	t.Helper()
	if got := len(restartsInTurn(t, c)); got != want {
		t.Errorf("%d restarts, want %d", got, want)
	}
	for _, n := range c.Nodes {
		if strings.Contains(n.Log(), "which is not serving") || strings.Contains(n.Log(), "cannot serve on its last settings") || strings.Contains(n.Log(), "etcd cannot serve, and") {
			t.Errorf("%s was restarted outside a roll", n.Name)
		}
	}
}

func TestATakenPortOrAWrongAddressOnEveryNodeCostsNoMember(t *testing.T) {
	t.Parallel()
	for name, mistake := range map[string]struct{ settings, mention string }{
		"client":  {"ports: {client: 4000}", "address already in use"},
		"peer":    {"ports: {peer: 4000}", "address already in use"},
		"metrics": {"ports: {metrics: 4000}", "address already in use"},
		"address": {membersAt("198.51.100.1", "198.51.100.2", "198.51.100.3"), "does not lead to this machine"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 3})
			takePort(4000, c.Nodes...)
			untouched := expectUntouched(t, c.Nodes...)
			setCluster(c, mistake.settings)
			for _, n := range c.Nodes {
				// An address that leads elsewhere is set aside before it becomes a change of etcd.
				if n.WaitLog(mistake.mention); name != "address" {
					expectChange(t, c, n, decide.Refused, true, mistake.mention)
				}
			}
			untouched()

			c.PowerCut()
			c.Start()
			expectHealed(t, c, before)
			a := c.Node("a")
			expectExit(t, a.Run("etcdctl", "--env"), 0, a.Address+":2379")
			setCluster(c, "")
			waitKept(c)
			expectRestarts(t, c, 0)
		})
	}
}

func TestATakenAgentPortOnEveryNodeCostsNoMember(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	takePort(4000, c.Nodes...)
	setCluster(c, "ports: {agent: 4000}")
	for _, n := range c.Nodes {
		n.WaitLog("peers cannot see this agent")
	}
	// At boot the agent is first at the port that its etcd needs.
	c.PowerCut()
	setCluster(c, "ports: {agent: 2379, client: 4000}")
	c.Start()
	expectHealed(t, c, before)
	setCluster(c, "")
	waitKept(c)
	expectRestarts(t, c, 0)
}

func TestNewPortsRollThroughUnderLoadAndBackAfterAReboot(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	loads := []*lab.Load{c.StartLoad()}
	c.ClientPort, c.PeerPort, c.AgentPort = 3379, 3380, 3378
	loads = append(loads, c.StartLoad())
	setCluster(c, "ports: {client: 3379, peer: 3380, agent: 3378, metrics: 3381}")
	waitFlag(c, "--listen-metrics-urls=http://127.0.0.1:3381", c.Nodes...)
	waitKept(c)
	for _, load := range loads {
		if load.Stop(); load.Acknowledged() == 0 {
			t.Error("one of the ports took no write")
		}
	}
	expectHealed(t, c, before)
	expectRestarts(t, c, 3)

	c.PowerCut()
	c.ClientPort, c.PeerPort, c.AgentPort = 2379, 2380, 2378
	setCluster(c, "")
	c.Start()
	expectHealed(t, c, before)
	waitKept(c)
	expectRestarts(t, c, 6)
}

func TestAShutPortStopsTheRollAtOneMemberAndIsTakenBack(t *testing.T) {
	t.Parallel()
	// With five members the quorum could spare a second one.
	for port, shut := range map[string]struct {
		members int
		mention string
	}{"peer": {3, "cannot be reached there"}, "client": {5, "only while every voter answers"}} {
		t.Run(port, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: shut.members})
			for _, n := range c.Nodes {
				n.Filter(`iifname "eth0" tcp dport 4000 reject with tcp reset`)
			}
			setCluster(c, "ports: {"+port+": 4000}")
			first := waitRestart(c)
			first.WaitLog("etcd is back and votes")
			for _, n := range c.Others(first) {
				expectChange(t, c, n, decide.Waiting, false, shut.mention)
			}
			c.WriteKeys(1, c.Others(first)...)
			setCluster(c, "")
			expectHealed(t, c, before)
			waitKept(c)
			expectRestarts(t, c, 2)
		})
	}
}

// waitRestart returns the first node that begins a restart.
func waitRestart(c *lab.Cluster) (first *lab.Node) {
	c.Eventually("a member is restarted", func() error {
		i := slices.IndexFunc(c.Nodes, func(n *lab.Node) bool { return strings.Contains(n.Log(), `msg="restarting etcd"`) })
		if i < 0 {
			return errors.New("none is")
		}
		first = c.Nodes[i]
		return nil
	})
	return first
}

func TestMembersWhosePortIsTakenForGoodGoToTheConfiguredOne(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	c.PowerCut()
	takePort(c.ClientPort, c.Nodes...)
	c.Start()
	for _, n := range c.Nodes {
		n.WaitLog("address already in use")
	}
	c.ClientPort = 3379
	c.SetMembers(c.Nodes...)
	expectHealed(t, c, before)
	waitKept(c)
}

func TestAReplacementWithNewPortsFindsTheMembersOnTheirOldOnes(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: shortGrace})
	a := c.Node("a")
	a.Wipe()
	c.ClientPort, c.PeerPort = 3379, 3380
	c.SetMembers(c.Nodes...)
	a.Start()
	expectHealed(t, c, before, a)
	waitKept(c)
	expectRestarts(t, c, 2)
}

func TestASecondAddressOfEachMachineIsRolledTo(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	for _, n := range c.Nodes {
		n.Address = c.NewAddress()
		n.Shell(`ip address add "$1/24" dev eth0`, n.Address)
	}
	c.SetMembers(c.Nodes...)
	expectHealed(t, c, before)
	for _, n := range c.Nodes {
		waitAgent(c, n, "it has moved", func(s decide.Status) bool { return !s.Change.Exists() })
	}
	expectRestarts(t, c, 3)
}
