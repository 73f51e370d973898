package node

import (
	"math"
	"os"
	"runtime/debug"
	"time"
)

const (
	// Most of an idle agent's heap is its libraries' tables, and Go's default would hold as much again for garbage.
	idleGCPercent = 50
	// Each collection walks those tables, and would hold up etcd's start. So for startTime there is none below startLimit.
	startTime  = 3 * time.Second
	startLimit = 64 << 20
)

// paceCollector sets Go's garbage collector for a quick start and a small heap afterwards, unless the user has set it.
func paceCollector() {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	debug.SetMemoryLimit(startLimit)
	debug.SetGCPercent(-1)
	time.AfterFunc(startTime, func() {
		debug.SetGCPercent(idleGCPercent)
		debug.SetMemoryLimit(math.MaxInt64)
		debug.FreeOSMemory()
	})
}
