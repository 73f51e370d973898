package decide

import "github.com/etcdboot/etcdboot/agent/internal/record"

// Depth is how much of a WAL is read.
type Depth int

// The depths.
const (
	// Head reads only whose WAL it is, which is safe while etcd writes.
	Head Depth = iota
	// Tail reads the last file, which shows how far the log goes.
	Tail
	// Whole checks every file.
	Whole
)

// WAL is what etcd's log shows.
type WAL struct {
	// Identity is zero if there is no WAL, or it is too damaged to tell.
	Identity record.Launch
	// Damage is empty if the part that was read is sound.
	Damage string
	// Term and Index are those of the last entry. They need Whole and Tail, in that order.
	Term, Index uint64
	// Voters are those after the last committed change. They need Whole, and are empty if the WAL does not show them.
	Voters []record.ID
	// Reconfiguring is true if an uncommitted entry could let others commit without this member.
	Reconfiguring bool
}

// Space is the room on the data directory's filesystem, in bytes.
type Space struct {
	Free  int64 `json:"free"`
	Total int64 `json:"total"`
}
