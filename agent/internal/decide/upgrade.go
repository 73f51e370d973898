package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// UpgradeState is where a member stands between the etcd that it runs and the configured one. docs/contribute/architecture.md lists them.
type UpgradeState string

// The states.
const (
	// Current has nothing to do, or nothing that it may do. View.Change says which.
	Current UpgradeState = ""
	// Caching copies the etcd that has just voted to the volume, and Cached records it as the last working one.
	Caching UpgradeState = "caching"
	Cached  UpgradeState = "cached"
	// InLine has passed its trial run, and waits for the member's turn.
	InLine UpgradeState = "in-line"
	// Snapshotting, Downgrading and Switching have the turn: the first member saves a snapshot, enables etcd's downgrade if need be, and restarts.
	Snapshotting UpgradeState = "snapshotting"
	Downgrading  UpgradeState = "downgrading"
	Switching    UpgradeState = "switching"
	// OnTrial has restarted, and ends as Passed or as Reverting.
	OnTrial   UpgradeState = "on-trial"
	Passed    UpgradeState = "passed"
	Reverting UpgradeState = "reverting"
	// Halted keeps the lock after a failed trial, which stops the others. Resuming forgets that once the configuration has changed.
	Halted   UpgradeState = "halted"
	Resuming UpgradeState = "resuming"
	// EndingDowngrade ends a downgrade that this member began, and Unlocking gives the turn back.
	EndingDowngrade UpgradeState = "ending-downgrade"
	Unlocking       UpgradeState = "unlocking"
	// Rescuing and Refreshing restart an etcd that serves nobody: as a trial of the configured settings, or on those that it has.
	Rescuing   UpgradeState = "rescuing"
	Refreshing UpgradeState = "refreshing"
)

// Upgrade is the state, with what its steps need.
type Upgrade struct {
	State UpgradeState
	// next is the restart that the member is ready for, or nil.
	next *restartTo
	// wants is another minor version that has passed its trial run.
	wants etcd.Version
	// reason is why a trial is reverted or an etcd refreshed, and failure why a task holds the restart up.
	reason, failure string
	// trialKey is that of the configuration on trial.
	trialKey string
	// cached is the etcd to record, and keep those whose copies stay. It is nil while a trial run may be making one.
	cached record.Etcd
	keep   []record.Etcd
	// queued is true while the member is about to restart, or may be; settling also while it has yet to cache its etcd or unlock.
	queued, settling bool
}

const (
	// trialTimeout is how long a restarted member has to vote again, and has once more for each GiB of its database.
	trialTimeout = 2 * time.Minute
	// trialSoak is how long it must then keep voting.
	trialSoak = time.Second
	// leaderDelay gives the other agents time to notice the same change, and to say so.
	leaderDelay = 4 * time.Second
	// repeatDelay paces restarts that change nothing for good, as when another tool rewrites the manifest.
	repeatDelay = time.Minute
)

type upgradeMemory struct {
	// queued is since when the member has been ready to restart.
	queued time.Time
	// lastKey and lastRestart describe the last restart, and failedKey and failedAt the last that was reverted.
	lastKey, failedKey    string
	lastRestart, failedAt time.Time
	// trial is what this agent has seen of one, which an earlier agent may have begun. back is since when the member has voted again.
	trial, outage span
	back          time.Time
	// retryAt puts off the next try at a step of these states that has failed.
	retryAt time.Time
	// locked is true once this claim has taken the lock, and unlocked once none is known to be left from before this agent.
	locked, unlocked bool
}

// span is since when something has lasted, and the runtime's count of exits then.
type span struct {
	since time.Time
	exits int
}

func (in *interpreter) lasts(s *span) (time.Duration, int) {
	if s.since.IsZero() {
		*s = span{in.Now, in.Process.Exits}
	}
	return in.since(s.since), in.Process.Exits - s.exits
}

// startTimeout is how long a start may take.
func (v *View) startTimeout() time.Duration {
	return trialTimeout * time.Duration(1+v.databaseSize()>>30)
}

