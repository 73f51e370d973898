package decide

import (
	"errors"
	"fmt"
	"slices"
	"strings"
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

// UnitFacts decide whether the etcd of a systemd unit can be taken over.
type UnitFacts struct {
	Name, LoadState string
	Running         bool
	// RunsEtcd is true if one of its processes has a member's database open, and Contained if that has a root of its own.
	RunsEtcd, Contained bool
	DynamicUser         bool
	// Tied are the units that run only while this one does.
	Tied []string
}

// CheckUnit fails with the step that comes first.
func CheckUnit(u UnitFacts) error {
	const onTheHost = "have it run an etcd binary on the host first (Kubespray: etcd_deployment_type: host)"
	switch {
	case u.LoadState == "not-found" && !u.Running:
		return fmt.Errorf("systemd has no unit %s; name etcd's with --unit", u.Name)
	case !u.Running:
		return fmt.Errorf("%s is not running, and its settings are read from the running etcd; see 'systemctl status %[1]s', and start it", u.Name)
	case !u.RunsEtcd:
		return fmt.Errorf("no process of %s has a member's database open; if it is still starting, run this again, and if it starts a container, %s", u.Name, onTheHost)
	case u.Contained:
		return fmt.Errorf("%s runs etcd in a container; %s", u.Name, onTheHost)
	case u.DynamicUser:
		return fmt.Errorf("%s has DynamicUser=yes, which keeps its data from every other user; give it User=etcd instead, and restart it", u.Name)
	case len(u.Tied) > 0:
		return fmt.Errorf("%s would not run without %s; replace BindsTo= or Requisite= there with Wants=", strings.Join(u.Tied, " and "), u.Name)
	}
	return nil
}

// OldStarter is what would start etcd after a revert.
type OldStarter struct {
	// Unit is "" if there is no systemd to ask.
	Unit, LoadState string
	// Missing are the files that it needs and lacks.
	Missing []string
	// Binary is "" unless its Version was read. Both versions are minor ones, such as 3.5.
	Binary, Version, MemberVersion string
}

// CheckOldStarter fails if a revert would leave the member down.
func CheckOldStarter(s OldStarter) error {
	switch {
	case s.Unit != "" && s.LoadState != "loaded":
		return fmt.Errorf("%s is %s, so nothing would start etcd; put the unit back, run 'systemctl daemon-reload', then run this again", s.Unit, s.LoadState)
	case len(s.Missing) > 0:
		return fmt.Errorf("the old etcd would not start without %s; put that back, then run this again", strings.Join(s.Missing, " and "))
	case s.Binary != "" && s.Version != s.MemberVersion:
		return fmt.Errorf("%s is etcd %s now, and the member runs %s; install etcd %[3]s there, then run this again", s.Binary, s.Version, s.MemberVersion)
	}
	return nil
}
