// Package headroom keeps the garbage collector out of the program's start, a fifth of which it would take.
// It imports nothing, so that it is initialised before the libraries that allocate.
package headroom

// ballast is never touched, so it takes no memory; but it counts as live, which puts off the next collection.
var ballast []byte //nolint:unused // Only the collector reads it.

func init() { ballast = make([]byte, 16<<20) }

// Release lets the collector return to its usual pace after its next run.
func Release() { ballast = nil }
