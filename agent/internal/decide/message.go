package decide

import (
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Message is all that an agent says about one cluster.
type Message struct {
	Protocol int    `json:"protocol"`
	Cluster  string `json:"cluster"`
	// Report is nil until the agent has a durable record to speak from.
	Report *Report `json:"report,omitempty"`
	// Acknowledged are raft indexes that members' WALs are known to have reached.
	Acknowledged map[record.ID]uint64 `json:"marks,omitempty"`
	Turn         Turn                 `json:"turn,omitzero"`
	Status       Status               `json:"status"`
	// Hashes is this agent's last comparison of the voters' data.
	Hashes Comparison `json:"hashes,omitzero"`
	// Booted is where the WAL ended when etcd was started without a quorum, for as long as it has not served.
	Booted LogEnd `json:"booted,omitzero"`
	// Key is the digest of what etcd is configured to be started with.
	Key string `json:"key,omitempty"`
	// Settings are absent from an agent of release 98545ec.
	Settings Settings `json:"settings,omitempty"`
	// FailedProof lets `plan`, which starts no etcd, know of a new member's trial run that has failed.
	FailedProof FailedProof `json:"failedProof,omitzero"`
}

// Turn is how agents agree on who pauses next.
type Turn struct {
	// Busy is set from just before a pause until the member is back.
	Busy PauseReason `json:"busy,omitempty"`
	// Queued and DefragDue ask the leader to go last.
	Queued    bool `json:"queued,omitempty"`
	DefragDue bool `json:"defragDue,omitempty"`
	// Wants is another minor version of etcd that the member is ready for.
	Wants etcd.Version `json:"wants,omitzero"`
	// Halted says why the member's restart was reverted, which stops the roll.
	Halted string `json:"halted,omitempty"`
}

// Status is an agent's last decision, and what it knows of its member's health. Decisions ask only whether there is one.
type Status struct {
	Member string       `json:"member"`
	Phase  record.Phase `json:"phase"`
	Action Action       `json:"action"`
	Rule   Rule         `json:"rule"`
	Reason string       `json:"reason"`
	Next   string       `json:"next,omitempty"`
	// Observed is when the look began that all this comes from. Stuck is true once the next is overdue.
	Observed time.Time `json:"observed,omitzero"`
	Stuck    bool      `json:"stuck,omitempty"`
	// Since is when the phase began.
	Since time.Time `json:"since"`
	// Failure is the step that last failed, while it keeps failing.
	Failure string `json:"failure,omitempty"`
	// Warnings need an operator, though the member may be healthy.
	Warnings []string `json:"warnings,omitempty"`
	// Fatal says why this machine cannot run what its configuration asks, however long it waits.
	Fatal string `json:"fatal,omitempty"`
	// Change is how the running etcd differs from the configuration.
	Change      Change      `json:"change,omitzero"`
	Maintenance Maintenance `json:"maintenance,omitzero"`
	// Settling is true while the member has yet to check or keep its etcd, or to restart it. Success is not reported before.
	Settling bool `json:"settling,omitempty"`

	Quorum       bool      `json:"quorum"`
	Space        Space     `json:"space,omitzero"`
	CertExpiry   time.Time `json:"certExpiry,omitzero"`
	CAExpiry     time.Time `json:"caExpiry,omitzero"`
	LastSnapshot time.Time `json:"lastSnapshot,omitzero"`
	// Stream is zero on a member that does not ship the changes.
	Stream Stream `json:"stream,omitzero"`
	Drill  Drill  `json:"drill,omitzero"`
	Vitals Vitals `json:"vitals,omitzero"`
}
