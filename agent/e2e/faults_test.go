package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/lab"
)

var (
	faultCount = flag.Int("faults", len(faults), "how many faults TestRandomFaults injects")
	faultSeed  = flag.Uint64("seed", 1, "the seed of its choices")
)

// outcome is what a fault must end in, once the cluster is healthy again.
type outcome int

const (
	sameMembers outcome = iota
	victimRenewed
	clusterRecovered
)

// faultLab is a cluster under continuous load.
type faultLab struct {
	*lab.Cluster
	t          *testing.T
	random     *rand.Rand
	membership lab.Membership
	history    *history
	load       *lab.Load
	// rejoins counts removals since each node's last new disk, to stay under the agent's cap.
	rejoins map[*lab.Node]int
}

type fault struct {
	name    string
	outcome outcome
	// inject may leave agents dead, which are then started.
	inject func(l *faultLab, victim, other *lab.Node)
}

var faults = []fault{
	{"kill -9 the agent", sameMembers, func(l *faultLab, victim, _ *lab.Node) {
		victim.Kill()
		l.linger()
	}},
	{"kill -9 etcd", sameMembers, func(_ *faultLab, victim, _ *lab.Node) { victim.SignalEtcd(syscall.SIGKILL) }},
	{"freeze etcd", sameMembers, func(l *faultLab, victim, _ *lab.Node) {
		victim.SignalEtcd(syscall.SIGSTOP)
		l.linger()
		victim.SignalEtcd(syscall.SIGCONT)
	}},
	{"cut one member's power", sameMembers, func(l *faultLab, victim, _ *lab.Node) {
		victim.PowerCut()
		l.linger()
	}},
	{"cut all power", sameMembers, func(l *faultLab, _, _ *lab.Node) { l.PowerCut() }},
	{"partition one member", sameMembers, func(l *faultLab, victim, _ *lab.Node) {
		l.Partition(victim)
		l.linger()
		l.Heal()
	}},
	{"fill the disk and kill etcd", sameMembers, func(l *faultLab, victim, _ *lab.Node) {
		fillVolume(victim, filler, 0)
		// It may have died of the full disk already.
		for _, pid := range victim.EtcdPIDs() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		l.linger()
		victim.Shell(`rm "$ROOT$1"`, filler)
	}},
	{"wipe the volume", victimRenewed, func(l *faultLab, victim, _ *lab.Node) { l.wipe(victim) }},
	{"replace the machine while another is partitioned", victimRenewed, func(l *faultLab, victim, other *lab.Node) {
		l.Partition(other)
		victim.ReplaceRootDisk()
		l.wipe(victim)
		victim.Start()
		l.linger()
		l.Heal()
	}},
	{"wipe the volume, then cut all power during the repair", victimRenewed, func(l *faultLab, victim, _ *lab.Node) {
		l.wipe(victim)
		victim.Start(fmt.Sprint(crashpoint.Variable, "=", 1+l.random.IntN(12)))
		l.linger()
		l.PowerCut()
	}},
	{"remove the member behind its back", victimRenewed, func(l *faultLab, victim, _ *lab.Node) {
		if l.rejoins[victim]++; l.rejoins[victim] > 3 {
			l.wipe(victim)
		}
		removeBehindItsBack(l.Cluster, victim, l.membership.IDs[victim.Name])
	}},
	{"lose two volumes, see the wait, and recover", clusterRecovered, (*faultLab).loseMajority},
}

// TestRandomFaults deals the faults from a shuffled deck, so that the short run meets each kind once.
func TestRandomFaults(t *testing.T) {
	t.Parallel()
	t.Logf("repeat with: make soak FAULTS=%d SEED=%d", *faultCount, *faultSeed)
	c, membership := upWithKeys(t, lab.Options{Members: 3, Volumes: true, Config: shortGrace})
	l := &faultLab{
		Cluster: c, t: t, random: rand.New(rand.NewPCG(*faultSeed, 0)),
		membership: membership, history: newHistory(), rejoins: map[*lab.Node]int{},
	}
	l.startClients()
	t.Cleanup(func() { l.history.stop() })

	clusters := map[uint64]bool{membership.ClusterID: true}
	deck := slices.Clone(faults)
	for i := range *faultCount {
		if i%len(deck) == 0 {
			l.random.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		order := l.random.Perm(len(c.Nodes))
		f, victim, other := deck[i%len(deck)], c.Nodes[order[0]], c.Nodes[order[1]]
		t.Logf("%s fault %d on %s: %s", time.Now().Format(time.TimeOnly), i+1, victim.Name, f.name)
		f.inject(l, victim, other)
		c.Start()
		l.expect(f.outcome, victim)
		clusters[l.membership.ClusterID] = true
	}

	l.stopClients()
	c.CheckKeys()
	l.history.expectLinearizable(t)
	for id := range l.history.clusters {
		if !clusters[id] {
			t.Errorf("a second cluster, %x, answered a client", id)
		}
	}
	t.Logf("%d faults, %d operations in a linearizable history, %d acknowledged keys all kept", *faultCount, len(l.history.entries), c.Written())
}

func (l *faultLab) startClients() {
	l.history.start(l.Cluster)
	l.load = l.StartLoad()
}

func (l *faultLab) stopClients() {
	l.history.stop()
	l.load.Stop()
}

// linger lets a fault last for up to a few election time-outs, and at times past replaceAfter.
func (l *faultLab) linger() { time.Sleep(time.Duration(l.random.Int64N(int64(4 * time.Second)))) }

func (l *faultLab) wipe(n *lab.Node) {
	n.Wipe()
	l.rejoins[n] = 0
}

// loseMajority first lets the survivor catch up with the clients stopped. Otherwise recovery may rightly lose writes.
func (l *faultLab) loseMajority(survivor, _ *lab.Node) {
	l.stopClients()
	l.CheckKeys(survivor)
	lost := l.Others(survivor)
	for _, n := range lost {
		l.wipe(n)
	}
	l.startClients()
	l.Start()
	for _, n := range lost {
		n.WaitPlan("wait", "quorum is gone for good")
	}
	expectNoEtcd(l.t, l.Cluster, lost...)
	survivor.MustRun("recover", "--yes")
	l.rejoins[survivor] = 0
}

func (l *faultLab) expect(outcome outcome, victim *lab.Node) {
	switch outcome {
	case sameMembers:
		expectHealed(l.t, l.Cluster, l.membership)
	case victimRenewed:
		l.membership = expectHealed(l.t, l.Cluster, l.membership, victim)
	case clusterRecovered:
		old := l.membership.ClusterID
		if l.membership = l.WaitHealthy(); l.membership.ClusterID == old {
			l.t.Fatalf("the recovered cluster kept the ID %x", old)
		}
		l.CheckKeys()
	}
	if quarantinedDatabases(l.t, l.Cluster, victim) > 0 {
		victim.MustRun("quarantine", "purge", "--yes")
	}
	floor := l.load.Acknowledged() + 10
	l.Eventually("clients make progress", func() error {
		if l.load.Acknowledged() < floor {
			return errors.New("they do not")
		}
		return nil
	})
}
