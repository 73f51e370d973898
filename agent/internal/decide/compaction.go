package decide

import "time"

// compactionQuiet is how long a database must have stopped shrinking for its compaction to count as over.
const compactionQuiet = 2 * time.Second

// Compaction watches a database for the end of a compaction, which etcd runs in the background and does not report.
// A defragmentation before then would copy what is about to go.
type Compaction struct {
	inUse  int64
	shrank time.Time
}

// UnderWay takes another look at the database.
func (c *Compaction) UnderWay(d Database, now time.Time) bool {
	// Ordinary writes free a few pages too.
	if d.InUse < c.inUse-d.Size/100 {
		c.inUse, c.shrank = d.InUse, now
	}
	c.inUse = max(c.inUse, d.InUse)
	return now.Sub(c.shrank) < compactionQuiet
}
