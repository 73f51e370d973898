package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// PauseTurn is where this agent stands with the gate.
//
// It first tells its peers what it is about to do, and has the turn if a later look shows that none of them has done the same.
// So of two that try at once at least one sees the other, with no write to etcd. The lock in etcd excludes those that it cannot see.
type PauseTurn struct {
	// Claim is what the peers are told.
	Claim Pause
	// Lock is set once the member has the turn, and else Verdict may say what it waits for.
	Lock    Lock
	Verdict Verdict
	// held is true if this turn has taken the lock already.
	held bool
}

func (t PauseTurn) granted() bool { return t.Lock.Reason != "" }

func (v *View) turns() []PeerTurn {
	q, _ := v.Quorum()
	return TurnsOf(q, v.MemberID(), v.Messages)
}

// unlessPausing turns a wait for a member that is away on purpose into a place in the queue.
func (v *View) unlessPausing(verdict Verdict) Verdict {
	if peer, busy := find(v.turns(), func(t PeerTurn) bool { return t.Busy != "" }); busy && verdict.State == Waiting {
		return peer.goesFirst()
	}
	return verdict
}

// pauseOf is the pause that a step of the plan for membership needs, if any.
func (v *View) pauseOf(step Step) Pause {
	q, _ := v.QuorumOf(step.ClusterID)
	// Another's etcd is not asked while its agent says that it does not serve. It may have come back since, and be counted on.
	r, held := v.holder(step.Member.ID)
	mayServe := held && r.Running && r.Name != v.Self.Name
	if m, listed := q.Member(step.Member.ID); step.Effect == RemoveMember && listed && (m.Answers || mayServe) && !m.Learner {
		return Pause{Removing, m.ID}
	}
	return step.Lock.Pause
}

// takeTurn puts the one pause that the member wants most before the gate.
func (in *interpreter) takeTurn() {
	q, _ := in.Quorum()
	if _, enters := in.entering(q); !enters || in.m.peers.joiningSince.IsZero() {
		in.m.peers.joiningSince = in.Now
	}
	u := &in.Upgrade
	step, pauses := find(in.Base.Steps, func(s Step) bool { return in.pauseOf(s).Reason != "" })
	switch {
	case in.inMaintenance():
		in.maintain(q)
	case in.busy(Defragment), in.onTrial():
		if in.Turn.Verdict = (Verdict{State: Queued, Reason: "this member is being restarted or defragmented first"}); in.onTrial() {
			in.Turn.Claim = Pause{Restarting, in.MemberID()}
		}
	case in.endsMaintenance(q):
	case pauses:
		q, _ = in.QuorumOf(step.ClusterID)
		in.askGate(q, in.pauseOf(step), true)
	case in.m.maintenance.request.exists():
		in.maintain(q)
	case u.State == InLine:
		in.askToRestart(q)
	case in.mayDefragment():
		if in.askGate(q, Pause{Defragmenting, in.MemberID()}, true); in.Turn.granted() {
			in.begin(Task{Kind: Defragment, Lock: in.Turn.Lock})
		}
	}
	in.m.upgrade.locked = in.m.upgrade.locked && in.Turn.Claim.Reason == Restarting
	in.describeChange(q)
}

// joining names a member that is entering the cluster, for as long as that may take. Later, a restart may be what it lacks.
func (in *interpreter) joining(q Quorum) string {
	if r, enters := in.entering(q); enters && in.since(in.m.peers.joiningSince) < in.startTimeout() {
		return r.Name
	}
	return ""
}

func (in *interpreter) pauseFacts(q Quorum) (PauseFacts, Verdict) {
	if err := in.ask(Need{Reading: ReadLock, Of: q.ClusterID.String()}); err != nil {
		return PauseFacts{}, Verdict{Waiting, "the lock " + LockKey + " cannot be read: " + err.Error(), "run 'etcdboot status'; the agent keeps asking"}
	}
	return PauseFacts{Quorum: q, Turns: TurnsOf(q, in.MemberID(), in.Messages), Holder: in.seen.Holder, HeldFor: in.seen.HeldFor, Joining: in.joining(q)}, Verdict{}
}

// askGate has the gate judge a pause, and claims the turn for it if the member is ready to.
func (in *interpreter) askGate(q Quorum, p Pause, ready bool) {
	t := &in.Turn
	f, unread := in.pauseFacts(q)
	if t.Verdict = unread; unread.Stops() {
		return
	}
	if f.Holder == in.MemberID() && !p.Reason.Lasts() {
		// This agent knows that its member is not restarting.
		f.Holder = 0
		defer func() { t.Lock.Passed = in.MemberID() }()
	}
	lock, verdict := MayPause(f, p)
	claimed := in.m.claim == p
	switch t.Verdict = verdict; {
	case !ready && !claimed && f.Holder != in.MemberID():
	case !verdict.Stops() && (claimed || in.DryRun):
		t.Claim, t.Lock = p, lock
	case !verdict.Stops():
		t.Claim = p
		in.wake(in.Now)
	case claimed:
		// Of two that have claimed at once, the one with the higher ID gives way.
		for i, peer := range f.Turns {
			if peer.ID > in.MemberID() {
				f.Turns[i].Busy = ""
			}
		}
		if _, verdict = MayPause(f, p); !verdict.Stops() {
			t.Claim = p
			in.wake(in.Now.Add(eagerPause))
		}
	}
}

