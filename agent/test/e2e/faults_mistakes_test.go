package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// otherMistakes are those that no configuration key makes.
var otherMistakes = []faultCard{
	{"flip a bit in a value", (*faultLab).flipBit},
	{"late volume on one", func(l *faultLab, r *faultRound) func() { return l.bootWithoutVolumes(r.victim) }},
	{"late volume on all", func(l *faultLab, _ *faultRound) func() { return l.bootWithoutVolumes(l.members...) }},
	{"late fstab mount on all", (*faultLab).mountLate},
	{"restore drill from the same store", func(l *faultLab, r *faultRound) func() {
		l.drill(r)
		return l.spare.PowerCut
	}},
	{"restore drill, then lose two volumes", func(l *faultLab, r *faultRound) func() {
		l.drill(r)
		l.spare.PowerCut()
		l.WriteKeys(5)
		l.loseMajority(r)
		return func() { l.recoverIfAsked(r) }
	}},
	{"two commands at once: reclone and reclone", func(l *faultLab, r *faultRound) func() { return l.besideReclone(r, "reclone") }},
	{"two commands at once: leave and reclone", func(l *faultLab, r *faultRound) func() { return l.besideReclone(r, "leave") }},
	{"two commands at once: recover and recover", (*faultLab).recoverTwice},
	{"clock jump: certificates from another time", (*faultLab).redateCertificates},
	{"clock jump: snapshots from another time", (*faultLab).redateSnapshots},
	{"clock jump: a request from another time", func(l *faultLab, r *faultRound) func() {
		r.mayRenew = 1
		request := record.Request{Format: record.Format, Token: record.Token(fmt.Sprint(l.random.Uint32())), Command: record.Reclone, Made: time.Now().Add(l.clockJump())}
		if _, err := datadir.Write(r.victim.Path(l.DataDir(), "etcdboot/request.json"), request); err != nil {
			l.t.Fatal(err)
		}
		return l.waitRequestsClosed
	}},
}

// flipBit damages a value that CheckKeys checks, in the database file under the victim's running etcd.
func (l *faultLab) flipBit(r *faultRound) func() {
	value := fmt.Sprintf("sound-%016x", l.random.Uint64())
	key := l.WriteValue(value)
	l.Try(r.victim.Name+" serves a damaged value", func(ctx context.Context) error {
		response, err := l.Client(r.victim).Get(ctx, key)
		// The agent may have copied the data afresh already, and that copy must stay sound.
		if err != nil || response.Header.MemberId != l.membership.IDs[r.victim.Name] || len(response.Kvs) == 0 || string(response.Kvs[0].Value) != value {
			return err
		}
		if err := l.damage(r.victim, value); err != nil {
			l.t.Fatal(err)
		}
		return errors.New("it still serves the sound one")
	})
	r.renewed = r.victim
	return func() {}
}

// damage holds etcd still, so that no page moves between the search and the write.
func (l *faultLab) damage(n *lab.Node, value string) error {
	n.SignalEtcd(syscall.SIGSTOP)
	defer n.SignalEtcd(syscall.SIGCONT)
	path := n.Path(l.DataDir(), "member/snap/db")
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	db, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	for at := bytes.Index(data, []byte(value)); at >= 0 && err == nil; at = bytes.Index(data, []byte(value)) {
		data[at] ^= 1
		_, err = db.WriteAt(data[at:at+1], int64(at))
	}
	return errors.Join(err, db.Sync(), db.Close())
}

// bootWithoutVolumes keeps them away for longer than replaceAfter.
func (l *faultLab) bootWithoutVolumes(nodes ...*lab.Node) (attach func()) {
	for _, n := range nodes {
		n.PowerCut()
		n.Detach(lab.Device)
	}
	l.Start()
	return func() {
		expectNoEtcd(l.t, l.Cluster, nodes...)
		l.linger()
		l.expectNoSecondCluster()
		for _, n := range nodes {
			n.Attach(n.Disk, lab.Device)
		}
	}
}

// mountLate leaves the mounting to the host for one boot, in which the agent comes first.
func (l *faultLab) mountLate(r *faultRound) func() {
	correct := l.misconfigure(r, func(l *faultLab, r *faultRound, n *lab.Node) fileEdits {
		edits := wrongInCluster("volume: null, dataDir: "+l.DataDir())(l, r, n)
		edits["/etc/fstab"] = lab.Device + " " + lab.MountPoint + " ext4 nofail 0 0\n"
		return edits
	}, l.members)
	time.Sleep(reloadTime)
	waitKept(l.Cluster)
	attach := l.bootWithoutVolumes(l.members...)
	return func() {
		attach()
		for _, n := range l.members {
			n.Shell(`mountpoint -q "$ROOT$2" || mount "$ROOT$1" "$ROOT$2" || mountpoint "$ROOT$2"`, lab.Device, lab.MountPoint)
		}
		l.WaitHealthy()
		correct()
		time.Sleep(reloadTime)
	}
}

// storedSnapshot matches a snapshot's name, and in it the time.
var storedSnapshot = regexp.MustCompile(`(\d{8}T\d{6}Z)-[0-9a-f]+`)

// saveSnapshot tries until the cluster lets it.
func (l *faultLab) saveSnapshot(n *lab.Node) (name string) {
	l.Eventually(n.Name+" saves a snapshot", func() error {
		result := n.Run("snapshot", "save")
		if name = storedSnapshot.FindString(result.Stdout); result.Code != 0 || name == "" {
			return errors.New(result.String())
		}
		return nil
	})
	return name
}

