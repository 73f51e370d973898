// Package crashpoint lets tests kill the real binary right after a durable effect.
package crashpoint

import (
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
)

// Variable holds N: the process kills itself after its Nth durable effect.
const Variable = "ETCDBOOT_TEST_CRASH_AFTER"

var passed atomic.Int64

// Pass marks that the named effect has just become durable.
func Pass(effect string) {
	limit, err := strconv.ParseInt(os.Getenv(Variable), 10, 64)
	if err != nil || passed.Add(1) != limit {
		return
	}
	fmt.Fprintf(os.Stderr, "crash point %d: killed after %s\n", limit, effect)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}
