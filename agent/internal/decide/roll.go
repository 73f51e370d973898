package decide

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// HasMoved reports whether an intact member gives up the settings that it last ran on, without a roll.
// That takes proof that its address has left the machine, and that the configured one has come.
func HasMoved(lastIsLocal, configuredIsLocal Answer) bool {
	return lastIsLocal == No && configuredIsLocal == Yes
}

const (
	// OutOfService is how long etcd may be silent and still count as serving, so that an election restarts nobody.
	OutOfService = 10 * time.Second
	// FailingExits is how many exits in a row show that etcd does not work. One may be chance.
	FailingExits = 2
)

// Outage is what is known of an intact member that does not vote, and so cannot take part in a roll.
type Outage struct {
	// Silent is for how long, and Timeout how long a healthy start may take.
	Silent, Timeout time.Duration
	// Exits are those since etcd last answered. Unstartable is true if its last start failed outright.
	Exits       int
	Unstartable bool
	// Serving is true if its client port answers, and Listening if its peer port does.
	Serving, Listening bool
	// Voted is true if it ever has, and Quorum if the others have one now.
	Voted, Quorum bool
	// Stale is true if the same settings would start it otherwise now, as with other CAs. Moved is true if its address has left.
	Stale, Moved bool
	// Differs is true if the configuration asks for other settings, and MovesPeer if they have another peer URL.
	Differs, MovesPeer bool
}

// Remedy is what becomes of an etcd that serves nobody.
type Remedy string

// The remedies.
const (
	LeaveAlone Remedy = ""
	// StartAgain restarts it on the settings that it has.
	StartAgain Remedy = "start-again"
	// TryConfigured restarts it on the configured settings, as a trial that is reverted if it does not vote.
	TryConfigured Remedy = "try-configured"
)

// Remedy keeps a member on the settings that last worked until they are seen to work no longer.
func (o Outage) Remedy() Remedy {
	switch {
	case o.Stale && o.Moved && !o.Serving:
		return StartAgain
	case o.Differs && o.blamesSettings():
		return TryConfigured
	case o.Stale && o.Silent >= OutOfService:
		return StartAgain
	}
	return LeaveAlone
}

func (o Outage) blamesSettings() bool {
	switch {
	case o.Exits >= FailingExits, o.Unstartable:
		return true
	case !o.Voted && !o.Quorum:
		return o.Silent >= OutOfService
	case o.MovesPeer && o.Listening && !o.Quorum:
		// Members that each left the listed peer URL while they waited would never find each other.
		return false
	}
	return o.Silent >= o.Timeout
}

// QuotaFits reports whether a member may go from one quota to another. A negative one is none.
// A single member over its quota raises an alarm that stops the writes of all.
func QuotaFits(size, from, to int64) bool {
	return to < 0 || from >= 0 && to >= from || size < to/10*9
}

// CanMove says why a voter must not go to another client URL, or nil. One that is silent may have gone
// ahead and be out of reach, so then the only way is to a port at which another is seen to answer.
func (q Quorum) CanMove(anotherAnswersThere bool) error {
	silent, found := find(q.Voters(), func(m Member) bool { return !m.Answers })
	if found && !anotherAnswersThere {
		return fmt.Errorf("a new client port or address is taken only while every voter answers, and %s does not", silent.Label())
	}
	return nil
}

// StillHolds says why a second linearizable list, which is nil if there was none, overturns a decision made on this one.
func (q Quorum) StillHolds(from record.ID, now []record.Member) error {
	if voter, _ := q.Member(from); now == nil {
		return fmt.Errorf("%s has just stopped answering", voter.Label())
	}
	if !slices.EqualFunc(now, q.List(), func(a, b record.Member) bool { return a.ID == b.ID && a.Learner == b.Learner }) {
		return errors.New("the members have just changed")
	}
	return nil
}
