package e2e

import (
	"fmt"
	"syscall"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// passingFaults destroy nothing, and so can strike a cluster in any state.
var passingFaults = []faultCard{
	{"kill -9 the agent", func(l *faultLab, r *faultRound) func() {
		r.victim.Kill()
		return l.linger
	}},
	{"kill -9 etcd", func(_ *faultLab, r *faultRound) func() {
		signalAnyEtcd(r.victim, syscall.SIGKILL)
		return func() {}
	}},
	{"freeze etcd", func(l *faultLab, r *faultRound) func() {
		signalAnyEtcd(r.victim, syscall.SIGSTOP)
		return func() {
			l.linger()
			signalAnyEtcd(r.victim, syscall.SIGCONT)
		}
	}},
	{"cut one member's power", func(l *faultLab, r *faultRound) func() {
		r.victim.PowerCut()
		return l.linger
	}},
	{"cut all power", func(l *faultLab, _ *faultRound) func() {
		l.PowerCut()
		return func() {}
	}},
	{"partition one member", func(l *faultLab, r *faultRound) func() {
		l.Partition(r.victim)
		return l.lingerAndHeal
	}},
}

// lastingFaults need a healthy cluster to begin with.
var lastingFaults = []faultCard{
	{"fill the disk and kill etcd", func(l *faultLab, r *faultRound) func() {
		fillVolume(r.victim, filler, 0)
		signalAnyEtcd(r.victim, syscall.SIGKILL)
		return func() {
			l.linger()
			l.Eventually("the volume is mounted, and has room again", func() error {
				return r.victim.TryShell(`mountpoint "$ROOT$1" && rm -f "$ROOT$2" && sync -f "$ROOT$1"`, lab.MountPoint, filler)
			})
		}
	}},
	{"wipe the volume", func(l *faultLab, r *faultRound) func() {
		l.wipe(r.victim)
		r.renewed = r.victim
		r.victim.Start()
		return func() {}
	}},
	{"replace the machine while another is partitioned", func(l *faultLab, r *faultRound) func() {
		l.Partition(r.other)
		l.replaceMachine(r)
		return l.lingerAndHeal
	}},
	{"wipe the volume, then cut all power during the repair", func(l *faultLab, r *faultRound) func() {
		l.wipe(r.victim)
		r.renewed = r.victim
		r.victim.Start(fmt.Sprint(crashpoint.Variable, "=", 1+l.random.IntN(12)))
		l.linger()
		return l.PowerCut
	}},
	{"remove the member behind its back", func(l *faultLab, r *faultRound) func() {
		if l.rejoins[r.victim]++; l.rejoins[r.victim] > 3 {
			l.wipe(r.victim)
		}
		r.renewed = r.victim
		removeBehindItsBack(l.Cluster, r.victim, l.membership.IDs[r.victim.Name])
		return func() {}
	}},
	{"lose two volumes and recover", func(l *faultLab, r *faultRound) func() {
		l.loseMajority(r)
		return func() { l.recoverIfAsked(r) }
	}},
}

// signalAnyEtcd does nothing to a node whose etcd is down already.
func signalAnyEtcd(n *lab.Node, signal syscall.Signal) {
	for _, pid := range n.EtcdPIDs() {
		_ = syscall.Kill(pid, signal)
	}
}

func (l *faultLab) lingerAndHeal() {
	l.linger()
	l.Heal()
}

// loseMajority spares the victim, which first catches up with the clients stopped. Otherwise recovery may rightly lose writes.
func (l *faultLab) loseMajority(r *faultRound) {
	l.stopClients()
	l.CheckKeys(r.victim)
	for _, n := range l.Others(r.victim) {
		l.wipe(n)
	}
	l.rejoins[r.victim], r.recovered = 0, true
	l.startClients()
	l.Start()
}

// recoverIfAsked plays the operator wherever the policy leaves a lost majority to one.
func (l *faultLab) recoverIfAsked(r *faultRound) {
	switch lost := l.Others(r.victim); {
	case l.policy == config.RecoveryManual:
		for _, n := range lost {
			n.WaitPlan("wait", "quorum is gone for good")
		}
		expectNoEtcd(l.t, l.Cluster, lost...)
		r.victim.MustRun("recover", "--yes")
	case l.spare != nil:
		// A drill has left a branch in the store, over which auto may wait.
		l.recoverUnlessHealthy(r.victim, "recover", "--yes")
	}
}

func (l *faultLab) recoverUnlessHealthy(n *lab.Node, command ...string) {
	l.Eventually("the cluster recovers", func() error {
		if _, err := l.Healthy(); err == nil {
			return nil
		}
		if result := n.Run(command...); result.Code != 0 {
			return fmt.Errorf("recover: %s", result)
		}
		return nil
	})
}
