package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/lab"
)

// A new member whose own first entry reaches it inside a snapshot waits, in etcd, for one more.
func TestAMemberThatCatchesUpFromASnapshotStartsInAnIdleCluster(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3})
	a, b := c.Node("a"), c.Node("b")
	const beyondEtcdsGap = 5100
	client, value := c.Client(a), strings.Repeat("x", 400)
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

	// The first snapshot is cut short, so that the one that arrives is later than the member's name.
	b.Wipe()
	b.PowerOn()
	b.Filter(fmt.Sprintf("tcp dport %d quota over 1 mbytes reject with tcp reset", c.PeerPort))
	b.Start()
	c.Eventually("the learner has published its name", func() error {
		if !slices.ContainsFunc(c.Members(a), func(m *pb.Member) bool { return m.IsLearner && m.Name == b.Name }) {
			return errors.New("it has not")
		}
		return nil
	})
	c.Heal()
	b.WaitLog("promote the learner")
	expectHealed(t, c, before, b)
}
