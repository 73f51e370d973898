package decide

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Readiness is how far a node has come, taken over all its clusters.
type Readiness struct {
	// Prepared means that only peers are missing: the volume, certificates and etcd all work.
	Prepared bool
	// Serving means that the node is a member somewhere, and votes wherever it is one.
	Serving bool
	// Voting means that it votes in every cluster, and has caught up.
	Voting bool
	// Idle means that it is a member nowhere.
	Idle bool
	// Final means that each member has caught up, is idle, or is among the Refusals.
	Final    bool
	Refusals []error
	// Stuck means that some member's loop has stopped turning.
	Stuck bool
	// Fatal, if set, says why waiting cannot help. Reason says what the node is waiting for.
	Fatal, Reason string
}

// ReadinessOf sums up what a node's members say of themselves.
func ReadinessOf(messages []Message) (r Readiness) {
	settled := true
	for _, m := range messages {
		s := m.Status
		r.Stuck = r.Stuck || s.Stuck
		if s.Fatal != "" {
			r.Fatal = m.Cluster + ": " + s.Fatal
		} else if s.Phase != record.Voting || s.Settling {
			r.Reason = m.Cluster + ": " + cmp.Or(s.Failure, s.Reason)
		}
		switch {
		// A member that has only turned down an old request goes on.
		case s.Phase == record.Voting && s.Settling, s.Phase == record.Refused && s.Rule == RuleRequest:
			settled = false
		case s.Phase == record.Voting && s.Fatal != "":
			r.Refusals = append(r.Refusals, fmt.Errorf("cluster %s: %s; %s", m.Cluster, s.Fatal, s.Next))
		case s.Phase == record.Refused:
			r.Refusals = append(r.Refusals, fmt.Errorf("cluster %s: refuse: %s; %s", m.Cluster, s.Reason, s.Next))
		}
	}
	all := func(phases ...record.Phase) bool {
		return len(messages) > 0 && !slices.ContainsFunc(messages, func(m Message) bool { return !slices.Contains(phases, m.Status.Phase) })
	}
	r.Prepared = all(record.Voting, record.Prepared)
	r.Idle = all(record.Idle)
	r.Serving = all(record.Voting, record.Idle) && !r.Idle
	r.Voting = all(record.Voting) && settled
	r.Final = all(record.Voting, record.Idle, record.Refused) && settled
	return r
}
