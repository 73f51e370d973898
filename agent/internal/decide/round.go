package decide

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Outcome is what a step came to.
type Outcome struct {
	Err error
	// Warning is a failure that did not stop it.
	Warning error
	// Record and EtcdState are those that it has stored, or nil.
	Record    *record.Volume
	EtcdState *record.EtcdState
	// MountOptions are those that the volume was mounted with.
	MountOptions string
	Renewal      Renewal
	Callers      []Caller
	// Blame is what a seed that was not built says of its source, and Damaged the snapshot or segment that was found so.
	Blame   Blame
	Damaged string
}

// Round is a plan that is being carried out. It keeps the view and the memory up to date with each step.
type Round struct {
	View   View
	Memory Memory
	Plan   Plan

	queue []Step
	// failed is the step that the round will be remembered for, if err is set.
	failed Step
	err    error
}

// Begin decides on a view, for which Interpret has returned the memory.
func Begin(v View, m Memory) *Round {
	r := &Round{View: v, Memory: m, Plan: Decide(&v)}
	if r.queue = r.Plan.Steps; v.Complete() {
		r.fixStatus()
	}
	return r
}

// Next returns the step to take now, if there is one.
func (r *Round) Next() (step Step, ok bool) {
	if ok = len(r.queue) > 0; ok {
		step, r.queue = r.queue[0], r.queue[1:]
	}
	return step, ok
}

// After takes in a step's outcome, and returns the tasks that must begin before the next.
func (r *Round) After(step Step, o Outcome, now time.Time) []Task {
	v, m := &r.View, &r.Memory
	if o.EtcdState != nil {
		v.Choice.State, m.etcd.state = *o.EtcdState, *o.EtcdState
	}
	if r.prepared(step, o, now) {
		return nil
	}
	if step.Effect == StartEtcd {
		// An intact member starts even if nothing can be written.
		m.warnErr("etcd record", o.Warning)
		v.Self.Running, m.place.running = o.Err == nil, o.Err == nil
		m.etcd.started, m.etcd.startErr, m.etcd.newLearner = now, o.Err, r.Plan.has(StageLearner)
	}
	if o.Err != nil {
		r.fail(step, o, now)
		return nil
	}
	switch step.Effect {
	case StartEtcd:
		return r.hasten()
	case StopEtcd:
		v.Self.Running, v.Self.Serving, m.place.running = false, false, false
	case Activate:
		m.health.exitsWhenWell = v.Process.Exits
	case TakeLock:
		if m.upgrade.locked = step.Lock.Reason == Restarting; step.Lock.Reason.IsMaintenance() {
			m.maintenance.locked, m.maintenance.lockedFor, m.maintenance.lockedAt = step.Lock.Pause, m.maintenance.request.Asking, now
		}
	case ReleaseLock:
		m.upgrade.unlocked, m.peers.news = true, true
	case SaveEtcdState:
		r.savedState(now)
	case StageFounder, StageLearner, StageSeed:
		m.warnErr("scratch", o.Warning)
		v.use(o.EtcdState.Started.Etcd)
		v.Self.Disk, v.Self.Damage, v.Self.Position = Intact, record.Damage{}, Position{}
	}
	if o.Record == nil {
		return nil
	}
	return r.recorded(*o.Record)
}

// prepared takes in the outcome of a step of preparation, whose failure is a fact for the next look.
func (r *Round) prepared(step Step, o Outcome, now time.Time) bool {
	switch m := &r.Memory; step.Effect {
	case FormatVolume, MountVolume:
		if m.place.mountErr = o.Err; o.Err == nil {
			m.place.options = &o.MountOptions
			m.warnErr("mount options", o.Warning)
		}
	case LinkData:
		m.place.linkErr = o.Err
	case NoteFirstBoot:
		m.warnErr("first boot", o.Err)
	case DropScratch:
		m.warnErr("scratch", o.Err)
	case IssueCertificates:
		m.renewed(o.Renewal, now)
		m.certs.checked, m.certs.issued = now, true
	case OpenPort:
		if m.certs.listening = r.View.Listen; o.Err != nil {
			m.certs.listening, m.certs.knocked = "", now
			m.portFailed(o.Err)
		}
	case HearPeers:
		m.lookout.heard, m.lookout.hearErr, m.lookout.quiet = o.Callers, o.Err, o.Err == nil && len(o.Callers) == 0
	case ProveEtcd:
		if m.etcd.proof, m.etcd.proved = (FailedProof{Key: step.Proof.Key}), now; o.Err != nil {
			m.etcd.proof.Reason, m.etcd.proof.NoRoom = o.Err.Error(), errors.Is(o.Err, etcd.ErrNoTrialRoom)
		}
	default:
		return false
	}
	return true
}

