package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdboot/etcdboot/agent/test/lab"
)

const (
	canaryKey, canary = "/canary", "the canary's sound value"
	withStore         = `clusters: [{name: main, backup: {store: "file:///shared/backup", every: 1h}}]`
	// steadyWithStore has no election that a test did not bring about.
	steadyWithStore = `clusters: [{name: main, etcd: {flags: {` + noChanceElections + `}}, backup: {store: "file:///shared/backup", every: 1h}}]`
)

// upWithCanary returns a cluster in which every member's database file holds the canary.
func upWithCanary(t *testing.T, options lab.Options) (*lab.Cluster, lab.Membership) {
	t.Helper()
	c, before := upWithKeys(t, options)
	c.Try("the canary is written", func(ctx context.Context) error {
		_, err := c.Client().Put(ctx, canaryKey, canary)
		return err
	})
	// A read before etcd's next commit, as an agent may make, leaves the canary in a cache.
	expectSoundCanary(t, c)
	waitCommitted(c, canary)
	// etcd serves from that cache until the next write.
	const next = "the write after the canary"
	c.WriteValue(next)
	waitCommitted(c, next)
	return c, before
}

func waitCommitted(c *lab.Cluster, value string) {
	for _, n := range c.Nodes {
		c.Eventually(fmt.Sprintf("%s has %q in its file", n.Name, value), func() error {
			if !strings.Contains(n.ReadFile(c.DataDir()+"/member/snap/db"), value) {
				return errors.New("not yet")
			}
			return nil
		})
	}
}

// spoilCanary changes one byte of it in the database file, which a running etcd has mapped.
func spoilCanary(t *testing.T, c *lab.Cluster, n *lab.Node, to byte) {
	t.Helper()
	file, err := os.OpenFile(n.Path(c.DataDir(), "member/snap/db"), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	spoilt, err := file.Stat()
	must(t, err)
	// The agents may find the damage, and replace the member, before the test has read it.
	replaced := func() bool {
		now, err := os.Stat(file.Name())
		return err == nil && !os.SameFile(spoilt, now)
	}
	// A write may move the page between the read and the change.
	c.Eventually(n.Name+" serves a spoilt canary", func() error {
		data, err := os.ReadFile(file.Name())
		for at := bytes.Index(data, []byte(canary)); at >= 0 && err == nil; at = bytes.Index(data, []byte(canary)) {
			data[at] = to
			_, err = file.WriteAt([]byte{to}, int64(at))
		}
		if err == nil && len(n.EtcdPIDs()) > 0 && readCanary(c, n) == canary && !replaced() {
			err = errors.New("it is sound")
		}
		return err
	})
}

func readCanary(c *lab.Cluster, n *lab.Node) (value string) {
	c.Try(n.Name+" serves the canary", func(ctx context.Context) error {
		read, err := c.Client(n).Get(ctx, canaryKey)
		if err == nil {
			value = string(read.Kvs[0].Value)
		}
		return err
	})
	return value
}

func expectSoundCanary(t *testing.T, c *lab.Cluster) {
	t.Helper()
	for _, n := range c.Others() {
		if value := readCanary(c, n); value != canary {
			t.Errorf("%s serves %q", n.Name, value)
		}
	}
}

// waitHashStatus waits for an exit code of `status`, and for texts wherever its lines break.
func waitHashStatus(c *lab.Cluster, n *lab.Node, code int, mentions ...string) {
	c.Eventually(fmt.Sprintf("status on %s exits %d with %q", n.Name, code, mentions), func() error {
		result := n.Run("status")
		for _, text := range mentions {
			if result.Code != code || !strings.Contains(strings.Join(strings.Fields(result.Stdout), " "), text) {
				return errors.New(result.String())
			}
		}
		return nil
	})
}

func countSnapshots(t *testing.T, n *lab.Node) int {
	t.Helper()
	var list struct{ Snapshots []struct{ Name string } }
	if err := json.Unmarshal([]byte(n.MustRun("snapshot", "list", "--json")), &list); err != nil {
		t.Fatal(err)
	}
	return len(list.Snapshots)
}

func TestALeaderWithOneWrongByteIsNotSnapshottedAndIsRecloned(t *testing.T) {
	t.Parallel()
	c, before := upWithCanary(t, lab.Options{Members: 3, Config: withStore})
	leader := c.Leader()
	spoilCanary(t, c, leader, 'X')

	saved := strings.TrimSpace(leader.MustRun("snapshot", "save"))
	c.Eventually("the damaged member is replaced", func() error {
		if quarantinedDatabases(t, c, leader) == 0 {
			return errors.New("its quarantine is empty")
		}
		return nil
	})
	leader.WaitLog("the data of " + leader.Name + " differs")
	expectHealed(t, c, before, leader)
	expectSoundCanary(t, c)

	leader.MustRun("recover", "--snapshot", saved, "--yes")
	c.WaitHealthy()
	expectSoundCanary(t, c)
}

func TestAFollowerThatStartsWithOneWrongByteIsRecloned(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.5.36", ""} {
		t.Run("etcd "+version, func(t *testing.T) {
			t.Parallel()
			c, before := upWithCanary(t, lab.Options{Members: 3, Loopback: true, Etcd: version})
			// etcd keeps the hash of a compacted revision from before the damage.
			c.Try("the latest revision is compacted", func(ctx context.Context) error {
				put, err := c.Client().Put(ctx, "/last", "")
				if err == nil {
					_, err = c.Client().Compact(ctx, put.Header.Revision, clientv3.WithCompactPhysical())
				}
				return err
			})
			follower := c.Others(c.Leader())[0]
			follower.Stop()
			spoilCanary(t, c, follower, 'X')
			follower.Start()

			expectHealed(t, c, before, follower)
			expectSoundCanary(t, c)
			waitHashStatus(c, follower, 0, "a, b, c agreed")
		})
	}
}

