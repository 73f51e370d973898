// Package peers is how agents see each other: one JSON document per cluster, over mutual TLS.
//
//	GET  /v1/facts   the Message
//	POST /v1/wake    look again now
//
// The TLS server name CLUSTER.etcdboot picks the cluster, since each may have its own CA.
package peers

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/upgrade"
)

// Protocol is the version of Message. Fields may be added within one version.
const Protocol = 1

// maxMessage bounds the memory that a peer can cost.
const maxMessage = 256 << 10

// Message is all that an agent says about one cluster.
type Message struct {
	Protocol int    `json:"protocol"`
	Cluster  string `json:"cluster"`
	// Report is nil until the agent has a durable record to speak from.
	Report *decide.Report `json:"report,omitempty"`
	// Marks are raft indexes that members' WALs are known to have reached.
	Marks  map[record.ID]uint64 `json:"marks,omitempty"`
	Turn   Turn                 `json:"turn,omitzero"`
	Status Status               `json:"status"`
	// Hashes is this agent's last comparison of the voters' data.
	Hashes decide.Comparison `json:"hashes,omitzero"`
}

// Turn is how agents agree on who pauses next.
type Turn struct {
	// Busy is set from just before a pause until the member is back.
	Busy Pause `json:"busy,omitempty"`
	// Queued and DefragDue ask the leader to go last.
	Queued    bool `json:"queued,omitempty"`
	DefragDue bool `json:"defragDue,omitempty"`
	// Wants is another minor version of etcd that the member is ready for.
	Wants etcd.Version `json:"wants,omitzero"`
	// Halted says why the member's restart was reverted, which stops the roll.
	Halted string `json:"halted,omitempty"`
}

// Pause is why a voter is out of service on purpose.
type Pause string

// The pauses.
const (
	Restarting    Pause = "restarting"
	Defragmenting Pause = "defragmenting"
)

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

// Status is an agent's last decision, and what it knows of its member's health. No decision depends on it.
type Status struct {
	Member string        `json:"member"`
	Phase  Phase         `json:"phase"`
	Action decide.Action `json:"action"`
	Rule   decide.Rule   `json:"rule"`
	Reason string        `json:"reason"`
	Next   string        `json:"next,omitempty"`
	// Since is when the phase began.
	Since time.Time `json:"since"`
	// Failure is the step that last failed, while it keeps failing.
	Failure string `json:"failure,omitempty"`
	// Warnings need an operator, though the member may be healthy.
	Warnings []string `json:"warnings,omitempty"`
	// Fatal says why this machine cannot run what its configuration asks, however long it waits.
	Fatal string `json:"fatal,omitempty"`
	// Change is how the running etcd differs from the configuration.
	Change upgrade.Change `json:"change,omitzero"`
	// Settling is true while the member has yet to check or keep its etcd, or to restart it. Success is not reported before.
	Settling bool `json:"settling,omitempty"`

	Quorum       bool          `json:"quorum"`
	Space        datadir.Space `json:"space,omitzero"`
	CertExpiry   time.Time     `json:"certExpiry,omitzero"`
	CAExpiry     time.Time     `json:"caExpiry,omitzero"`
	LastSnapshot time.Time     `json:"lastSnapshot,omitzero"`
}

// Decode reads a peer's message, and refuses any that a decision could not rest on.
func Decode(r io.Reader, cluster string) (Message, error) {
	var m Message
	if err := json.NewDecoder(io.LimitReader(r, maxMessage)).Decode(&m); err != nil {
		return Message{}, fmt.Errorf("its answer is not valid: %w", err)
	}
	if m.Protocol != Protocol || m.Cluster != cluster {
		return Message{}, fmt.Errorf("it speaks protocol %d for cluster %.64q, not %d for %q", m.Protocol, m.Cluster, Protocol, cluster)
	}
	if m.Report == nil {
		return m, nil
	}
	switch report := m.Report; {
	case !config.ValidMemberName(report.Name):
		return Message{}, fmt.Errorf("it calls itself %.64q", report.Name)
	case report.Disk == decide.Unavailable || report.Disk == decide.Foreign:
	case report.Disk != decide.Blank && report.Disk != decide.Intact && report.Disk != decide.Lost:
		return Message{}, fmt.Errorf("it calls its disk %.64q", report.Disk)
	case report.Record.Disk == "" || report.Record.Format < 1 || report.Record.Format > record.Format:
		return Message{}, fmt.Errorf("its record has no disk ID, or the unknown format %d", report.Record.Format)
	}
	return m, nil
}

func serverName(cluster string) string { return cluster + ".etcdboot" }
