package decide

import (
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// ChangeState is how far a change has come.
type ChangeState string

// The states of a change.
const (
	// Checking, Queued and Rolling pass by themselves, and soon.
	Checking ChangeState = "checking"
	Queued   ChangeState = "queued"
	Rolling  ChangeState = "rolling"
	// Waiting needs something of other members.
	Waiting ChangeState = "waiting"
	// Held is a configured etcd that is passed over for the kept one, as after a rollback.
	Held ChangeState = "held"
	// Refused cannot work; Failed was tried, and reverted.
	Refused ChangeState = "refused"
	Failed  ChangeState = "failed"
)

// Verdict says why a change does not happen now. The zero value lets it go ahead.
type Verdict struct {
	State  ChangeState `json:"state"`
	Reason string      `json:"reason"`
	Next   string      `json:"next,omitempty"`
}

// Stops reports whether the verdict stands in the way.
func (v Verdict) Stops() bool { return v.State != "" }

// Change is the difference between the etcd that a member runs and its configuration. It is zero if there is none.
type Change struct {
	// From and To are equal if only settings change. To is zero if the configured etcd is unknown.
	From etcd.Version `json:"from,omitzero"`
	To   etcd.Version `json:"to,omitzero"`
	Verdict
}

// Exists reports whether anything differs.
func (c Change) Exists() bool { return c.State != "" }

// UnderWay reports whether the member is about to restart, or may be.
func (c Change) UnderWay() bool {
	return c.State == Checking || c.State == Queued || c.State == Rolling
}

// Fatal reports whether the configuration cannot work. Going back to an older etcd
// never counts, so that a rollback always succeeds.
func (c Change) Fatal() bool {
	rollback := !c.To.IsZero() && c.To.Compare(c.From) < 0
	return (c.State == Refused || c.State == Failed) && !rollback
}

// String is one clause for people, without the next step.
func (c Change) String() string {
	what := fmt.Sprintf("the change from etcd %s to %s", c.From, c.To)
	switch {
	case !c.Exists():
		return ""
	case c.To.IsZero():
		what = "the change of etcd " + c.From.String()
	case c.To == c.From:
		what = "the restart of etcd " + c.From.String()
	}
	verb := "is " + string(c.State)
	switch c.State {
	case Checking:
		verb = "is being prepared"
	case Held:
		verb = "is held back"
	case Failed:
		verb = "has failed"
	}
	return what + " " + verb + ": " + c.Reason
}
