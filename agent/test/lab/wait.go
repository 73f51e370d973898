package lab

import (
	"math/rand/v2"
	"os"
	"time"
)

// Patience bounds every wait. It is far above what an idle machine needs, so that a loaded one passes too.
// LAB_PATIENCE=30s makes a failing test fail sooner.
var Patience = func() time.Duration {
	if patience, err := time.ParseDuration(os.Getenv("LAB_PATIENCE")); err == nil {
		return patience
	}
	return 2 * time.Minute
}()

// pace says when a test goes on after a wait. A test that passes only at the usual pace races the agent.
type pace string

const (
	// eager goes on the moment that the check passes.
	eager pace = "eager"
	// late sometimes lets the agents run on for up to longestLag, as a busy host does.
	late pace = "late"

	longestLag = 3 * time.Second
)

var chosenPace = pace(os.Getenv("LAB_PACE"))

// poll retries a check until it passes, and returns its last error once Patience is spent.
func poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 400*time.Millisecond) {
		began := time.Now()
		err := check()
		if err == nil && chosenPace == late && rand.N(8) == 0 {
			time.Sleep(rand.N(longestLag))
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if chosenPace == eager {
			// A costly check still leaves the cores to the cluster.
			pause = min(pause, time.Millisecond+10*time.Since(began))
		}
		time.Sleep(pause)
	}
}

// Eventually waits until the check passes.
func (c *Cluster) Eventually(what string, check func() error) {
	c.t.Helper()
	if err := poll(func() error {
		if c.Meanwhile != nil {
			c.Meanwhile()
		}
		return check()
	}); err != nil {
		c.t.Fatalf("waited %s until %s: %v", Patience, what, err)
	}
}

// Consistently fails the test if the check fails at any time during the period.
func (c *Cluster) Consistently(period time.Duration, what string, check func() error) {
	c.t.Helper()
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if err := check(); err != nil {
			c.t.Fatalf("expected that %s: %v", what, err)
		}
	}
}
