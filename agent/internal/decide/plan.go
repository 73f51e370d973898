package decide

import (
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Action is the outcome of a decision.
type Action string

// The actions.
const (
	Found   Action = "found"
	Restart Action = "restart"
	Join    Action = "join"
	Replace Action = "replace"
	Rejoin  Action = "rejoin"
	Recover Action = "recover"
	Wait    Action = "wait"
	Refuse  Action = "refuse"
)

// Rule names the row of the decision table that matched.
type Rule string

// The rules, in the order in which they are tried.
const (
	// RuleIdentity ends a plan before the table, because it is not known whose it is.
	RuleIdentity     Rule = "identity"
	RuleNoDisk       Rule = "no-disk"
	RuleExternal     Rule = "external"
	RuleMaintenance  Rule = "maintenance"
	RuleRequest      Rule = "request"
	RuleForeignState Rule = "foreign-state"
	RuleLeft         Rule = "left"
	RuleObstacle     Rule = "obstacle"
	RuleRecovering   Rule = "recovering"
	RuleSplitBrain   Rule = "split-brain"
	RuleSuperseded   Rule = "superseded"
	RuleRemoved      Rule = "removed"
	RuleRemovedOften Rule = "removed-often"
	RuleOtherCluster Rule = "other-cluster"
	RuleQuorumGone   Rule = "quorum-gone"
	RuleIntact       Rule = "intact"
	RuleDuplicate    Rule = "duplicate-name"
	RuleListed       Rule = "listed"
	RuleNotListed    Rule = "not-listed"
	RuleAllBlank     Rule = "all-blank"
	RuleNoQuorum     Rule = "no-quorum"
)

// Plan is a decision, its explanation, and the effects that bring it about.
type Plan struct {
	Action Action `json:"action"`
	Rule   Rule   `json:"rule"`
	Reason string `json:"reason"`
	// Next is what an operator can do about a wait or a refusal.
	Next string `json:"next,omitempty"`
	// Steps run in order. After the last, or after a failure, the loop looks again.
	Steps []Step `json:"steps,omitempty"`
	// Prepared is true if all that is missing for a founding is other members.
	Prepared bool `json:"-"`
	// Tasks begin before the steps, and run beside the loop.
	Tasks []Task `json:"-"`
}

// Effect is one kind of change that the agent can make.
type Effect string

// The effects.
const (
	// SaveRecord stores Step.Record on the volume, then on the root disk.
	SaveRecord Effect = "save-record"
	// StageFounder, StageLearner and StageSeed write a new member's first WAL aside,
	// then store Step.Record, which names it. A seed's IDs are filled in as it is built.
	StageFounder Effect = "stage-founder"
	StageLearner Effect = "stage-learner"
	StageSeed    Effect = "stage-seed"
	// SetAside renames etcd's files, if there are any, into the quarantine.
	SetAside Effect = "set-aside"
	// Activate renames the staged member into place.
	Activate  Effect = "activate"
	StartEtcd Effect = "start-etcd"
	StopEtcd  Effect = "stop-etcd"

	// The effects below act on Step.Member in the cluster Step.ClusterID.
	AddLearner    Effect = "add-learner"
	Promote       Effect = "promote"
	RemoveMember  Effect = "remove-member"
	UpdatePeerURL Effect = "update-peer-url"
	// HandOver moves leadership away from the member, if it leads.
	HandOver       Effect = "hand-over"
	PutTombstone   Effect = "put-tombstone"
	ClearTombstone Effect = "clear-tombstone"

	// CloseRequest ends the operator's request, as turned down if Step.Refusal is set.
	CloseRequest Effect = "close-request"

	// The effects below prepare a look. Only FormatVolume ever formats, and it then mounts too.
	FormatVolume Effect = "format-volume"
	MountVolume  Effect = "mount-volume"
	// LinkData has a kops volume's data directory lead to that of Step.Token.
	LinkData          Effect = "link-data"
	NoteFirstBoot     Effect = "note-first-boot"
	IssueCertificates Effect = "issue-certificates"
	// OpenPort has the agent listen at View.Listen.
	OpenPort Effect = "open-port"
	// HearPeers stands in for etcd on the peer port for a moment.
	HearPeers Effect = "hear-peers"
	// ProveEtcd gives Step.Proof a trial run on scratch data.
	ProveEtcd   Effect = "prove-etcd"
	DropScratch Effect = "drop-scratch"

	// TakeLock takes Step.Lock, and has the voters answer once more.
	TakeLock      Effect = "take-lock"
	ReleaseLock   Effect = "release-lock"
	SaveEtcdState Effect = "save-etcd-state"
	// PruneBinaries deletes the cached binaries but for Step.Keep.
	PruneBinaries   Effect = "prune-binaries"
	EnableDowngrade Effect = "enable-downgrade"
	CancelDowngrade Effect = "cancel-downgrade"
)

// Step is one effect with its arguments.
type Step struct {
	Effect Effect `json:"effect"`
	// Text says what the step does, in words.
	Text      string        `json:"text"`
	Record    record.Volume `json:"-"`
	ClusterID record.ID     `json:"-"`
	Member    record.Member `json:"-"`
	Seed      Seed          `json:"-"`
	Refusal   string        `json:"-"`
	Token     string        `json:"-"`
	// Confirm has the voters answer once more first, because their answers have aged.
	Confirm bool `json:"-"`
	// Lock names the pause that the step needs, if any. The gate fills in the rest.
	Lock      Lock `json:"-"`
	*EtcdStep `json:"-"`
	// Routine steps are not logged.
	Routine bool `json:"-"`
}

// EtcdStep holds the arguments of the steps that concern which etcd runs.
type EtcdStep struct {
	State record.EtcdState
	Keep  []record.Etcd
	Proof Proof
	// Note is logged before the step, with the versions From and To and the reason Because.
	Note, Because string
	From, To      etcd.Version
}

var (
	startEtcd = Step{Effect: StartEtcd, Text: "start etcd"}
	stopEtcd  = Step{Effect: StopEtcd, Text: "stop etcd"}
	setAside  = Step{Effect: SetAside, Text: "move any old data to the quarantine"}
	activate  = Step{Effect: Activate, Text: "put the new member's files in place"}
	granted   = Step{Effect: CloseRequest, Text: "tell the waiting command"}
)

func save(r record.Volume, text string) Step { return Step{Effect: SaveRecord, Record: r, Text: text} }

func change(effect Effect, q Quorum, m record.Member, verb string) Step {
	text := fmt.Sprintf("%s %s", verb, m.Label())
	if m.ID != 0 {
		text += fmt.Sprintf(" (%s)", m.ID)
	}
	return Step{Effect: effect, ClusterID: q.ClusterID, Member: m, Text: text}
}

// launch is the steps from a staged member to a running one. Old data is set aside only
// here, when its replacement is on disk.
func launch(f Facts, stage ...Step) []Step {
	steps := stage
	if f.Self.Running {
		steps = append(steps, stopEtcd)
	}
	return append(steps, setAside, activate, startEtcd)
}

func act(action Action, rule Rule, reason string, steps ...Step) Plan {
	return Plan{Action: action, Rule: rule, Reason: reason, Steps: steps}
}

func wait(rule Rule, reason, next string, steps ...Step) Plan {
	return Plan{Action: Wait, Rule: rule, Reason: reason, Next: next, Steps: steps}
}

func refuse(rule Rule, reason, next string, steps ...Step) Plan {
	return Plan{Action: Refuse, Rule: rule, Reason: reason, Next: next, Steps: steps}
}

func blocked(o Obstacle) Plan {
	if o.Permanent {
		return refuse(RuleObstacle, o.Reason, o.Next)
	}
	return wait(RuleObstacle, o.Reason, o.Next)
}

// after puts steps before the plan's own.
func (p Plan) after(steps ...Step) Plan {
	if len(steps) > 0 {
		p.Steps = append(steps[:len(steps):len(steps)], p.Steps...)
	}
	return p
}