func TestAJoinerDoesNotCopyALeaderThatIsInDoubt(t *testing.T) {
	t.Parallel()
	c, before := upWithCanary(t, lab.Options{Members: 3, Config: steadyWithStore})
	// One that was still on its way would change the count below.
	c.Eventually("the first scheduled snapshot is saved", func() error {
		if countInLogs(c, `msg="saved a snapshot"`) == 0 {
			return errors.New("no agent has logged it")
		}
		return nil
	})
	leader := c.Leader()
	sound, joiner := c.Others(leader)[0], c.Others(leader)[1]
	joiner.Wipe()
	t.Log("backups go on while a member is down")
	sound.MustRun("snapshot", "save")
	snapshots := countSnapshots(t, sound)

	spoilCanary(t, c, leader, 'X')
	joiner.Start()
	expectStuck(t, joiner, "wait", "no majority says which is right")
	expectNoEtcd(t, c, joiner)
	waitHashStatus(c, sound, 1, "no majority says which is right")
	expectExit(t, leader.Run("snapshot", "save"), 1, "in doubt")
	if now := countSnapshots(t, sound); now != snapshots {
		t.Errorf("there are %d snapshots, and were %d", now, snapshots)
	}

	leader.MustRun("reclone", "--yes")
	expectHealed(t, c, before, leader, joiner)
	expectSoundCanary(t, c)
}

func TestThreeDifferentHashesCondemnNobodyAndASnapshotCanBeRestored(t *testing.T) {
	t.Parallel()
	c, before := upWithCanary(t, lab.Options{Members: 3, Config: withStore})
	a, b, third := c.Node("a"), c.Node("b"), c.Node("c")
	saved := strings.TrimSpace(a.MustRun("snapshot", "save"))
	third.Stop()
	spoilCanary(t, c, b, 'X')
	spoilCanary(t, c, third, 'Y')
	third.Start()

	waitHashStatus(c, a, 1, "a, b and c do not all hold the same data")
	c.Consistently(quietPeriod, "nobody is condemned", func() error { return errors.Join(idle(a), idle(b), idle(third)) })
	expectHealed(t, c, before)

	a.MustRun("recover", "--snapshot", saved, "--yes")
	c.WaitHealthy()
	expectSoundCanary(t, c)
}

func TestAMemberThatReturnsSettlesADisputeOnlyWithDataOfItsOwn(t *testing.T) {
	t.Parallel()
	// The leader keeps only a few entries, and sends its database to a member that has missed more.
	const forgetful = `clusters: [{name: main, etcd: {flags: {snapshot-count: 10, snapshot-catchup-entries: 5, ` + noChanceElections + `}}}]`
	for name, config := range map[string]string{"from the log": "", "from the damaged leader": forgetful} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, before := upWithCanary(t, lab.Options{Members: 3, Loopback: true, Config: config})
			leader := c.Leader()
			sound, away := c.Others(leader)[0], c.Others(leader)[1]
			away.Stop()
			c.WriteKeys(40, leader)
			spoilCanary(t, c, leader, 'X')
			away.Start()

			if config == "" {
				expectHealed(t, c, before, leader)
				expectSoundCanary(t, c)
				return
			}
			if readCanary(c, away) == canary {
				t.Fatal("the member that returned did not get the leader's database")
			}
			for _, n := range c.Nodes {
				waitWarning(c, n, "a, b and c do not all hold the same data")
			}
			c.Consistently(quietPeriod, "the one sound member is kept", func() error { return idle(sound) })
			expectHealed(t, c, before)
		})
	}
}

func TestNoSnapshotIsSavedUnderACorruptAlarm(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1, Config: withStore})
	a := c.Node("a")
	a.MustRun("snapshot", "save")
	c.Try("etcd takes the alarm", func(ctx context.Context) error {
		_, err := pb.NewMaintenanceClient(c.Client().ActiveConnection()).Alarm(ctx,
			&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_CORRUPT, MemberID: before.IDs["a"]})
		return err
	})
	expectExit(t, a.Run("snapshot", "save"), 1, "CORRUPT")
}

func TestWritesDeletesAndCompactionsMakeNoMemberLookOdd(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: withStore})
	load, client := c.StartLoad(), c.Client()
	for round := range 6 {
		c.Try("a deletion is compacted", func(ctx context.Context) error {
			_, err := client.Put(ctx, "/passing", "")
			if err != nil {
				return err
			}
			deleted, err := client.Delete(ctx, "/passing")
			if err == nil {
				_, err = client.Compact(ctx, deleted.Header.Revision)
			}
			return err
		})
		if result := c.Nodes[round%3].Run("snapshot", "save"); result.Code != 0 || strings.Contains(result.Stderr, "differs") {
			t.Fatal(result)
		}
	}
	load.Stop()
	waitHashStatus(c, c.Node("a"), 0, "a, b, c agreed")
	expectHealed(t, c, before)
}
