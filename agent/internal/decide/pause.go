package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// LockKey is the key in etcd that names the voter whose turn it is.
const LockKey = "/etcdboot/roll"

// PauseReason is why a voter goes out of service on purpose.
type PauseReason string

// The reasons.
const (
	Restarting    PauseReason = "restarting"
	Defragmenting PauseReason = "defragmenting"
	Adopting      PauseReason = "adopting"
	Removing      PauseReason = "removing"
	// Stopping is for good, as when the member's data is damaged.
	Stopping PauseReason = "stopping"
	// Rebooting and Resting are the operator's maintenance: of a node that may go down at any moment, and with etcd kept stopped.
	Rebooting PauseReason = "in maintenance"
	Resting   PauseReason = "stopped for maintenance"
)

// Lasts reports whether the lock must outlive its holder's etcd and agent. Any other ends by itself.
func (r PauseReason) Lasts() bool { return r == Restarting || r == Adopting || r.IsMaintenance() }

// IsMaintenance reports whether the pause is the operator's, and not the agent's own.
func (r PauseReason) IsMaintenance() bool { return r == Rebooting || r == Resting }

// Pause is a voter that is to go out of service. The zero value is none.
type Pause struct {
	Reason PauseReason
	Member record.ID
}

// PeerTurn is what the agent of another listed member says of its turn.
type PeerTurn struct {
	Name string
	ID   record.ID
	Turn
}

func (t PeerTurn) goesFirst() Verdict {
	return Verdict{State: Queued, Reason: fmt.Sprintf("%s is %s, and goes first", t.Name, text.Plain(string(t.Busy)))}
}

// PauseFacts are all that the gate looks at.
type PauseFacts struct {
	Quorum Quorum
	// Turns are those of the other agents that answer.
	Turns []PeerTurn
	// Holder is the member that LockKey names, or 0. HeldFor is known only of a maintenance.
	Holder  record.ID
	HeldFor PauseReason
	// Joining is a member that is on its way into the cluster, or "".
	Joining string
}

// TurnsOf picks what the agents of the listed members say, but for that of self.
// One that has just started sends its report before it has decided, and so before it knows of its own trial or failure.
func TurnsOf(q Quorum, self record.ID, messages map[string]Message) (turns []PeerTurn) {
	for _, listed := range q.Members {
		message := messages[listed.Name]
		if r := message.Report; r != nil && message.Status.Phase != "" && listed.ID != self && r.Record.Launch.MemberID == listed.ID {
			message.Turn.Halted = text.Plain(message.Turn.Halted)
			turns = append(turns, PeerTurn{listed.Name, listed.ID, message.Turn})
		}
	}
	return turns
}

// Lock is the gate's permission to take the lock for a pause.
type Lock struct {
	Pause
	// Quorum is the list that the permission rests on. Its members are asked again once the lock is held.
	Quorum Quorum
	// Passed is a holder of LockKey that does not stand in the way.
	Passed record.ID
	// ByWord lets the agents' word do where etcd takes no key.
	ByWord bool
}

// MayPause is the one gate, and law 5: it says why a voter must not go out of service now, or else how to lock.
func MayPause(f PauseFacts, p Pause) (Lock, Verdict) {
	q := f.Quorum
	// A removal is a repair, and does not wait for a member that it does not count on.
	counts := func(id record.ID) bool {
		m, listed := q.Member(id)
		return listed && id != p.Member && (m.Answers || p.Reason.Lasts() || p.Reason == Defragmenting && id != f.Holder)
	}
	if t, ok := find(f.Turns, func(t PeerTurn) bool { return t.Halted != "" }); ok && p.Reason.Lasts() {
		return Lock{}, Verdict{Waiting, fmt.Sprintf("the rolling restart has stopped, because %s did not come back: %s", t.Name, t.Halted),
			"correct the configuration on every node, and on " + t.Name + " last: that lets it go on"}
	}
	holder, _ := q.Member(f.Holder)
	if f.HeldFor.IsMaintenance() && counts(f.Holder) {
		return Lock{}, awayForMaintenance(holder.Label(), f.HeldFor)
	}
	if t, ok := find(f.Turns, func(t PeerTurn) bool { return t.Busy != "" && counts(t.ID) }); ok {
		if t.Busy.IsMaintenance() {
			return Lock{}, awayForMaintenance(t.Name, t.Busy)
		}
		return Lock{}, t.goesFirst()
	}
	if err := q.spares(p); err != nil {
		return Lock{}, Verdict{Waiting, "stopping this member would cost the quorum: " + err.Error(), "run 'etcdboot status', and repair or replace what is down"}
	}
	if f.Joining != "" && p.Reason != Removing && q.CanStop(p.Member) != nil {
		// With that one in, the pause may cost no outage.
		return Lock{}, Verdict{State: Queued, Reason: f.Joining + " is on its way into the cluster, and goes first"}
	}
	switch t, answers := find(f.Turns, func(t PeerTurn) bool { return t.ID == f.Holder }); {
	case !counts(f.Holder), t.Halted != "":
	case answers:
		return Lock{}, Verdict{State: Queued, Reason: holder.Label() + " is being restarted, and goes first"}
	default:
		return Lock{}, Verdict{Waiting, holder.Label() + " holds the lock " + LockKey + ", and its agent does not answer",
			"start that agent, or remove the member with 'etcdboot leave " + holder.Label() + "'"}
	}
	// A larger quota is a way out of NOSPACE, so a restart too must do without a key. It can while every agent answers.
	return Lock{Pause: p, Quorum: q, Passed: holder.ID, ByWord: !p.Reason.Lasts() || len(f.Turns) >= len(q.Members)-1}, Verdict{}
}

// spares says why the quorum would not survive a pause, or nil.
func (q Quorum) spares(p Pause) error {
	switch voters := q.Voters(); {
	case p.Reason == Removing:
		return q.CanRemove(p.Member)
	case p.Reason != Stopping && len(voters) > 0 && len(voters) <= 2 && !slices.ContainsFunc(voters, func(m Member) bool { return !m.Answers }):
		// One or two voters have no quorum to spare, and must be able to restart all the same.
		return nil
	}
	return q.CanStop(p.Member)
}

// QuorumsOf makes one Quorum of each cluster whose linearizable list is among the probes.
func QuorumsOf(probes []Probe) (quorums []Quorum) {
	for _, p := range probes {
		if p.Members == nil || slices.ContainsFunc(quorums, func(q Quorum) bool { return q.ClusterID == p.ClusterID }) {
			continue
		}
		q := Quorum{ClusterID: p.ClusterID}
		for _, member := range p.Members {
			own, _ := find(probes, func(p Probe) bool { return p.MemberID == member.ID })
			q.Members = append(q.Members, Member{Member: member, Answers: own.Answers()})
			q.Alarmed = q.Alarmed || slices.ContainsFunc(own.Errors, func(e string) bool { return strings.Contains(e, "alarm:") })
		}
		quorums = append(quorums, q)
	}
	return quorums
}
