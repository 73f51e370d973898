package record

import "time"

// DrillOutcome is what a try at a restore came to.
type DrillOutcome string

// The outcomes. DrillNotTried says nothing for or against the backups.
const (
	DrillPassed   DrillOutcome = "passed"
	DrillFailed   DrillOutcome = "failed"
	DrillNotTried DrillOutcome = "not-tried"
)

// Drill is DATADIR/etcdboot/drill.json: the last drill that this member's agent ran.
type Drill struct {
	Format    int `json:"format"`
	ClusterID ID  `json:"clusterID"`
	// Number orders a cluster's drills, whatever the members' clocks say.
	Number  int          `json:"number"`
	Member  string       `json:"member"`
	At      time.Time    `json:"at"`
	Outcome DrillOutcome `json:"outcome"`
	// Summary is what was restored, or else why not, and what to do.
	Summary string `json:"summary"`
	// Passed is when this drill or an earlier one last did, and RestoreMillis how long that one's restore took.
	Passed        time.Time `json:"passed,omitzero"`
	RestoreMillis int64     `json:"restoreMillis,omitempty"`
}