// planUpgrade finds the state of the member's upgrade.
func (in *interpreter) planUpgrade() {
	u, state := &in.Upgrade, in.Choice.State
	managed := !in.External && in.Self.Disk == Intact
	switch own, hasAgent := in.agent(); {
	case !managed:
	case hasAgent && (own.Key == in.Choice.key || own.Key == ""):
		// Only the agent knows how a trial run of this configuration went.
		in.Change = own.Status.Change
		return
	case in.onTrial():
		in.Change = Change{state.Working.Version, state.Trial.Etcd.Version, Verdict{State: Rolling, Reason: "etcd has been restarted, and has yet to show that it works"}}
	case in.Self.Running || in.DryRun:
		in.Change = in.findChange()
	}
	if in.m.upgrade.queued = cmp.Or(in.m.upgrade.queued, in.Now); u.next == nil {
		in.m.upgrade.queued = time.Time{}
	}
	if !in.busy(ProveProgram) && !in.busy(ProveRescue) {
		u.keep = []record.Etcd{in.m.jobs[ProveProgram].Etcd}
	}
	switch {
	case managed && in.Choice.key == "":
		// What it runs, or should, is unknown.
	case in.onTrial():
		u.State, in.m.upgrade.outage = in.judgeTrial(), span{}
	case in.Voting():
		in.m.upgrade.outage = span{}
		if in.m.warn("rescue", ""); len(in.Base.Steps) == 0 && in.Base.Rule != RuleRequest {
			u.State = in.converge()
		}
		u.settling = managed && (in.runsItsChoice() && !in.isCached() || state.Locked && in.failure() == nil)
	default:
		u.State = in.rescue()
	}
}

const changedAgain = "the configuration changed again before the restarted etcd voted"

func (in *interpreter) judgeTrial() UpgradeState {
	trial, m := in.Choice.State.Trial, &in.m.upgrade
	took, exits := in.lasts(&m.trial)
	in.Upgrade.trialKey = trial.Key
	var fault string
	switch me, answers := in.Probe(in.MemberID()); {
	case answers && !trial.Etcd.Reports(me.Version):
		fault = fmt.Sprintf("etcd %s came up, where %s was expected", me.Version, trial.Etcd.Version)
	case exits >= FailingExits:
		fault = "the restarted etcd keeps exiting: " + in.Process.LastOutput
	case in.Voting(), me.Members != nil && in.Request.Command != "":
		// A command changes the plan, and waits for the trial's end.
		if m.back = cmp.Or(m.back, in.Now); in.Began.Sub(m.back) >= trialSoak {
			return Passed
		}
		in.wake(m.back.Add(trialSoak))
		return OnTrial
	case in.m.etcd.startErr != nil:
		fault = "the restarted etcd did not start: " + in.m.etcd.startErr.Error()
	case trial.Key != in.Choice.key:
		fault = changedAgain
	case took > in.startTimeout():
		fault = fmt.Sprintf("the restarted etcd did not vote within %s", in.startTimeout())
	}
	if m.back, in.Upgrade.reason = (time.Time{}), fault; fault != "" {
		return Reverting
	}
	return OnTrial
}

// converge is the state of a member that votes, and has nothing else to do. takeTurn carries InLine further.
func (in *interpreter) converge() UpgradeState {
	state := in.Choice.State
	if caching := in.cacheEtcd(); caching != Current {
		return caching
	}
	switch {
	case state.Failure != nil && in.failure() == nil:
		return Resuming
	case in.endsDowngrade():
		return EndingDowngrade
	case state.Failure != nil:
		return Halted
	case in.Upgrade.next != nil:
		return InLine
	case in.mayHoldLock():
	case state.Locked:
		return Unlocking
	case in.m.upgrade.unlocked || in.DryRun || in.ask(Need{Reading: ReadLock, Of: in.ClusterID().String()}) != nil:
	case in.seen.Holder == in.MemberID() && !in.seen.HeldFor.IsMaintenance():
		// A command that was killed has left it.
		return Unlocking
	default:
		in.m.upgrade.unlocked = true
	}
	return Current
}

// runsItsChoice reports whether the etcd that answers is the one that a start would run.
func (v *View) runsItsChoice() bool {
	me, _ := v.Probe(v.MemberID())
	e := v.Choice.Etcd
	return e.Exists() && e.Reports(me.Version) && (!v.hasStarted() || v.Choice.State.Started.Etcd.Same(e))
}

// isLastWorking reports whether the chosen etcd has served this data before.
func (v *View) isLastWorking() bool {
	return v.Choice.State.Member == v.MemberID() && v.Choice.State.Working.Same(v.Choice.Etcd)
}

// isCached reports whether the etcd that the member runs is on record and on the volume, or cannot be.
func (in *interpreter) isCached() bool {
	return in.isLastWorking() && (in.Choice.Binaries.Holds(in.Choice.State.Working) || in.m.jobs[CacheEtcd].Err != nil)
}