func (r *Round) recorded(rec record.Volume) []Task {
	v := &r.View
	v.Self.Record, v.Unrecorded = rec, false
	switch {
	case rec.Invalidated.Reason != "":
		v.Self.Disk, v.Self.Damage = Lost, rec.Invalidated
	case rec.Proposal.Exists() && v.Self.Position.Index == 0 && v.Self.Disk != Blank:
		// Peers must not compare survivors before this one's position has been read.
		v.Unrecorded = true
	}
	if t, due := v.mirrorTask(&r.Memory); due {
		return []Task{t}
	}
	return nil
}

// savedState follows the upgrade into the state that its record now shows.
func (r *Round) savedState(now time.Time) {
	v, m := &r.View, &r.Memory
	m.warn("etcd record", "")
	switch state, u := v.Choice.State, &m.upgrade; {
	case state.Trial != nil && (v.Upgrade.State == Switching || v.Upgrade.State == Rescuing):
		u.lastKey, u.lastRestart, u.trial, u.back = v.Choice.key, now, span{now, v.Process.Exits}, time.Time{}
		v.Spec = v.Upgrade.next.spec
		v.use(state.Trial.Etcd)
	case v.Upgrade.State == Passed:
		u.trial, u.back = span{}, time.Time{}
		delete(m.jobs, ProveRescue)
	case v.Upgrade.State == Reverting:
		*u = upgradeMemory{failedKey: v.Upgrade.trialKey, failedAt: now, unlocked: u.unlocked}
		m.health.exitsWhenWell, m.etcd.startErr = v.Process.Exits, nil
	}
}

// fail drops the rest of the plan, but for what must happen all the same.
func (r *Round) fail(step Step, o Outcome, now time.Time) {
	m, rest := &r.Memory, r.queue
	if r.queue = nil; r.err == nil || r.failed.Effect == SaveRecord && r.Plan.Rule == RuleIntact {
		r.failed, r.err = step, o.Err
	}
	switch state := r.View.Upgrade.State; {
	case step.Effect == SaveRecord && r.Plan.Rule == RuleIntact:
		// Keeping the record current is no condition for an intact member to run.
		r.queue = rest
	case step.Effect == SaveRecord && (step.Record.Superseded || step.Record.Invalidated.Reason != ""):
		// Such data must not be served, even if the reason cannot be recorded.
		r.queue = []Step{stopEtcd}
	case step.Effect == StageSeed:
		if m.seed = (SeedFailure{Proposal: step.Seed.Proposal.Token, Reason: o.Err.Error(), Blame: o.Blame}); o.Damaged != "" {
			m.store.damaged = append(slices.Clip(m.store.damaged), o.Damaged)
		}
	case state == Rescuing || state == Refreshing:
		m.upgrade.failedKey, m.upgrade.failedAt, m.upgrade.retryAt = r.View.Choice.key, now, now.Add(steadyPause)
	case len(rest) > 0 && rest[0].Effect == ReleaseLock && step.Effect != TakeLock:
		r.queue = rest[:1]
	}
}

const (
	// steadyPause is the longest that a healthy member goes without looking.
	steadyPause = 3 * time.Second
	// A loop that gets nowhere pauses for firstPause, and then ever longer.
	firstPause = 5 * time.Millisecond
	// eagerPause is the limit while etcd itself is about to be ready; waitingPause while anything else is awaited.
	eagerPause   = 200 * time.Millisecond
	waitingPause = time.Second
	// costlyPause is the limit after a recovery has failed.
	costlyPause = time.Minute
)

