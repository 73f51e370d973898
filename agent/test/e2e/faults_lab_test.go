package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// faultGrace is the fault lab's replaceAfter, which many faults outlast.
const faultGrace = 3 * time.Second

// faultLab is a cluster under continuous load.
type faultLab struct {
	*lab.Cluster
	t          *testing.T
	policy     config.Recovery
	random     *rand.Rand
	members    []*lab.Node
	membership lab.Membership
	history    *history
	load       *lab.Load
	// clusters are the founded one, and those of the recoveries that were due.
	clusters map[uint64]bool
	// rejoins counts removals since each node's last new disk, to stay under the agent's cap.
	rejoins map[*lab.Node]int
	// spare is the machine of the restore drills, once there has been one.
	spare *lab.Node
	// stopWatch ends watchOutages.
	stopWatch func()
}

// faultRound is whom a card hits, and what it must end in. By default that is the same cluster with the same member IDs.
type faultRound struct {
	victim, other *lab.Node
	// renewed must get a new member ID, and mayRenew more members are allowed one.
	renewed  *lab.Node
	mayRenew int
	// recovered is set if a new cluster must take the place of this one.
	recovered bool
	// overridden is set if a second recovery may have been ordered while the first was being built.
	overridden bool
	// check, if set, runs once the cluster has come to rest.
	check func()
}

type faultWrites struct{ keys, operations int }

// faultOptions is optionsLayer, with more of the cluster's keys after a comma.
func faultOptions(policy config.Recovery, more string) string {
	return fmt.Sprintf("clusters: [{name: main, replaceAfter: %s, recovery: %s, backup: {store: 'file://%s', stream: %s}%s}]\n",
		faultGrace, policy, lab.SharedDir+faultStore, faultStream, more)
}

func newFaultLab(t *testing.T, runtime config.Runtime, policy config.Recovery, random *rand.Rand) *faultLab {
	var env []string
	if *leanNodes {
		env = []string{"GOMAXPROCS=1", "GOGC=400"}
	}
	c, membership := upWithKeys(t, lab.Options{
		Members: 3, Volumes: true, Env: env, Systemd: runtime == config.RuntimeSystemd,
		Config: faultOptions(policy, ""),
	})
	l := &faultLab{
		Cluster: c, t: t, policy: policy, random: random, members: c.Others(), membership: membership, history: newHistory(),
		clusters: map[uint64]bool{membership.ClusterID: true}, rejoins: map[*lab.Node]int{}, stopWatch: func() {},
	}
	l.startClients()
	t.Cleanup(func() {
		l.stopWatch()
		l.history.stop()
	})
	return l
}

func (l *faultLab) play(hand []faultDraw) faultWrites {
	for _, draw := range hand {
		l.playRound(draw)
	}
	l.stopClients()
	l.CheckKeys()
	l.waitCaughtUp()
	l.history.expectLinearizable(l.t)
	if l.t.Failed() {
		l.t.FailNow()
	}
	return faultWrites{l.Written(), len(l.history.entries)}
}

func (l *faultLab) playRound(draw faultDraw) {
	r, mend := l.strike(draw.card, "")
	overlaps, duringRepair := draw.overlap.name != "", l.random.IntN(3) == 0
	if overlaps && !duringRepair {
		l.overlap(draw.overlap, "meanwhile, ")
	}
	mend()
	l.Start()
	if overlaps && duringRepair {
		l.overlap(draw.overlap, "during the repair, ")
	}
	if l.expect(r); r.check != nil {
		r.check()
	}
}

func (l *faultLab) strike(card faultCard, when string) (r *faultRound, mend func()) {
	order := l.random.Perm(len(l.members))
	r = &faultRound{victim: l.members[order[0]], other: l.members[order[1]]}
	l.t.Logf("%s %s%s (victim %s, other %s)", time.Now().Format(time.TimeOnly), when, card.name, r.victim.Name, r.other.Name)
	return r, card.strike(l, r)
}

func (l *faultLab) overlap(card faultCard, when string) {
	l.pause(2 * time.Second)
	l.stopWatch()
	_, mend := l.strike(card, when)
	mend()
	l.Start()
}

func (l *faultLab) startClients() {
	l.history.start(l.Cluster)
	l.load = l.StartLoad()
}

func (l *faultLab) stopClients() {
	l.history.stop()
	l.load.Stop()
}

func (l *faultLab) pause(most time.Duration) { time.Sleep(time.Duration(l.random.Int64N(int64(most)))) }

// linger lets a fault last for up to a few election time-outs, and at times past replaceAfter.
func (l *faultLab) linger() { l.pause(faultGrace + time.Second) }

func (l *faultLab) wipe(n *lab.Node) {
	n.Wipe()
	l.rejoins[n] = 0
}

func (l *faultLab) reboot(nodes ...*lab.Node) {
	for _, n := range nodes {
		n.PowerCut()
	}
	l.Start()
}

