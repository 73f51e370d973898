package record

// Phase is how far a member has come.
type Phase string

// The phases.
const (
	// Idle is a machine that is not a member.
	Idle Phase = "idle"
	// Waiting lacks something other than peers; Prepared lacks only them.
	Waiting  Phase = "waiting"
	Prepared Phase = "prepared"
	Learning Phase = "learning"
	// Voting has just answered a linearizable read as a voter.
	Voting  Phase = "voting"
	Refused Phase = "refused"
)