// paceMemory keeps a loop that gets nowhere from spinning.
type paceMemory struct {
	// situation is what the last round came to, and repeats how many in a row have.
	situation string
	repeats   int
	failure   string
	// preparations counts the rounds in a row whose look was incomplete.
	preparations int
}

// maxPreparations is more than any boot needs.
const maxPreparations = 8

func (p *paceMemory) backOff(situation string, first, limit time.Duration) time.Duration {
	if situation != p.situation {
		p.situation, p.repeats = situation, 0
	}
	p.repeats++
	// It grows by a half, so that the wait overshoots what it waits for by no more than that.
	pause := first
	for i := 1; i < p.repeats && pause < limit; i++ {
		pause += pause / 2
	}
	return min(pause, limit)
}

// End says how long the loop may pause before its next look.
func (r *Round) End(now time.Time) time.Duration {
	v, pace := &r.View, &r.Memory.pace
	if v.Upgrade.State == Refreshing || v.Upgrade.State == Rescuing {
		r.Memory.upgrade.outage = span{}
	}
	if pace.preparations++; v.Complete() {
		pace.preparations = 0
	} else if r.err == nil && pace.preparations < maxPreparations {
		return 0
	}
	if pace.failure = v.Upgrade.failure; r.err != nil {
		pace.failure = ExplainDenial(fmt.Sprintf("cannot %s: %v", r.failed.Text, r.err))
		if _, denied := Denial(pace.failure); r.failed.Effect == AddLearner && r.Plan.Next != "" && !denied {
			pace.failure += "; " + r.Plan.Next
		}
	}
	pause := r.pause()
	for _, at := range []time.Time{v.wakeAt, v.startAt} {
		if !at.IsZero() && r.err == nil && !at.Before(v.Began) {
			pause = min(pause, max(at.Sub(now), 0))
		}
	}
	return pause
}

func (r *Round) pause() time.Duration {
	v, pace, steps := &r.View, &r.Memory.pace, r.Plan.Steps
	switch effect := r.failed.Effect; {
	case effect == StageSeed && !r.failed.Seed.Retried(r.Memory.seed):
		// The next look goes on to another source.
		pace.failure = ""
		return 0
	case effect == StageSeed:
		return pace.backOff(pace.failure, time.Second, costlyPause)
	case effect == Promote, effect == AddLearner, effect == RemoveMember, effect == TakeLock && !r.failed.Lock.Reason.Lasts():
		return pace.backOff(pace.failure, firstPause, eagerPause)
	case r.err != nil:
		return pace.backOff(pace.failure, eagerPause, steadyPause)
	case len(steps) > 0:
		// Steps that succeed and yet come back must not make a hot loop either.
		if pause := pace.backOff(fmt.Sprint(r.Plan.Rule, v.Upgrade.State, steps[0].Text, len(steps)), firstPause, waitingPause); pace.repeats > 2 {
			return pause
		}
		return 0
	case v.Now.Before(v.startAt):
		return lastRestart
	case v.Voting() && len(v.Base.Steps) == 0:
		return pace.backOff("voting", steadyPause, steadyPause)
	case r.Plan.Action == Restart && len(v.Quorums) > 0:
		return pace.backOff("catching up", firstPause, eagerPause)
	}
	return pace.backOff(string(r.Plan.Rule), firstPause, waitingPause)
}

// Failure is the step that last failed, while it keeps failing.
func (r *Round) Failure() string { return r.Memory.pace.failure }

// Timeout is how long a step may take before the loop counts as stuck.
func (s Step) Timeout() time.Duration {
	switch s.Effect {
	case FormatVolume, MountVolume, StageSeed:
		// A check of the filesystem, or a restore, takes as long as the data is large.
		return 12 * time.Hour
	case ProveEtcd, StartEtcd, StopEtcd, DropScratch:
		return 15 * time.Minute
	case IssueCertificates, StageFounder, StageLearner:
		return 2 * time.Minute
	}
	return 20 * time.Second
}
