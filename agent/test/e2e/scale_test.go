package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

func TestClusterGrowsFromOneToFiveByConcurrentJoinsAndShrinksByLeave(t *testing.T) {
	t.Parallel()
	c, membership := upWithKeys(t, lab.Options{Members: 1, Loopback: true})
	load := c.StartLoad()
	for _, pair := range [][]string{{"b", "c"}, {"d", "e"}} {
		c.AddNode(pair[0])
		c.AddNode(pair[1])
		c.SetMembers(c.Nodes...)
		c.Start()
		membership = expectHealed(t, c, membership)
	}

	for range 4 {
		leader := c.Leader()
		leader.MustRun("leave", "--yes")
		c.SetMembers(c.Others(leader)...)
		membership = expectHealed(t, c, membership)
	}
	load.Stop()
	c.CheckKeys()
	expectExit(t, c.Leader().Run("leave", "--yes"), 1, "only voter")
}

func TestMemberThatLeftStaysOutOnAnyDiskUntilRecloned(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true})
	b := c.Node("b")
	b.MustRun("leave", "--yes")
	c.WaitHealthy(c.Others(b)...)

	for _, restart := range []func(){b.PowerCut, b.Reimage} {
		restart()
		b.Start()
		expectStuck(t, b, "refuse", "left the cluster on purpose")
		expectNoEtcd(t, c, b)
	}

	b.MustRun("reclone", "--yes")
	expectHealed(t, c, before, b)
}

func TestAbsenceFromTheConfigurationRemovesNobody(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Config: shortGrace})
	c.PowerCut()
	c.WriteFile(lab.ConfigFile, c.Configuration(c.Node("a"), c.Node("b")))
	c.Start()
	c.WaitHealthy()

	c.Consistently(2*quietPeriod, "c stays a member", func() error {
		if members := c.Members(); len(members) != 3 {
			return fmt.Errorf("the members are %v", members)
		}
		return nil
	})
	expectHealed(t, c, before)
}

func TestAbandonedLearnerIsRemovedSoThatAnotherNodeCanJoin(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2, Config: shortGrace})
	addLearner(c, "https://"+c.NewAddress()+":2380")

	c.AddNode("c")
	c.SetMembers(c.Nodes...)
	c.Start()

	expectHealed(t, c, before)
}

func TestVotersPromoteALearnerWhoseAgentIsGone(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2, Etcd: "3.7.4"})
	voters, joiner := c.Others(), c.AddNode("c")
	// The node gets certificates from an agent, which then never runs again.
	joiner.WriteFile(lab.ConfigFile, c.Configuration(c.Nodes...))
	c.Partition(joiner)
	joiner.Start()
	joiner.WaitLog("is silent")
	joiner.Stop()
	c.Heal()

	addLearner(c, joiner.PeerURL())
	// etcd exits if the voter that it asks does not list it yet.
	for _, n := range voters {
		c.Members(n)
	}
	pki, clientURL := joiner.Root+"/var/lib/etcdboot/main/pki/", "https://"+joiner.Address+":2379"
	joiner.Spawn(joiner.Root+lab.EtcdBinary, "--name=c", "--data-dir="+joiner.Root+"/plain", "--initial-cluster-state=existing",
		fmt.Sprintf("--initial-cluster=a=%s,b=%s,c=%s", voters[0].PeerURL(), voters[1].PeerURL(), joiner.PeerURL()),
		"--listen-peer-urls="+joiner.PeerURL(), "--initial-advertise-peer-urls="+joiner.PeerURL(),
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--cert-file="+pki+"server.crt", "--key-file="+pki+"server.key", "--trusted-ca-file="+pki+"client-ca.crt",
		"--peer-cert-file="+pki+"peer.crt", "--peer-key-file="+pki+"peer.key", "--peer-trusted-ca-file="+pki+"peer-ca.crt")

	c.SetMembers(c.Nodes...)
	expectHealed(t, c, before)
}

func TestUnstartedLearnerThatAnotherDiskAskedForIsNotReused(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2})
	joiner := c.AddNode("c")
	before.IDs["c"] = addLearner(c, joiner.PeerURL())

	c.SetMembers(c.Nodes...)
	c.Start()

	expectHealed(t, c, before, joiner)
}

// The add is committed, but the joiner never hears so: the Bitnami chart's stuck learner.
func TestAddThatTimedOutButHappenedIsResumed(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 2})
	voters, joiner := c.Others(), c.AddNode("c")
	proxy := loseAddReplies(t, c, joiner, voters)
	c.SetMembers(c.Nodes...)
	c.Start()

	after := expectHealed(t, c, before)

	if added := proxy.addedIDs(); !slices.Equal(added, []uint64{after.IDs["c"]}) {
		t.Errorf("learners %x were added with the reply lost, and c is %x; want one add, resumed", added, after.IDs["c"])
	}
}

// addLearner adds a learner as an operator or a joiner that then dies would, and returns its ID.
func addLearner(c *lab.Cluster, peerURL string) (id uint64) {
	c.Try("etcd lists a learner at "+peerURL, func(ctx context.Context) error {
		_, err := c.Client().MemberAddAsLearner(ctx, []string{peerURL})
		members := c.Members()
		i := slices.IndexFunc(members, func(m *pb.Member) bool { return m.PeerURLs[0] == peerURL })
		if i < 0 {
			return errors.Join(err, errors.New("not listed"))
		}
		id = members[i].ID
		return nil
	})
	return id
}