func (in *interpreter) askToRestart(q Quorum) {
	u, m, c := &in.Upgrade, &in.m.upgrade, in.Choice
	if m.lastKey == c.key && u.next.etcd.Same(c.Etcd) && sameSettings(u.next.spec, in.Spec) && in.since(m.lastRestart) < repeatDelay {
		in.Turn.Verdict = Verdict{Waiting, u.next.why + ", right after a restart", "find what else changes etcd's files; overrides belong in /etc/etcdboot/config.d"}
	} else if !in.DryRun {
		// The leader goes last, so that the cluster elects only once.
		turns := in.turns()
		ahead := len(turns) > 0 && (in.since(m.queued) < leaderDelay || slices.ContainsFunc(turns, func(t PeerTurn) bool { return t.Queued }))
		in.askGate(q, Pause{Restarting, in.MemberID()}, !in.leads() || !ahead)
	} else {
		_, in.Turn.Verdict = MayPause(PauseFacts{Quorum: q, Turns: in.turns()}, Pause{Restarting, in.MemberID()})
	}
	switch in.Turn.held = m.locked; {
	case in.Turn.Verdict.State == Waiting && c.State.Locked:
		u.State = Unlocking
	case !in.Turn.granted():
	case !in.hasSnapshot(q):
		u.State = Snapshotting
	case u.next.downgrade:
		u.State = Downgrading
	default:
		u.State = Switching
	}
}

// hasSnapshot reports whether the snapshot is there that the first member to change its version takes.
func (in *interpreter) hasSnapshot(q Quorum) bool {
	to, c := in.Upgrade.next.etcd.Version, in.versionsOf(q)
	if !c.DowngradeTo.IsZero() || slices.ContainsFunc(c.Members, func(m MemberVersion) bool { return m.Version == to }) {
		return true
	}
	if !in.Turn.held {
		return false
	}
	saved, known := in.poll(Task{Kind: SnapshotBeforeChange, Key: fmt.Sprint(in.Choice.key, in.m.upgrade.queued)})
	if saved.Err != nil {
		in.Upgrade.failure = "cannot bring etcd to its current settings: save a snapshot first: " + saved.Err.Error()
	}
	return known && saved.Err == nil
}

// describeChange says what a member that is ready to restart waits for.
func (in *interpreter) describeChange(q Quorum) {
	u, change := &in.Upgrade, &in.Change
	waits := in.Turn.Verdict
	if u.next != nil && !in.Voting() {
		waits = mustVote
	}
	if u.next != nil && !change.Exists() {
		switch voters := len(q.Voters()); {
		case waits.Stops():
			change.Verdict = waits
		case voters > 1 && in.leads():
			change.Verdict = Verdict{State: Queued, Reason: u.next.why + ", and the leader goes last"}
		case voters <= 2:
			change.Verdict = Verdict{State: Queued, Reason: u.next.why + "; with fewer than three voters that is a short outage"}
		default:
			change.Verdict = Verdict{State: Queued, Reason: u.next.why}
		}
	}
	if change.Reason, change.Next = text.Plain(change.Reason), text.Plain(change.Next); !change.Exists() {
		*change = Change{}
	}
	u.queued = change.UnderWay() || u.next != nil && waits.State != Waiting
	if in.m.warn("change", ""); change.Exists() && !change.UnderWay() {
		in.m.warn("change", change.String()+"; "+change.Next)
	}
}

func takeLock(lock Lock) Step {
	return Step{Effect: TakeLock, ClusterID: lock.Quorum.ClusterID, Lock: lock, Text: "take the lock, and ask the voters again", Routine: true}
}

func releaseLock(lock Lock) Step {
	return Step{Effect: ReleaseLock, ClusterID: lock.Quorum.ClusterID, Lock: lock, Text: "release the lock", Routine: true}
}

// freshEnough is the age up to which a view counts as a fresh read.
const freshEnough = 300 * time.Millisecond

// gated puts the lock round the step of a plan that takes a voter out of service, or ends the plan before it.
func (v *View) gated(plan Plan) Plan {
	steps := slices.Clone(plan.Steps)
	for i, s := range steps {
		if leader, _ := v.Probe(s.Member.ID); s.Effect == HandOver && leader.Leader != s.Member.ID {
			steps[i].Routine = true
		}
		steps[i].Confirm = (s.Effect == Promote || s.Effect == RemoveMember) && v.Now.Sub(v.Began) >= freshEnough && v.pauseOf(s).Reason == ""
	}
	pause := slices.IndexFunc(steps, func(s Step) bool { return v.pauseOf(s).Reason != "" })
	// What only leads up to the pause is left undone with it.
	first := slices.IndexFunc(steps, func(s Step) bool { return s.Effect == PutTombstone || s.Effect == HandOver })
	if first < 0 || first > pause {
		first = pause
	}
	switch t := v.Turn; {
	case pause < 0:
	case t.granted():
		steps = slices.Insert(slices.Insert(steps, pause+1, releaseLock(t.Lock)), pause, takeLock(t.Lock))
	case t.Verdict.Stops():
		plan.Action, plan.Next = Wait, cmp.Or(t.Verdict.Next, "none needed: it goes on when that member is back")
		plan.Reason = fmt.Sprintf("the next step is to %s, but %s", steps[pause].Text, t.Verdict.Reason)
		fallthrough
	default:
		steps = steps[:first]
	}
	plan.Steps = steps
	return plan
}
