package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/test/lab"
)

// rebootAsAllowed reboots each node when its process exits 0, and fails if two are let go at once. It returns when each was down.
func rebootAsAllowed(t *testing.T, c *lab.Cluster, asking map[*lab.Node]*lab.Process) (reboots []span) {
	t.Helper()
	allowed := func() (nodes []*lab.Node) {
		for n, p := range asking {
			if p.Exited() {
				nodes = append(nodes, n)
			}
		}
		return nodes
	}
	for len(asking) > 0 {
		c.Eventually("a node may go down", func() error {
			if len(allowed()) == 0 {
				return errors.New("all still wait")
			}
			return nil
		})
		n, from := allowed()[0], time.Now()
		if code := asking[n].Wait(); code != 0 {
			t.Fatalf("%s was refused, with exit %d", n.Name, code)
		}
		delete(asking, n)
		if n == c.Leader() {
			t.Errorf("%s may go down, and still leads", n.Name)
		}
		n.ShutDown()
		if others := allowed(); len(others) > 0 {
			t.Fatalf("%s may go down while %s is", others[0].Name, n.Name)
		}
		reboots = append(reboots, span{n, from, time.Now()})
		n.Start()
	}
	return reboots
}

// expectNoFailedWrite allows only what etcd itself does: raft drops the proposals that reach a leader while it hands over.
func expectNoFailedWrite(t *testing.T, writes []lab.Write, handOvers int) {
	t.Helper()
	acknowledged := slices.DeleteFunc(slices.Clone(writes), func(w lab.Write) bool { return w.Err != nil })
	if len(acknowledged) == 0 {
		t.Fatal("no write was acknowledged")
	}
	first, last := acknowledged[0].Term, acknowledged[len(acknowledged)-1].Term
	if int(last-first) > handOvers {
		t.Errorf("the term went from %d to %d, with only %d hand-overs", first, last, handOvers)
	}
	for _, w := range writes {
		if w.Err == nil {
			continue
		}
		before, after := first, last
		for _, other := range acknowledged {
			if other.Ended.Before(w.Sent) {
				before = max(before, other.Term)
			} else if other.Sent.After(w.Sent.Add(time.Second)) {
				after = min(after, other.Term)
			}
		}
		if before == after {
			t.Errorf("a write failed at %s, with no change of leader: %v", w.Sent.Format(time.StampMilli), w.Err)
		}
	}
	t.Logf("%d writes were each sent once, and etcd dropped %d in %d changes of leader", len(writes), len(writes)-len(acknowledged), last-first)
}

func countInLogs(c *lab.Cluster, text string) (count int) {
	for _, n := range c.Nodes {
		count += strings.Count(n.Log(), text)
	}
	return count
}

func waitUnlocked(c *lab.Cluster) {
	c.Eventually("the lock is free", func() error {
		if count, _ := readKeys(c, client.KeyPrefix); count != 0 {
			return fmt.Errorf("%d keys are left under %s", count, client.KeyPrefix)
		}
		return nil
	})
}

// expectTurnsDuringAnUpgrade has three systemd machines ask at once, when the first has begun to upgrade.
func expectTurnsDuringAnUpgrade(t *testing.T, config string, ask func(*lab.Node) *lab.Process) *lab.Cluster {
	c, before := upWithKeys(t, lab.Options{Members: 3, Systemd: true, Etcd: "3.6.17", Config: config + "\nclusters: [{name: main, etcd: {flags: {" + noChanceElections + "}}}]"})
	writer := c.StartWriter(50 * time.Millisecond)
	setEtcd(installEtcd(t, "3.7.4", c.Nodes...), c.Nodes...)
	c.Eventually("the upgrade has begun", func() error {
		if countInLogs(c, `msg="restarting etcd"`) == 0 {
			return errors.New("no etcd has been restarted")
		}
		return nil
	})
	asking := map[*lab.Node]*lab.Process{}
	for _, n := range c.Nodes {
		asking[n] = ask(n)
	}
	reboots := rebootAsAllowed(t, c, asking)
	waitKept(c)
	waitUnlocked(c)
	waitRolled(t, c, "3.7.4")
	expectNoFailedWrite(t, writer.Stop(), countInLogs(c, `msg="move leadership away`))
	for _, restart := range restartsInTurn(t, c) {
		for _, reboot := range reboots {
			if restart.from.Before(reboot.to) && reboot.from.Before(restart.to) {
				t.Errorf("%s was upgraded while %s rebooted", restart.node.Name, reboot.node.Name)
			}
		}
	}
	expectHealed(t, c, before)
	return c
}

