package lab

import (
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

// poll retries a check until it passes, and returns its last error once Patience is spent.
func poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 400*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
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
