package record

import (
	"strconv"
	"strings"
)

// Point is a state that a store can restore: a snapshot, with the changes up to a revision.
//
// Requests and proposals hold it where they hold a snapshot's name, as NAME@REVISION.
// An agent that knows no changes finds no such snapshot, and so cannot restore less than was shown.
type Point struct {
	Snapshot string
	// Until is 0 for the snapshot alone.
	Until int64
}

// ParsePoint takes any text that is not NAME@REVISION for a snapshot's name.
func ParsePoint(name string) Point {
	snapshot, revision, _ := strings.Cut(name, "@")
	if until, err := strconv.ParseInt(revision, 10, 64); err == nil && until > 0 {
		return Point{snapshot, until}
	}
	return Point{Snapshot: name}
}

// Name is the form that ParsePoint reads.
func (p Point) Name() string {
	if p.Until == 0 {
		return p.Snapshot
	}
	return p.Snapshot + "@" + strconv.FormatInt(p.Until, 10)
}

// String describes the point to a person.
func (p Point) String() string {
	if p.Until == 0 {
		return "snapshot " + p.Snapshot
	}
	return "snapshot " + p.Snapshot + " with its changes up to revision " + strconv.FormatInt(p.Until, 10)
}
