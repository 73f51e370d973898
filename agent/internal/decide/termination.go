package decide

// Termination is what is known of a machine that its Auto Scaling group may end. What could not be read is empty.
type Termination struct {
	// Target is the lifecycle state that the group is taking the machine to.
	Target string
	// Stack is the status of the CloudFormation stack that the machine belongs to.
	Stack string
	// Spared means that the node holds the maintenance lock, or has no member.
	Spared bool
}

// Asked reports whether the machine is to end. A group never takes that back.
func (t Termination) Asked() bool { return t.Target == "Terminated" || t.Target == "Warmed:Terminated" }

// MayProceed reports whether to let the machine end now.
func (t Termination) MayProceed() bool {
	// A stack that is deleted, or whose creation is rolled back, takes every member with it. The second would wait for the first in vain.
	return t.Asked() && (t.Spared || t.Stack == "DELETE_IN_PROGRESS" || t.Stack == "ROLLBACK_IN_PROGRESS")
}

// NobodyCountsOn reports whether a machine may end without the gate, which it cannot ask before it has a volume.
// Such is the successor that a rollback terminates, and whose claim on the volume the next one may be waiting out.
func NobodyCountsOn(mayHaveRun, hasVolume bool) bool { return !mayHaveRun && !hasVolume }
