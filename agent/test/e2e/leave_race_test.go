package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/test/lab"
	"github.com/etcdboot/etcdboot/agent/test/lab/need"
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

func TestALeaveAndARollDoNotSpendQuorumTogether(t *testing.T) {
	t.Parallel()
	for _, released := range []string{"neither", "b", "c"} {
		t.Run("the last release on "+released, func(t *testing.T) {
			t.Parallel()
			c := lab.New(t, lab.Options{Members: 3, Loopback: true})
			a, rolls, leaves := c.Node("a"), c.Node("b"), c.Node("c")
			if released != "neither" {
				c.Node(released).SetAgent(need.Released(t))
			}
			// This etcd answers for a while after it is told to stop, and does not come back while it is held.
			hold := rolls.Path("/hold")
			installScript(c, "/opt/slow", `etcd=`+need.Etcd(t, "3.7.4")+`
case "$*" in --version|*/.trial-*) exec $etcd "$@"; esac
while [ -e `+hold+` ]; do sleep 0.1; done
setpriv --pdeathsig KILL $etcd "$@" &
trap 'sleep 3; kill -9 $!' TERM
wait; wait`)
			setEtcd("binary: /opt/slow", rolls)
			c.Start()
			c.WriteKeys(5)
			waitKept(c)

			rolls.WriteFile("/hold", "")
			old := rolls.EtcdPIDs()
			setEtcd("binary: /opt/slow, flags: {max-txn-ops: 200}", rolls)
			rolls.WaitLog(`msg="restarting etcd"`)
			leaves.Run("leave", "--timeout=5s")
			c.Eventually("b has stopped", func() error {
				if slices.ContainsFunc(rolls.EtcdPIDs(), func(pid int) bool { return slices.Contains(old, pid) }) {
					return errors.New("it runs")
				}
				return nil
			})
			c.WriteKeys(1, a)

			rolls.Shell(`rm "$1"`, hold)
			waitAgent(c, rolls, "it has rolled", func(s decide.Status) bool { return !s.Change.Exists() })
			leaves.MustRun("leave")
			c.CheckKeys(a, rolls)
		})
	}
}

func TestAVoterIsNotStoppedOnAnswersThatHaveAged(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 3, Loopback: true, Config: "clusters: [{name: main, etcd: {flags: {" + noChanceElections + "}}}]"})
	followers := c.Others(c.Leader())
	rolls, freezes := followers[0], followers[1]
	// A fourth member that never answers makes each of this agent's looks last two seconds.
	mute := c.NewAddress()
	rolls.Listen(fmt.Sprintf("%s:%d", mute, c.AgentPort))
	rolls.WriteFile("/etc/etcdboot/config.d/60-mute.yaml", "clusters: [{name: main, "+membersAt(c.Nodes[0].Address, c.Nodes[1].Address, c.Nodes[2].Address, mute)+"}]\n")

	const refusal = "would cost the quorum"
	// The look that grants the turn begins as it is claimed. A test that was too slow to freeze a voter within it tries again.
	for ops := 200; ; ops++ {
		untouched, restarts := expectUntouched(t, rolls), len(restartsInTurn(t, c))
		refusals, unclaimed := countInLogs(c, refusal), time.Now()
		setEtcd(fmt.Sprintf("flags: {max-txn-ops: %d}", ops), rolls)
		for deadline := time.Now().Add(lab.Patience); len(restartsInTurn(t, c)) == restarts; time.Sleep(20 * time.Millisecond) {
			asked := time.Now()
			if message, err := agentSays(c, rolls); message.Turn.Busy != "" {
				break
			} else if err == nil {
				unclaimed = asked
			}
			if time.Now().After(deadline) {
				t.Fatal("the member never claimed its turn")
			}
		}
		time.Sleep(300 * time.Millisecond)
		freezes.SignalEtcd(syscall.SIGSTOP)
		// The log cannot tell: a restart shows there only some time after the voters were last asked.
		inTime := time.Since(unclaimed) < decide.AskTimeout
		if inTime {
			c.Eventually("the restart is put off", func() error {
				if countInLogs(c, refusal) == refusals {
					return errors.New("no agent has logged it")
				}
				return nil
			})
			untouched()
			c.WriteKeys(1, rolls)
		}
		freezes.SignalEtcd(syscall.SIGCONT)
		waitFlag(c, fmt.Sprintf("--max-txn-ops=%d", ops), rolls)
		if waitKept(c); inTime {
			return
		}
	}
}

func TestADefragmentationWaitsForARemoval(t *testing.T) {
	t.Parallel()
	c, _ := upWithKeys(t, lab.Options{Members: 1, Loopback: true, Config: "clusters: [{name: main, etcd: {flags: {quota-backend-bytes: 16777216}}}]"})
	a, removal := c.Node("a"), client.KeyPrefix+"removal"
	c.Try("the key is there that every release holds during a removal", func(ctx context.Context) error {
		_, err := c.Client().Put(ctx, removal, "")
		return err
	})
	fillToTheQuota(c)
	c.Try("the ballast is deleted and compacted", func(ctx context.Context) error {
		deleted, err := c.Client().Delete(ctx, ballast, clientv3.WithPrefix())
		if err == nil {
			_, err = c.Client().Compact(ctx, deleted.Header.Revision)
		}
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
	a.WaitLog("another member is being removed")
	if strings.Contains(a.Log(), "msg=defragmenting") {
		t.Fatal("the member was defragmented during the removal")
	}
	c.Try("the removal ends", func(ctx context.Context) error {
		_, err := c.Client().Delete(ctx, removal)
		return err
	})
	a.WaitLog("msg=defragmented")
}
