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

	// Closed is set by the agent, with Refusal if it turned the request down.
	Closed  bool   `json:"closed,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}
