package decide

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

type maintenanceMemory struct {
	// request is the last one that could be read, and asked since when there has been one.
	request MaintenanceRequest
	asked   time.Time
	// locked is the pause that this agent has taken the lock for, and lockedFor the command that waited then.
	locked    Pause
	lockedFor record.Token
	lockedAt  time.Time
	// vacant is true once a node that runs no member has been let go.
	vacant bool
	over   bool
}

// maintenancePlan is a view's maintenance, with the steps that take it further.
type maintenancePlan struct {
	Maintenance
	steps []Step
}

// leaderYield lets followers that were asked at the same moment go first, so that leadership moves only once.
const leaderYield = time.Second

func (in *interpreter) readMaintenance() {
	m := &in.m.maintenance
	if in.Self.Disk == Unavailable {
		return
	}
	if in.m.warnErr("maintenance", in.seen.Records.MaintenanceErr); in.seen.Records.MaintenanceErr == nil {
		m.request = in.seen.Records.Maintenance
	}
	if !m.request.exists() {
		*m = maintenanceMemory{over: m.over}
		return
	}
	m.over, m.asked = false, cmp.Or(m.asked, in.Now)
	// Nobody counts on a member that does not run, and so none may appear on a node that is about to go down.
	noMember := in.Self.Disk == Blank || in.Self.Disk == Lost
	in.InMaintenance = in.inMaintenance()
	in.KeptDown = !in.Self.Running && !in.External && (!m.request.Stopped.IsZero() || noMember && (m.vacant || m.request.promised()))
}

// mayHoldLock is true from the request for a maintenance to its end, and while that is unknown.
func (in *interpreter) mayHoldLock() bool {
	return in.m.maintenance.request.exists() || in.seen.Records.MaintenanceErr != nil
}

// inMaintenance reports whether the node may be gone at any moment, so that the turn is its own whatever the gate says now.
func (in *interpreter) inMaintenance() bool {
	m := in.m.maintenance
	return m.request.promised() || m.locked.Reason != "" && m.locked.Member == in.MemberID() || m.vacant
}

var errInMaintenance = errors.New("this node is in maintenance; run 'etcdboot maintenance end' first")

func maintained(f Facts) Plan {
	reason := "this node is in maintenance, so it does not become a member"
	if f.Self.Disk == Intact {
		reason = "etcd was stopped for maintenance"
	}
	return wait(RuleMaintenance, reason, "run 'etcdboot maintenance end' when the work is done")
}

func (in *interpreter) maintenancePause() Pause {
	if !in.m.maintenance.request.Stopped.IsZero() {
		return Pause{Resting, in.MemberID()}
	}
	return Pause{Rebooting, in.MemberID()}
}

// isVacant reports whether no etcd runs here, and none is about to.
func (in *interpreter) isVacant() bool {
	switch p := in.Base; {
	case in.Self.Running, in.Self.Serving, in.Self.Disk == Unavailable, len(p.Steps) > 0, p.Rule == RuleRecovering, p.Rule == RuleRequest:
		return false
	case p.Action == Wait:
		return in.Self.Disk != Intact || p.Rule == RuleMaintenance
	}
	return in.Base.Action == Refuse
}

// maintain takes a maintenance that was asked for through the gate. It is the member's pause from then on.
func (in *interpreter) maintain(q Quorum) {
	m, pause := &in.m.maintenance, in.maintenancePause()
	me, listed := q.Member(pause.Member)
	var verdict Verdict
	switch {
	case in.isVacant():
		m.vacant = true
	case in.Base.Action != Restart && in.Base.Action != Wait && pause.Reason != Resting:
		if verdict = (Verdict{State: Queued, Reason: "the agent is at work: " + in.Base.Reason}); in.inMaintenance() {
			// That work may need the lock.
			verdict.State, verdict.Next = Waiting, "run 'etcdboot maintenance end', and ask again when 'etcdboot status' is healthy"
		}
	case !listed:
		verdict = Verdict{Waiting, "this member's cluster shows no quorum, so it is unknown whether it can do without the member; " + in.Base.Reason,
			"run 'etcdboot status', and bring back what is down"}
	default:
		verdict = in.lockForMaintenance(q, me, pause)
	}
	if in.inMaintenance() {
		in.Turn.Claim = pause
	}
	// The lock is this pause's, and no step of another may take it for its own.
	in.Turn.Lock, in.Turn.Verdict = Lock{}, Verdict{Waiting, "this node is in maintenance", "run 'etcdboot maintenance end' when the work is done"}
	if !in.inMaintenance() {
		in.Turn.Verdict = Verdict{State: Queued, Reason: "this node's maintenance goes first"}
	}

	out := &in.Maintenance.Maintenance
	out.Reason, out.Next = verdict.Reason, verdict.Next
	out.Outage = listed && !me.Learner && len(q.Voters()) <= 2 && !in.isVacant()
	switch {
	case in.isVacant() && pause.Reason == Resting:
		out.State, out.Reason = MaintenanceStopped, "etcd is stopped, and stays so until 'etcdboot maintenance end'"
	case in.isVacant():
		out.State, out.Reason = MaintenanceReady, "no etcd runs on this node"
	case !verdict.Stops():
		out.State, out.Reason = MaintenanceReady, "this node holds the lock, and no other member will be taken down"
	case verdict.State == Queued:
		out.State = MaintenanceQueued
	case in.inMaintenance():
		out.State = MaintenanceUnsafe
	default:
		if out.State = MaintenanceBlocked; in.Voting() && in.holdsMaintenanceLock() {
			// Nobody has been told to go ahead, and the repair may need the lock.
			in.releaseMaintenance(q)
		}
	}
	if in.isVacant() && listed && pause.Reason == Resting && in.Self.Disk == Intact {
		// A machine that went down early has yet to say in the lock that it must not be replaced.
		in.Maintenance.steps = in.relock(q, pause)
	}
}

