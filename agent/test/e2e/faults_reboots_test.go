package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// rebootCards take nodes down through `etcdboot maintenance`.
var rebootCards = []faultCard{
	rebootCard("one member", func(l *faultLab, r *faultRound) func() {
		l.beginMaintenance(r.victim)
		return func() { l.shutDownAndBoot(r.victim) }
	}),
	rebootCard("the leader", func(l *faultLab, _ *faultRound) func() {
		leader := l.Leader()
		l.beginMaintenance(leader)
		return func() { l.shutDownAndBoot(leader) }
	}),
	rebootCard("all three ask at once", (*faultLab).rebootAll),
	rebootCard("with etcd stopped until the end", func(l *faultLab, r *faultRound) func() {
		r.victim.MustRun("maintenance", "begin", "--stop")
		expectNoEtcd(l.t, l.Cluster, r.victim)
		return func() {
			l.shutDownAndBoot(r.victim)
			expectNoEtcd(l.t, l.Cluster, r.victim)
			l.endMaintenance(r.victim)
		}
	}),
	rebootCard("a new machine comes instead", func(l *faultLab, r *faultRound) func() {
		l.beginMaintenance(r.victim)
		l.replaceMachine(r)
		// The lock stays in the removed member's name, where it must hold nobody up.
		r.check = func() {
			l.beginMaintenance(r.other)
			l.endMaintenance(r.other)
			l.waitLockFree()
		}
		return func() {}
	}),
	rebootCard("it never returns, and another ends its turn", func(l *faultLab, r *faultRound) func() {
		l.beginMaintenance(r.victim)
		r.victim.PowerCut()
		l.expectRefused(r.other)
		l.endMaintenance(r.other, r.victim.Name)
		l.waitLockFree()
		// The lock is free, and still no second member may go.
		l.expectRefused(r.other)
		l.replaceMachine(r)
		return func() {}
	}),
	rebootCard("the agent is killed first", func(l *faultLab, r *faultRound) func() {
		l.beginMaintenance(r.victim)
		r.victim.Kill()
		l.Start()
		l.WaitHealthy()
		l.expectRefused(r.other)
		return func() { l.shutDownAndBoot(r.victim) }
	}),
	rebootCard("during a roll of settings", func(l *faultLab, r *faultRound) func() {
		flag := fmt.Sprint(20000 + l.random.IntN(50000))
		l.Layer("10-options", faultOptions(l.policy, ", etcd: {flags: {snapshot-count: "+flag+"}}"))
		l.linger()
		l.beginMaintenance(r.victim)
		return func() { l.shutDownAndBoot(r.victim) }
	}),
}

// rebootCard also expects the lock to be given back.
func rebootCard(name string, strike func(*faultLab, *faultRound) func()) faultCard {
	return faultCard{"reboot: " + name, func(l *faultLab, r *faultRound) func() {
		r.check = l.waitLockFree
		return strike(l, r)
	}}
}

// shutDownAndBoot first lets an agent that has only just been started come as far as catching SIGTERM.
func (l *faultLab) shutDownAndBoot(n *lab.Node) {
	l.Eventually("the agent on "+n.Name+" answers", func() error {
		_, err := agentSays(l.Cluster, n)
		return err
	})
	n.Reboot()
}

func (l *faultLab) beginMaintenance(n *lab.Node) {
	n.MustRun("maintenance", "begin")
	l.expectSpared(n)
}

// expectSpared checks a grant: the others lead and take writes, and keep their etcds running while the node takes its time.
func (l *faultLab) expectSpared(n *lab.Node) {
	etcds := func() (pids []int) {
		for _, other := range l.Others(n) {
			if !other.Listens(l.ClientPort) {
				l.t.Fatalf("%s may go down, and %s runs no etcd", n.Name, other.Name)
			}
			pids = append(pids, other.EtcdPIDs()...)
		}
		return pids
	}
	before := etcds()
	// A member that wins an election by chance has to hand over again.
	l.Eventually(n.Name+" does not lead", func() error {
		if l.Leader() == n {
			return errors.New("it does")
		}
		return nil
	})
	waitProgress(l.Cluster, l.load)
	l.pause(2 * time.Second)
	if after := etcds(); !slices.Equal(after, before) {
		l.t.Fatalf("%s may go down, and the others' etcds went from %v to %v", n.Name, before, after)
	}
}

func (l *faultLab) expectRefused(n *lab.Node) {
	expectExit(l.t, n.Run("maintenance", "begin", "--timeout", "2s"), 1)
}

// endMaintenance tries until the cluster has got over whatever else struck it.
func (l *faultLab) endMaintenance(n *lab.Node, member ...string) {
	l.Eventually(n.Name+" ends the maintenance", func() error {
		if result := n.Run(append([]string{"maintenance", "end"}, member...)...); result.Code != 0 {
			return errors.New(result.String())
		}
		return nil
	})
}

func (l *faultLab) waitLockFree() {
	l.Try("the lock is free", func(ctx context.Context) error {
		response, err := l.Client().Get(ctx, decide.LockKey)
		if err == nil && len(response.Kvs) > 0 {
			err = fmt.Errorf("it says %s", response.Kvs[0].Value)
		}
		return err
	})
}

func (l *faultLab) replaceMachine(r *faultRound) {
	r.victim.ReplaceRootDisk()
	l.wipe(r.victim)
	r.renewed = r.victim
	r.victim.Start()
}

// rebootAll reboots each node as soon as it may go. The last is left to the mend, so that another fault can strike first.
func (l *faultLab) rebootAll(*faultRound) func() {
	asking := map[*lab.Node]*lab.Process{}
	for _, n := range l.members {
		asking[n] = n.Begin("maintenance", "begin")
	}
	answered := func() *lab.Node {
		for n, command := range asking {
			if command.Exited() {
				return n
			}
		}
		return nil
	}
	for {
		var n *lab.Node
		l.Eventually("the next node may go down", func() error {
			if n = answered(); n == nil {
				return fmt.Errorf("%d still ask", len(asking))
			}
			return nil
		})
		if code := asking[n].Wait(); code != 0 {
			l.t.Fatalf("maintenance begin exited %d on %s", code, n.Name)
		}
		delete(asking, n)
		if l.expectSpared(n); len(asking) == 0 {
			return func() { l.shutDownAndBoot(n) }
		}
		if second := answered(); second != nil {
			l.t.Fatalf("maintenance begin has ended on both %s and %s", n.Name, second.Name)
		}
		l.shutDownAndBoot(n)
	}
}