// drill has a machine with its own CA and address, but the cluster's name and store, restore a snapshot and save one of its own.
func (l *faultLab) drill(r *faultRound) {
	snapshot := l.saveSnapshot(r.victim)
	if l.spare == nil {
		l.spare = l.AddNode("spare")
	} else {
		l.spare.Reimage()
	}
	cert, key := l.otherCA()
	l.spare.WriteFile(lab.CACertFile, cert)
	l.spare.WriteFile(lab.CAKeyFile, key)
	l.spare.WriteFile(lab.ConfigFile, l.Configuration(l.spare))
	l.spare.WriteFile(wrongLayer, "clusters: [{name: main, recovery: manual}]\n")
	l.spare.Start()
	l.waitForOperator(l.spare)
	l.spare.MustRun("recover", "--yes", "--snapshot", snapshot)
	l.saveSnapshot(l.spare)
}

// waitForOperator waits until a node with a new disk can be told to recover. Its plan says so even before the disk is formatted.
func (l *faultLab) waitForOperator(n *lab.Node) {
	l.Eventually(n.Name+" has written its disk's record", func() error {
		_, err := os.Stat(n.Path(l.DataDir(), "etcdboot/record.json"))
		return err
	})
	n.WaitPlan("wait", "quorum is gone for good")
}

// besideReclone runs a command on the victim and reclone on the other. Either may be refused.
func (l *faultLab) besideReclone(r *faultRound, command string) func() {
	r.mayRenew = 2
	first, second := r.victim.Begin(command, "--yes"), r.other.Begin("reclone", "--yes")
	return func() {
		// A command stands in for a killed agent, and keeps it out until it ends. This is the supervisor that tries again.
		l.Eventually("both commands end", func() error {
			if l.Start(); !first.Exited() || !second.Exited() {
				return errors.New("one still runs")
			}
			return nil
		})
		l.t.Logf("the commands exited %d and %d", first.Wait(), second.Wait())
		l.Start()
		l.waitRequestsClosed()
		l.Eventually(r.victim.Name+" is a member again", func() error {
			volume, _, err := datadir.Read[record.Volume](r.victim.Path(l.DataDir(), "etcdboot/record.json"))
			if err == nil && volume.Left {
				if result := r.victim.Run("reclone", "--yes"); result.Code != 0 {
					err = errors.New(result.String())
				}
			}
			return err
		})
	}
}

// waitRequestsClosed outwaits the requests whose commands were killed, or that had none.
func (l *faultLab) waitRequestsClosed() {
	for _, n := range l.members {
		l.Eventually(n.Name+" has answered its request", func() error {
			if _, err := os.Stat(n.Path(l.DataDir(), "etcdboot")); err != nil {
				return err
			}
			request, found, err := datadir.Read[record.Request](n.Path(l.DataDir(), "etcdboot/request.json"))
			if found && !request.Closed {
				err = fmt.Errorf("%+v is open", request)
			}
			return err
		})
	}
}

// recoverTwice has two operators, and under auto the agents too, answer one loss.
func (l *faultLab) recoverTwice(r *faultRound) func() {
	r.overridden = true
	l.loseMajority(r)
	return func() {
		if l.policy == config.RecoveryManual {
			l.waitForOperator(r.other)
		}
		first, second := r.victim.Begin("recover", "--yes"), r.other.Begin("recover", "--yes")
		codes := []int{first.Wait(), second.Wait()}
		l.t.Logf("the commands exited %d", codes)
		if !slices.Contains(codes, 0) {
			l.waitRequestsClosed()
			l.recoverIfAsked(r)
		}
	}
}

// clockJump is more than a year, either way.
func (l *faultLab) clockJump() time.Duration {
	return time.Duration(2*l.random.IntN(2)-1) * 400 * 24 * time.Hour
}

// redateCertificates boots every node with what it would have issued under a wrong clock.
func (l *faultLab) redateCertificates(*faultRound) func() {
	l.PowerCut()
	for _, n := range l.members {
		jump := l.clockJump()
		for _, leaf := range []string{"server", "peer", "client"} {
			issueAtAnotherTime(l.t, n, "/var/lib/etcdboot/main/pki/"+leaf+".crt", jump)
		}
	}
	l.Start()
	return func() {}
}

// redateSnapshots gives every stored snapshot the name and time of a wrong clock. Retention must still keep the next one.
func (l *faultLab) redateSnapshots(r *faultRound) func() {
	l.saveSnapshot(r.victim)
	then := time.Now().Add(l.clockJump()).UTC()
	stamp, taken := then.Format("20060102T150405Z"), regexp.MustCompile(`"taken": "[^"]*"`)
	files, _ := filepath.Glob(filepath.Join(l.Shared, faultStore, "main/snapshots/[0-9]*"))
	for _, file := range files {
		was := storedSnapshot.FindStringSubmatch(file)[1]
		data, err := os.ReadFile(file)
		if strings.HasSuffix(file, ".json") {
			data = taken.ReplaceAll(bytes.ReplaceAll(data, []byte(was), []byte(stamp)), fmt.Appendf(nil, `"taken": %q`, then.Format(time.RFC3339)))
		}
		if err == nil {
			err = errors.Join(os.Remove(file), os.WriteFile(strings.Replace(file, was, stamp, 1), data, 0o600))
		}
		// The agents may prune meanwhile.
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			l.t.Fatal(err)
		}
	}
	return func() { r.other.MustRun("snapshot", "verify", l.saveSnapshot(r.other)) }
}
