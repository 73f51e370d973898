package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestBlankMachinesFoundOneClusterInAnyOrderOfArrival(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"a", "abc", "cba", "bca", "dbeac"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: len(order)})
			names := strings.Split(order, "")
			last := names[len(names)-1]
			for _, name := range names[:len(names)-1] {
				c.Node(name).Start()
				expectStuck(t, c.Node(name), "wait", last+" is silent")
			}
			for _, n := range c.Nodes {
				if len(n.EtcdPIDs()) > 0 {
					t.Fatalf("%s started etcd before %s had arrived", n.Name, last)
				}
			}
			c.Node(last).Start()
			c.WaitHealthy()
			c.WriteKeys(5)
			c.CheckKeys()
		})
	}
}

func TestEachEtcdReleaseFoundsRestartsAndReplaces(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.5.36", "3.6.17", "3.7.4"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 3, Etcd: version, Loopback: true})
			a := c.Node("a")
			c.PowerCut()
			a.Wipe()
			c.Start()
			expectHealed(t, c, before, a)
			if running := a.Status().Version; running != version {
				t.Errorf("etcd %s runs", running)
			}
		})
	}
}

func TestFounderThatLosesItsDiskBeforeTheLastArrivesStillFounds(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Loopback: true})
	a, b := c.Node("a"), c.Node("b")
	a.Start()
	b.Start()
	a.WaitLog("c is silent")
	a.Wipe()
	c.Start()
	c.WaitHealthy()
}

func TestMembersThatDisagreeOnTheMemberListDoNotFound(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	a, b := c.Node("a"), c.Node("b")
	b.WriteFile(lab.ConfigFile, c.Configuration(a, b))
	c.Start()
	expectStuck(t, a, "wait", "b is configured with other members")
	expectNoEtcd(t, c, c.Nodes...)

	c.SetMembers(c.Nodes...)
	c.WaitHealthy()
}

func TestFoundingWaitsForTheMemberAddressToAppear(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 1})
	a := c.Node("a")
	address := a.Address
	a.SetAddress("")
	a.Flags = []string{"--member", "a"}
	a.Start()
	expectStuck(t, a, "wait", address)
	expectNoEtcd(t, c, a)

	a.SetAddress(address)
	c.WaitHealthy()
}

func TestBackupStoreThatRemembersAClusterVetoesFounding(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Config: `clusters: [{name: main, backup: {store: "file:///shared"}}]`})
	a := c.Node("a")
	a.MustRun("snapshot", "save")

	a.Reimage()
	a.Start()

	expectStuck(t, a, "wait", "etcdboot recover")
	expectNoEtcd(t, c, a)
}

func TestLoneMemberSimplyRestarts(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	a := c.Node("a")
	for _, end := range []func(){a.Stop, a.Kill, a.PowerCut} {
		end()
		a.Start()
		expectHealed(t, c, before)
	}
}

func TestPowerCutOfAllMembersUnderLoadLosesNoWrite(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Volumes: true})
	load := c.StartLoad()
	c.Eventually("the load is under way", func() error {
		if done := load.Acknowledged(); done < 30 {
			return fmt.Errorf("%d writes", done)
		}
		return nil
	})
	c.PowerCut()
	load.Stop()

	// An intact member needs nobody.
	a := c.Node("a")
	a.Start()
	expectRunsAlone(c, a, before.IDs["a"])
	c.Start()
	expectHealed(t, c, before)
}

func TestTwoClustersOnTheSameNodesStayApart(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3})
	c.Layer("20-events", eventsCluster(c, ""))
	c.Start()
	before := c.WaitHealthy()
	c.WriteKeys(5)
	c.Try("events takes a write", func(ctx context.Context) error {
		_, err := c.ClientAt(eventsPort).Put(ctx, "event", "kept")
		return err
	})

	b := c.Node("b")
	b.Wipe()
	b.Start()

	expectHealed(t, c, before, b)
	c.Try("events serves its key from b", func(ctx context.Context) error {
		response, err := c.ClientAt(eventsPort, b).Get(ctx, "event")
		if err == nil && (response.Count != 1 || response.Header.ClusterId == before.ClusterID) {
			t.Fatalf("events answered %v", response)
		}
		return err
	})
	if count := strings.Count(b.MustRun("plan", "--json", "--cluster", "events"), `"action"`); count != 1 {
		t.Errorf("--cluster events planned for %d clusters", count)
	}
}

const eventsPort = 4002

// eventsCluster is a layer that adds kops's second cluster, with further keys.
func eventsCluster(c *lab.Cluster, keys string) string {
	var members []string
	for _, n := range c.Nodes {
		members = append(members, fmt.Sprintf("{name: %s, address: %s}", n.Name, n.Address))
	}
	return fmt.Sprintf("clusters:\n  - name: events\n    ports: {client: %d, peer: 2382}\n    members: [%s]\n    %s\n",
		eventsPort, strings.Join(members, ", "), keys)
}