// cacheEtcd makes the etcd of a voting member the last working one.
func (in *interpreter) cacheEtcd() UpgradeState {
	e, binaries := in.Choice.Etcd, in.Choice.Binaries
	switch {
	case !in.runsItsChoice() || in.DryRun:
		return Current
	case in.isLastWorking() && binaries.Holds(e):
		// If the copy goes missing, it is made again.
		delete(in.m.jobs, CacheEtcd)
		if in.votedFor(settleTime) && slices.Contains(binaries.Linked, binaries.CopyPath(e)) && e.CopySize < in.SpareRoom() {
			in.poll(Task{Kind: UnshareEtcd, Key: fmt.Sprint(e), Etcd: e})
		}
		return Current
	}
	copied, known := in.poll(Task{Kind: CacheEtcd, Key: fmt.Sprint(e.Program, e.Stamp, in.Self.Record.Disk), Etcd: e})
	if !known {
		return Caching
	}
	if in.m.warn("kept etcd", ""); copied.Err != nil {
		in.m.warn("kept etcd", fmt.Sprintf("no copy of etcd %s is kept on the data volume, so the member depends on the installed one: %v", e.Version, copied.Err))
	} else if !binaries.Holds(copied.Etcd) {
		delete(in.m.jobs, CacheEtcd)
		return Caching
	}
	if in.Upgrade.cached = copied.Etcd; in.isLastWorking() && copied.Err != nil {
		return Current
	}
	return Cached
}

// endsDowngrade reports whether a downgrade that this member began is over, or no longer wanted.
func (in *interpreter) endsDowngrade() bool {
	if !in.Choice.State.Downgrade || in.Change.State == Checking {
		return false
	}
	q, _ := in.Quorum()
	to, current := in.versionsOf(q).DowngradeTo, in.Choice.Etcd.Version
	wants := cmp.Or(in.Upgrade.wants, current)
	if to.IsZero() {
		return wants.Minor >= current.Minor
	}
	return wants.Minor > to.Minor
}

// rescue restarts an etcd that serves nobody, and so cannot wait for a roll.
func (in *interpreter) rescue() UpgradeState {
	c, m := in.Choice, &in.m.upgrade
	if in.Base.Rule != RuleIntact || !c.Etcd.Exists() || in.CannotStart.Exists() || in.Staged || in.busy(Defragment) {
		m.outage = span{}
		in.m.warn("rescue", "")
		return Current
	}
	_, hasQuorum := in.Quorum()
	o := Outage{
		Timeout: in.startTimeout(), Unstartable: in.m.etcd.startErr != nil && !in.Self.Running,
		Serving: in.Self.Serving, Listening: in.Self.Serving || len(in.LocalMembers) > 0, Voted: c.State.Member == in.MemberID(), Quorum: hasQuorum,
		Stale: in.stale() != "", Moved: c.last == nil && in.hasStarted(), Differs: true, MovesPeer: c.wanted.PeerURL != in.Spec.PeerURL,
	}
	o.Silent, o.Exits = in.lasts(&m.outage)
	if in.Now.Before(m.retryAt) {
		return Current
	}
	// Finding other settings may run a binary, so that is done only where they would be tried.
	var next restartTo
	if o.Remedy() == TryConfigured {
		next, o.Differs = in.otherSettings()
	}
	switch o.Remedy() {
	case TryConfigured:
		in.Upgrade.next = &next
		return Rescuing
	case StartAgain:
		in.Upgrade.reason = in.stale()
		return Refreshing
	}
	return Current
}

// otherSettings is the configured etcd and spec, if they differ from those that run and have passed a trial run. The minor version stays.
func (in *interpreter) otherSettings() (next restartTo, found bool) {
	current, m := in.Choice.Etcd, in.m.upgrade
	if m.failedKey == in.Choice.key && in.since(m.failedAt) < repeatDelay {
		return next, false
	}
	next = restartTo{etcd: current, spec: in.Choice.wanted, why: "it cannot serve on its last settings, so the configured ones are tried"}
	if in.checkPin(current) == nil {
		next.etcd.Flags = in.Config.Etcd.Flags
	}
	if e, err := in.pinnedEtcd(); err == nil && e.Version.Minor == current.Version.Minor && !e.SameCode(current) {
		next.etcd = e
	}
	if next.etcd.Same(current) && sameSettings(next.spec, in.Spec) {
		return next, false
	}
	verdict := in.prove(ProveRescue, &next)
	if verdict.Stops() && verdict.State != Checking {
		in.m.warn("rescue", "etcd cannot serve, and the configured settings do not help: "+verdict.Reason+"; "+verdict.Next)
	}
	return next, !verdict.Stops()
}