// expect waits until the cluster has come to rest, and judges what it has become.
func (l *faultLab) expect(r *faultRound) {
	before := l.membership
	l.Eventually("the cluster is healthy and at rest, with new IDs where they are due", func() (err error) {
		for _, n := range l.members {
			message, err := agentSays(l.Cluster, n)
			if s := message.Status; err != nil || s.Phase != record.Voting || s.Settling || s.Change.Exists() {
				return fmt.Errorf("the agent on %s says %+v, error %v", n.Name, s, err)
			}
		}
		switch l.membership, err = l.Healthy(); {
		case err != nil:
			return err
		case r.recovered && l.membership.ClusterID == before.ClusterID:
			return errors.New("the old cluster still runs")
		case r.renewed != nil && l.membership.IDs[r.renewed.Name] == before.IDs[r.renewed.Name]:
			return fmt.Errorf("%s still runs as member %x", r.renewed.Name, before.IDs[r.renewed.Name])
		}
		return nil
	})
	l.stopWatch()
	renewed := slices.DeleteFunc(slices.Clone(l.members), func(n *lab.Node) bool {
		return n == r.renewed || l.membership.IDs[n.Name] == before.IDs[n.Name]
	})
	switch {
	case r.recovered:
		l.clusters[l.membership.ClusterID] = true
		if r.overridden {
			// The first may have served before it heard of the second, which is then made from its data.
			rec, _, _ := datadir.Read[record.Volume](r.victim.Path(l.DataDir(), "etcdboot/record.json"))
			for _, id := range rec.Lineage.Ancestors {
				l.clusters[uint64(id)] = true
			}
		}
	case l.membership.ClusterID != before.ClusterID:
		l.t.Fatalf("the cluster is now %x, was %x", l.membership.ClusterID, before.ClusterID)
	case len(renewed) > r.mayRenew:
		l.t.Fatalf("the members are now %x, were %x", l.membership.IDs, before.IDs)
	}
	l.expectNoSecondCluster()
	waitProgress(l.Cluster, l.load)
	l.load.Remember()
	l.CheckKeys()
	for _, n := range l.members {
		if quarantinedDatabases(l.t, l.Cluster, n) > 0 {
			n.MustRun("quarantine", "purge", "--yes")
		}
	}
}

// expectNoSecondCluster asks the clients, and the root disks, which know of one that no client has reached.
func (l *faultLab) expectNoSecondCluster() {
	for _, n := range l.members {
		paths, _ := filepath.Glob(n.Path("/var/lib/etcdboot/*/machine.json"))
		for _, path := range paths {
			machine, _, err := datadir.Read[record.Machine](path)
			if id := machine.Volume.Launch.ClusterID; err != nil || id != 0 && !l.clusters[uint64(id)] {
				l.t.Fatalf("%s has started a second cluster, %s, named %s (%v)", n.Name, id, machine.Volume.Cluster, err)
			}
		}
	}
	l.history.mutex.Lock()
	defer l.history.mutex.Unlock()
	for id := range l.history.clusters {
		if !l.clusters[id] {
			l.t.Fatalf("a second cluster, %x, answered a client", id)
		}
	}
}

// waitAllButOneServe is law 11. A member that has moved to a wrong port serves too.
func (l *faultLab) waitAllButOneServe() {
	l.Eventually("at most one member is out", func() error {
		var out []error
		for i, n := range l.members {
			if err := l.takesWrite(n); err != nil {
				out = append(out, fmt.Errorf("%s: %w", n.Name, err))
			} else if i+1-len(out) == len(l.members)-1 {
				return nil
			}
		}
		return errors.Join(out...)
	})
}

func (l *faultLab) takesWrite(n *lab.Node) error {
	port := l.ClientPort
	if n.Listens(wrongClientPort) {
		port = wrongClientPort
	} else if !n.Listens(port) {
		return errors.New("no etcd listens")
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	// An old connection would outlive a change that locks clients out.
	client := l.NewClient(port, n)
	defer func() { _ = client.Close() }()
	response, err := client.Put(ctx, "/probe", n.Name)
	if err == nil && response.Header.ClusterId != l.membership.ClusterID {
		l.t.Fatalf("%s serves a second cluster, %x", n.Name, response.Header.ClusterId)
	}
	return err
}

// watchOutages fails the test if two members' etcds are stopped at one moment, from now until stopWatch.
func (l *faultLab) watchOutages() {
	stopped := func(n *lab.Node) bool { return !n.Listens(l.PeerPort, wrongPeerPort) }
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	l.stopWatch = func() {
		cancel()
		<-done
	}
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			var first *lab.Node
			for _, n := range l.members {
				switch {
				case !stopped(n):
				case first != nil && stopped(first):
					l.t.Errorf("%s: etcd is stopped on both %s and %s", time.Now().Format(time.StampMilli), first.Name, n.Name)
					return
				default:
					first = n
				}
			}
		}
	}()
}
