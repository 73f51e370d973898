package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const (
	// stalledRestart is part of the reason that the agent gives for starting a learner again.
	stalledRestart = "would sit out a time-out"
	ownLayer       = "/etc/etcdboot/config.d/zz-own.yaml"
	// slowElections make etcd's time-out 45 s, so that no load makes the restart too late to pay.
	slowElections = "clusters: [{name: main, etcd: {flags: {election-timeout: 20000}}}]"
)

// A new member whose own first entry reaches it inside a snapshot waits, in etcd, for a time-out.
func TestALearnerThatMissedItsOwnEntryIsStartedAgain(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"", "3.5.36"} {
		t.Run("etcd"+version, func(t *testing.T) {
			t.Parallel()
			c, before := upWithKeys(t, lab.Options{Members: 3, Etcd: version, Config: "clusters: [{name: main, etcd: {flags: {snapshot-count: 100}}}]"})
			b := c.Node("b")
			lengthenLog(c, b)
			b.Wipe()
			b.WriteFile(ownLayer, slowElections)
			holdSnapshotBack(c, b)
			c.Heal()
			waitPromoted(c, b)
			expectHealed(t, c, before, b)
			if restarts := strings.Count(b.Log(), stalledRestart); restarts != 1 {
				t.Errorf("the learner was started again %d times, want once", restarts)
			}
		})
	}
}

func TestAStalledLearnerIsNotRestartedIntoAnEtcdThatFailedItsTrialRun(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	b := c.Node("b")
	b.WaitLog("keeping this etcd")
	b.WriteFile(ownLayer, slowElections)
	b.WaitLog("etcd is back and votes")
	lengthenLog(c, b)
	b.Stop()
	removeBehindItsBack(c, b, before.IDs["b"])
	b.WriteFile(ownLayer, "clusters: [{name: main, etcd: {flags: {auth-token: paper}}}]")
	holdSnapshotBack(c, b)
	c.Heal()
	b.WaitLog(stalledRestart)
	expectHealed(t, c, before, b)
	// The removed member's etcd exits too, if slow peers let it start.
	if _, learners, found := strings.Cut(b.Log(), "write the first WAL of learner"); !found || strings.Contains(learners, "etcd has exited") {
		t.Error("the learner was started with the bad flag")
	}
}

// After the time-out, such a member waits for one more entry.
func TestAMemberThatCatchesUpFromASnapshotStartsInAnIdleCluster(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	b := c.Node("b")
	lengthenLog(c, b)
	b.Wipe()
	holdSnapshotBack(c, b)
	const tooLateForARestart = 4 * time.Second
	time.Sleep(tooLateForARestart)
	c.Heal()
	waitPromoted(c, b)
	expectHealed(t, c, before, b)
	if strings.Contains(b.Log(), stalledRestart) {
		t.Error("the learner was started again, with most of etcd's time-out gone")
	}
}

// lengthenLog leaves a newcomer further behind than etcd bridges without a snapshot.
func lengthenLog(c *lab.Cluster, newcomer *lab.Node) {
	const beyondEtcdsGap = 5300
	client, value := c.Client(c.Others(newcomer)[0]), strings.Repeat("x", 400)
	c.Eventually("the log is long", func() error {
		var writers errgroup.Group
		writers.SetLimit(64)
		for i := range beyondEtcdsGap {
			writers.Go(func() error {
				_, err := client.Put(context.Background(), fmt.Sprint(ballast, i), value)
				return err
			})
		}
		return writers.Wait()
	})
}

// holdSnapshotBack starts a learner, and cuts its snapshots short, so that the one that arrives is later than its name.
func holdSnapshotBack(c *lab.Cluster, b *lab.Node) {
	a := c.Others(b)[0]
	b.PowerOn()
	b.Filter(fmt.Sprintf("tcp dport %d quota over 1 mbytes reject with tcp reset", c.PeerPort))
	b.Start()
	c.Eventually("the learner has published its name", func() error {
		if !slices.ContainsFunc(c.Members(a), func(m *pb.Member) bool { return m.IsLearner && m.Name == b.Name }) {
			return errors.New("it has not")
		}
		return nil
	})
	// Until then the first snapshot, which is older than the name, could still arrive whole.
	c.Eventually("a snapshot has been cut short", func() error { return b.TryShell("nft list ruleset | grep 'used 1 mbytes'") })
}

// waitPromoted asks a voter, since its agent promotes a learner whose own is slow to answer.
func waitPromoted(c *lab.Cluster, b *lab.Node) {
	c.Eventually("the learner is promoted", func() error {
		if !slices.ContainsFunc(c.Members(c.Others(b)[0]), func(m *pb.Member) bool { return !m.IsLearner && m.Name == b.Name }) {
			return errors.New("it is not")
		}
		return nil
	})
}
