package bench

import (
	"flag"
	"fmt"
	"testing"
	"time"
)

var lifecycleRounds = flag.Int("rounds", rounds, "how often Lifecycle times each task")

const (
	// slowFounding is how long a new plain etcd waits for a peer that listens, and does not serve yet.
	slowFounding = time.Second
	// foundingTries is how often in one round the floor may try for a fast founding.
	foundingTries = 8

	replaceGoal = 1.5
)

func BenchmarkLifecycle(b *testing.B) {
	for _, cluster := range []struct {
		size    int
		sumGoal float64
	}{{3, 1.15}, {5, 1.5}} {
		b.Run(fmt.Sprint(cluster.size, "members"), func(b *testing.B) {
			var r results
			slow := 0
			for round := range *lifecycleRounds {
				pair := [2]contender{newAgent(b, cluster.size, nil), newFloor(b, cluster.size, nil)}
				for _, who := range turns(round) {
					slow += r.found(who, pair[who])
				}
				time.Sleep(settle)
				r.race("Replace one", round, pair, replaceOne)
				r.race("Restart one", round, pair, restartOne)
				r.race("Restart all", round, pair, bootAll)
				pair[0].machines().close()
				pair[1].machines().close()
			}
			if len(r.row("Found").done[1]) == 0 {
				b.Fatalf("plain etcd took over %s in all %d foundings; run more rounds, on an idle machine", slowFounding, slow)
			}
			sum, replace := r.print(b), &r.row("Replace one").done
			r.printProfile()
			fmt.Printf("Slow foundings of the floor, not counted: %d\n", slow)
			printGoal("Sum", sum, cluster.sumGoal)
			printGoal("Replace one", replace.median(0)/replace.median(1), replaceGoal)
			b.ReportMetric(replace.median(0)/replace.median(1), "replace/floor")
		})
	}
}

// found counts the agent's founding however long it takes, and the floor's only if it is fast. It leaves the cluster running.
func (r *results) found(who int, c contender) (slow int) {
	for {
		if began, took := stopwatch(bootAll(c)); who == 0 || took < slowFounding {
			r.add("Found", who, c, began, took)
			return slow
		}
		if slow++; slow == foundingTries {
			return slow
		}
		c.machines().erase()
	}
}

func printGoal(what string, ratio, goal float64) {
	verdict := "met"
	if ratio > goal {
		verdict = "missed"
	}
	fmt.Printf("%s: %.2f times the floor; the goal of %.2f is %s\n", what, ratio, goal, verdict)
}

func bootAll(c contender) func() {
	s := c.machines()
	s.kill(s.all()...)
	return func() { c.start(s.all()...); s.awaitReady(s.all()...) }
}

func restartOne(c contender) func() {
	s := c.machines()
	member, _, _ := s.follower()
	s.kill(member)
	return func() { c.start(member); s.awaitReady(member) }
}

// replaceOne ends when the new member votes: /readyz fails on a learner.
func replaceOne(c contender) func() {
	s := c.machines()
	member, id, leader := s.follower()
	s.kill(member)
	s.wipe(member)
	return func() {
		// In a cluster that nobody uses, plain etcd may never finish starting.
		defer s.trickle(leader)()
		c.replace(member, id, leader)
		s.awaitReady(member)
	}
}
