package decide

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// answerLife is how long an agent's answer may be relied on. It looks every second while it is asked.
const answerLife = 5 * time.Second

// MaintenanceAnswer is what an agent's status says to the command with this token. One that is old, or meant for another, is no answer.
func MaintenanceAnswer(s Status, asking record.Token, now time.Time) Maintenance {
	m := s.Maintenance
	switch {
	case s.Phase == record.Idle:
		return Maintenance{State: MaintenanceReady, Reason: "this node is no member"}
	case s.Rule == RuleNoDisk, s.Rule == RuleIdentity:
		return Maintenance{State: MaintenanceBlocked, Reason: "it is unknown whether the cluster needs this node: " + s.Reason, Next: s.Next}
	case asking == "" || m.Answers != asking || now.Sub(s.Observed).Abs() > answerLife:
		return Maintenance{Reason: "asking the agent"}
	case s.Failure != "" && m.State == MaintenanceQueued:
		m.Reason = s.Failure
	}
	return m
}

// ClustersToAsk says which of a node's clusters, in the order of their names, are asked for now.
// Every node takes the locks in that order, so no two wait for each other; and none is held while another cluster needs a repair.
func ClustersToAsk(answers []Maintenance) (ask []bool) {
	goOn := !slices.ContainsFunc(answers, func(m Maintenance) bool { return m.State == MaintenanceBlocked })
	for _, m := range answers {
		// A lock that has become unsafe is given back, since the repair may need it.
		givesBack := m.State == MaintenanceUnsafe && m.Since.IsZero()
		ask = append(ask, m.State == MaintenanceBlocked || goOn && !givesBack)
		goOn = goOn && m.MayGoDown()
	}
	return ask
}

// MaintenanceLeft says why the lock of a maintenance that has ended may still be held, or nil.
func MaintenanceLeft(s Status) error {
	switch {
	case s.Phase == record.Idle, s.Maintenance.Over:
		return nil
	case s.Phase == "", s.Phase == record.Voting, s.Rule == RuleMaintenance:
		return errors.New("asking the agent")
	}
	return fmt.Errorf("the lock is released when this member votes again; %s", s.Reason)
}

// Asker is who begins or ends a maintenance.
type Asker int

// The askers.
const (
	Operator Asker = iota
	// Updater is a program that reboots by itself.
	Updater
	// Overrider is an operator who has named this node's member, and so ends an updater's maintenance too.
	Overrider
)

// MayAskForMaintenance says why a request cannot be made on top of the one that is there, or nil.
func MayAskForMaintenance(cluster string, external bool, before MaintenanceRequest, stop bool, who Asker) error {
	switch {
	case external && stop:
		return fmt.Errorf("cluster %s has 'membership: external', so kubeadm or Cluster API starts and stops its etcd; leave out --stop, and stop etcd yourself afterwards", cluster)
	case who == Updater && before.byOperator():
		return errors.New("an operator is at work on this node; updates go on after 'etcdboot maintenance end'")
	}
	return nil
}

// Ending is what becomes of a request that somebody ends.
type Ending struct {
	// Stays is the part that is another's.
	Stays MaintenanceRequest
	// Releases is true if the lock goes with the rest. Else Refusal may say why the asker must hear of that.
	Releases bool
	Refusal  error
}

// EndMaintenance lets an operator and an updater each end only their own, since the other may be about to take the node down.
func EndMaintenance(r MaintenanceRequest, who Asker, member string) Ending {
	switch {
	case who == Updater:
		r.Updating = time.Time{}
		return Ending{Stays: r, Releases: !r.exists()}
	case r.Asking != "":
		return Ending{Stays: r, Refusal: ErrAsked}
	case who == Operator && !r.Updating.IsZero():
		return Ending{Stays: MaintenanceRequest{Updating: r.Updating}, Refusal: fmt.Errorf(
			"an updater still holds the lock, and may reboot this node at any moment; if you have stopped it, run 'etcdboot maintenance end %s' here", member)}
	}
	return Ending{Releases: true}
}

// ErrAsked means that another process waits for this member's maintenance.
var ErrAsked = errors.New("an updater or another 'etcdboot maintenance begin' is waiting on this node; let it finish, or interrupt it")

// QuorumToFree is the cluster in which 'maintenance end NAME' looks for a lock. None is needed for a member whose own agent will release it.
func QuorumToFree(f Facts, name string) (q Quorum, needed bool, err error) {
	q, ok := f.onlyLiveQuorum()
	if name == "" || name == f.Self.Name {
		// A blank disk may have taken the place of the one that was stopped.
		return q, ok && (f.Self.Disk == Blank || f.Self.Disk == Lost), nil
	}
	if !ok {
		return q, true, errors.New("no quorum answers, and the lock is a key in etcd; run 'etcdboot status'")
	}
	return q, true, nil
}

// LockToFree names the member whose lock 'maintenance end NAME' deletes, or 0 if that name holds none.
// It is only for a machine that is gone: one that answers may be about to go down, and knows best when it is back.
func LockToFree(f Facts, q Quorum, held Pause, name string) (record.ID, error) {
	own := name == "" || name == f.Self.Name
	name = cmp.Or(name, f.Self.Name)
	m, listed := f.memberNamed(q, name)
	_, hasAgent := f.holder(m.ID)
	switch {
	case own && (!listed || !held.Reason.IsMaintenance() || m.Answers || hasAgent):
		return 0, nil
	case !listed && !slices.ContainsFunc(f.Self.Slots, func(s record.Slot) bool { return s.Name == name }):
		return 0, fmt.Errorf("cluster %s has no member named %q", q.ClusterID, name)
	case !listed || held.Member != m.ID:
		return 0, nil
	case !held.Reason.IsMaintenance():
		return 0, fmt.Errorf("%s holds the lock for a restart, and not for maintenance; start its agent, or remove it with 'etcdboot leave %[1]s'", name)
	case m.Answers || hasAgent:
		return 0, fmt.Errorf("%s still answers, so run 'etcdboot maintenance end' on that machine", name)
	}
	return m.ID, nil
}