func TestThreeMachinesThatAskToRebootDuringAnUpgradeGoOneAtATime(t *testing.T) {
	t.Parallel()
	expectTurnsDuringAnUpgrade(t, "", func(n *lab.Node) *lab.Process { return n.Begin("maintenance", "begin") })
}

func TestMaintenanceOutlastsWhatItShouldAndNothingElse(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 3, Config: "clusters: [{name: main, replaceAfter: 1s}]"})
	a, b, third := c.Node("a"), c.Node("b"), c.Node("c")
	waits := func(n *lab.Node, text string) *lab.Process {
		p := n.Begin("maintenance", "begin")
		waitAgent(c, n, "its maintenance waits", func(s decide.Status) bool { return strings.Contains(s.Maintenance.Reason, text) })
		return p
	}

	// A command that is killed or gives up holds nothing.
	expectExit(t, a.Run("maintenance", "begin"), 0, "may go down")
	expectExit(t, a.Run("maintenance", "begin"), 0, "may go down")
	killed := waits(b, "a is in maintenance")
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	expectExit(t, third.Run("maintenance", "begin", "--timeout", "1s"), 1, "gave up waiting")
	expectExit(t, b.Run("maintenance", "end", "a"), 1, "on that machine")
	expectExit(t, a.Run("maintenance", "end"), 0)
	waitUnlocked(c)

	// A stop outlasts a reboot, and the loss of the disk.
	expectExit(t, a.Run("maintenance", "begin", "--stop"), 0, "etcd is stopped")
	a.Reboot()
	a.WaitPlan("wait", "stopped for maintenance")
	if pids := a.EtcdPIDs(); len(pids) > 0 {
		t.Fatalf("etcd runs as %v", pids)
	}
	expectExit(t, a.Run("reclone", "--yes"), 1, "maintenance end")
	queued := waits(b, "a is stopped for maintenance")
	expectExit(t, a.Run("maintenance", "end"), 0)
	if code := queued.Wait(); code != 0 {
		t.Fatalf("b's turn ends with exit %d", code)
	}
	expectHealed(t, c, before)

	expectExit(t, b.Run("maintenance", "begin", "--stop"), 0, "etcd is stopped")
	b.PowerCut()
	b.Reimage()
	b.Wipe()
	b.Start()
	b.WaitPlan("wait", "stopped for maintenance", "maintenance end b")
	expectExit(t, a.Run("maintenance", "end", "b"), 0, "Deleted the lock")
	expectHealed(t, c, before, b)
	waitUnlocked(c)
}

func TestALoneVoterIsToldOfTheOutage(t *testing.T) {
	t.Parallel()
	c, before := upWithKeys(t, lab.Options{Members: 1})
	a := c.Node("a")
	expectExit(t, a.Run("maintenance", "begin", "--stop"), 0, "there will be an outage", "etcd is stopped")
	expectExit(t, a.Run("maintenance", "end"), 0)
	expectExit(t, a.Run("maintenance", "begin"), 0, "there will be an outage")
	a.Reboot()
	waitUnlocked(c)
	expectHealed(t, c, before)
}

func TestNodesOfTwoClustersDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	c := lab.New(t, lab.Options{Members: 3, Config: "clusters: [{name: main, etcd: {flags: {" + noChanceElections + "}}}]"})
	c.Layer("60-events", eventsCluster(c, ""))
	c.Start()
	c.WriteKeys(5)
	events := c.Beside(eventsPort, 2382)
	events.Expect(c.Nodes...)
	before, eventsBefore := c.WaitHealthy(), events.WaitHealthy()
	asking := map[*lab.Node]*lab.Process{}
	for _, n := range c.Nodes {
		asking[n] = n.Begin("maintenance", "begin")
	}
	rebootAsAllowed(t, c, asking)
	waitUnlocked(c)
	waitUnlocked(events)
	expectHealed(t, c, before)
	if now := events.WaitHealthy(); !maps.Equal(now.IDs, eventsBefore.IDs) {
		t.Errorf("the members of events are %v, and were %v", now.IDs, eventsBefore.IDs)
	}
}
