package decide

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// AdoptionFacts decide whether adopt may stop a member, to take it over or to hand it back.
type AdoptionFacts struct {
	// PauseFacts have no Quorum if none lists Self.
	PauseFacts
	Cluster string
	Self    record.Member
	Running bool
	// Known is the member's own list, which needs no quorum.
	Known []record.Member
	// Claim is the turn that this node's own agent says it has. The lock is then that agent's, though in the same name.
	Claim PauseReason
}

// TakesLock is false for one or two voters: with one stopped, none could release it.
func (f AdoptionFacts) TakesLock() bool {
	return len(slices.DeleteFunc(slices.Clone(f.Known), func(m record.Member) bool { return m.Learner })) > 2
}

// MayAdopt is MayPause in adopt's words. Where the member may stop with no lock, both results are zero.
func MayAdopt(f AdoptionFacts, allowDowntime bool) (Lock, Verdict) {
	switch {
	case f.Claim != "":
		return Lock{}, Verdict{State: Queued, Reason: fmt.Sprintf("this node's agent is %s %s ('etcdboot status' says why; if that never ends, stop the agent)", text.Plain(string(f.Claim)), f.Self.Name)}
	case !f.Running, !f.TakesLock() && allowDowntime:
		return Lock{}, Verdict{}
	case !f.TakesLock():
		return Lock{}, Verdict{Waiting, fmt.Sprintf("cluster %s has too few voters to serve while %s restarts", f.Cluster, f.Self.Name), "to accept that, pass --allow-downtime"}
	}
	lock, verdict := MayPause(f.PauseFacts, Pause{Adopting, f.Self.ID})
	err := f.Quorum.CanStop(f.Self.ID)
	if len(f.Quorum.Members) == 0 {
		err = errors.New("no member answers a linearizable read")
	}
	switch {
	case verdict.State != Waiting:
	case err != nil:
		verdict.Reason, verdict.Next = fmt.Sprintf("stopping %s would cost cluster %s its quorum: %v", f.Self.Name, f.Cluster, err), "bring the others back, then run this again"
	case f.Holder != 0 && f.Holder != f.Self.ID:
		verdict.Next = "finish or revert any 'etcdboot adopt' there; or else " + verdict.Next
	}
	return lock, verdict
}

// OldCertificate is one that the old tool would start etcd with. Nobody has renewed it since the adoption.
type OldCertificate struct {
	File string
	// Unreadable leaves the rest unknown.
	Unreadable error
	End        time.Time
	// Trusted says whether a CA that the members trust now has signed it.
	Trusted Answer
}

// CheckOldCertificate fails if the member would not come back on the certificate.
func CheckOldCertificate(c OldCertificate, now time.Time) error {
	switch {
	case c.Unreadable != nil:
		return fmt.Errorf("%s cannot be read: %w", c.File, c.Unreadable)
	case !now.Before(c.End):
		return fmt.Errorf("%s expired on %s", c.File, c.End.Format(time.DateOnly))
	case c.Trusted == No:
		return fmt.Errorf("%s is of a CA that the members no longer trust", c.File)
	}
	return nil
}
