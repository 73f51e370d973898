package record

import "time"

// Command is what an operator can ask of the agent.
type Command string

// The commands.
const (
	Leave   Command = "leave"
	Reclone Command = "reclone"
	Recover Command = "recover"
)

// Request is an operator's command. It lies on the volume until it is carried out or
// turned down, so that a kill half way does not forget it.
type Request struct {
	Format  int       `json:"format"`
	Token   Token     `json:"token"`
	Command Command   `json:"command"`
	Made    time.Time `json:"made"`
	// Target is the member that should leave, if not this one.
	Target string `json:"target,omitempty"`
	Source Source `json:"source,omitzero"`
	// Lost are members that the operator declares gone for good.
	Lost []string `json:"lost,omitempty"`
	// Shown is the recovery that the operator agreed to.
	Shown *Shown `json:"shown,omitempty"`

	// Closed is set by the agent, with Refusal if it turned the request down.
	Closed  bool   `json:"closed,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

// Shown is what the prompt of a recovery said. The agent carries out that, or nothing.
type Shown struct {
	// ClusterID is the cluster to be replaced, and Quorum whether it was serving.
	ClusterID ID   `json:"clusterID,omitempty"`
	Quorum    bool `json:"quorum,omitempty"`
	// Pending is the unfinished recovery that this one overrides.
	Pending Token `json:"pending,omitempty"`
	// Holders are the members whose data may be used.
	Holders []string `json:"holders,omitempty"`
	// Disputed are those of them whose data may be damaged.
	Disputed []string `json:"disputed,omitempty"`
	Fallback Fallback `json:"fallback,omitzero"`
	Lossless bool     `json:"lossless,omitempty"`
}