// lockForMaintenance says why the member may not go down yet, and plans the steps that it lacks.
func (in *interpreter) lockForMaintenance(q Quorum, me Member, pause Pause) Verdict {
	m := in.m.maintenance
	lock, verdict := in.gateAgain(q, pause)
	if !in.inMaintenance() {
		turns := in.turns()
		_, ahead := find(turns, func(t PeerTurn) bool { return t.Queued })
		yields := in.leads() && len(turns) > 0 && (ahead || in.since(m.asked) < leaderYield)
		in.askGate(q, pause, !yields)
		if lock, verdict = in.Turn.Lock, in.Turn.Verdict; !verdict.Stops() && yields && in.Turn.Claim != pause {
			return Verdict{State: Queued, Reason: "this member is the leader, and goes last"}
		} else if !verdict.Stops() && !in.Turn.granted() {
			return Verdict{State: Queued, Reason: "checking that the cluster can do without this member"}
		}
	}
	leads := in.leads() && len(q.Voters()) > 1
	fresh := m.locked == pause && (m.request.Asking == "" || m.request.Asking == m.lockedFor)
	if verdict.Stops() {
		return verdict
	} else if fresh && !leads && pause.Reason != Resting {
		in.Maintenance.steps = in.relock(q, pause)
		return Verdict{}
	}
	handOver := change(HandOver, q, me.Member, "move leadership away from")
	handOver.Routine = !leads
	if in.Maintenance.steps = []Step{handOver, takeLock(lock)}; pause.Reason == Resting {
		in.Maintenance.steps = append(in.Maintenance.steps, Step{Effect: StopEtcd, Text: "stop etcd for maintenance"})
		return Verdict{State: Queued, Reason: "stopping etcd"}
	}
	if leads {
		return Verdict{State: Queued, Reason: "moving leadership to another member"}
	}
	return Verdict{State: Queued, Reason: "checking that the cluster can do without this member"}
}

// gateAgain asks the gate for a member that has the turn. A peer that claims one too either waits for this
// member, or has counted the quorum without it.
func (in *interpreter) gateAgain(q Quorum, pause Pause) (Lock, Verdict) {
	f, verdict := in.pauseFacts(q)
	if verdict.Stops() {
		return Lock{}, verdict
	}
	for i := range f.Turns {
		f.Turns[i].Busy = ""
	}
	return MayPause(f, pause)
}

// relock writes a key that is missing, as after etcd has refused it under an alarm.
func (in *interpreter) relock(q Quorum, pause Pause) []Step {
	m := in.m.maintenance
	lock, verdict := in.gateAgain(q, pause)
	if due := in.seen.Holder != pause.Member && in.since(m.lockedAt) >= waitingPause; !verdict.Stops() && (due || m.locked != pause) {
		return []Step{takeLock(lock)}
	}
	return nil
}

// endsMaintenance gives the lock of a maintenance back once the member votes, which it does only when it has caught up.
func (in *interpreter) endsMaintenance(q Quorum) bool {
	m := &in.m.maintenance
	switch {
	case m.over, in.DryRun, in.mayHoldLock(), in.Self.Disk == Unavailable:
	case in.isVacant():
		// The lock counts only in a listed member's name, and this disk will not run that member again.
		m.over = true
	case !in.Voting() || in.ask(Need{Reading: ReadLock, Of: q.ClusterID.String()}) != nil:
	case !in.holdsMaintenanceLock():
		m.over = true
	default:
		in.releaseMaintenance(q)
		return true
	}
	return false
}

// holdsMaintenanceLock is false for a lock that a restart had first, and keeps.
func (in *interpreter) holdsMaintenanceLock() bool {
	return in.seen.Holder == in.MemberID() && in.seen.HeldFor.IsMaintenance() && !in.Choice.State.Locked
}

func (in *interpreter) releaseMaintenance(q Quorum) {
	release := releaseLock(Lock{Pause: Pause{in.seen.HeldFor, in.MemberID()}, Quorum: q})
	release.Text, release.Routine = "release the lock of the maintenance", false
	in.Maintenance.steps = []Step{release}
}

// describeMaintenance completes what the agent says, also where the look has not come as far as the gate.
func (in *interpreter) describeMaintenance() {
	m, out := in.m.maintenance, &in.Maintenance.Maintenance
	if in.DryRun {
		own, _ := in.agent()
		in.Maintenance = maintenancePlan{Maintenance: own.Status.Maintenance}
		return
	}
	if out.Over = m.over; !m.request.exists() {
		return
	}
	if out.State == "" {
		out.State, out.Reason = MaintenanceQueued, "the agent is restarting, defragmenting or removing a member first"
	}
	out.Reason, out.Next = text.Plain(out.Reason), text.Plain(out.Next)
	if out.Answers, out.Since = m.request.Asking, cmp.Or(m.request.Stopped, m.request.Begun, m.request.Updating); out.Answers != "" {
		in.wake(in.Now.Add(waitingPause))
	}
}

// awayForMaintenance is the gate's answer while another member's maintenance holds the lock.
func awayForMaintenance(name string, why PauseReason) Verdict {
	if why == Resting {
		return Verdict{Waiting, name + " is stopped for maintenance",
			fmt.Sprintf("run 'etcdboot maintenance end' on %s; if that machine will not return, run 'etcdboot maintenance end %[1]s' here", name)}
	}
	return Verdict{Queued, name + " is in maintenance, and goes first",
		fmt.Sprintf("it goes on when %s has rebooted or has run 'etcdboot maintenance end'; if that machine will not return, run 'etcdboot maintenance end %[1]s' here", name)}
}
