package need

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

// alwaysAdmitted is how many tests of one package run their machines however busy the host is.
const alwaysAdmitted = 4

var cpu = gate{spare: cpuIsSpare}

// CPU holds a test back until the host has time for its machines. Some clusters compute and others
// wait for a time-out, so any fixed number of them leaves cores idle at one moment, and starves etcd at the next.
func CPU(t testing.TB) { cpu.admit(t) }

type gate struct {
	// spare watches the host for a while.
	spare func() bool
	// queue is held by the test that is next, so that each look admits only one.
	queue sync.Mutex
	// running has the names of the tests that were admitted, and have not ended.
	running sync.Map
}

func (g *gate) admit(t testing.TB) {
	// A test whose machines already run must not wait for more: its own load could keep it out.
	if _, inside := g.census(t); inside {
		return
	}
	g.queue.Lock()
	defer g.queue.Unlock()
	for {
		if count, _ := g.census(t); count < alwaysAdmitted || g.spare() {
			break
		}
	}
	g.running.Store(t.Name(), true)
	t.Cleanup(func() { g.running.Delete(t.Name()) })
}

// census counts the running tests, and reports whether t or a parent of it is one.
func (g *gate) census(t testing.TB) (count int, inside bool) {
	for name := range g.running.Range {
		count++
		inside = inside || strings.HasPrefix(t.Name()+"/", name.(string)+"/")
	}
	return count, inside
}

// cpuIsSpare reports whether a quarter of a core, which is about what a cluster takes, goes unused for a second.
func cpuIsSpare() bool {
	const ticksPerSecond = 100
	before, err := spareTicks()
	if err != nil {
		// Only -parallel bounds the tests then.
		return true
	}
	time.Sleep(time.Second)
	after, err := spareTicks()
	return err != nil || after-before >= ticksPerSecond/4
}

// spareTicks counts the time in which a core was idle, or ran only what gives way to the tests.
func spareTicks() (int64, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	var user, nice, system, idle int64
	_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d", &user, &nice, &system, &idle)
	return nice + idle, err
}
