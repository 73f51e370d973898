package model

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// turn is a round as it stands before a step, or at its end.
type turn struct {
	round   decide.Round
	answers [maxNodes]answer
	// message is what the agent now says, or nil if that is as before; tasks are to begin now.
	message *decide.Message
	tasks   []decide.Task
	step    decide.Step
	// memory is set once there is no step left, and again says whether the loop then looks at once.
	memory *decide.Memory
	again  bool
}

// sequel is all that the next turn follows from.
type sequel struct {
	turn *turn
	err  error
	now  time.Duration
}

func (c *roller) newTurn(r *decide.Round, s *sight) *turn {
	c.looks++
	c.reached[r.View.Upgrade.State] = true
	if p := r.Plan; (p.Action == decide.Wait || p.Action == decide.Refuse) && (p.Reason == "" || p.Next == "") {
		c.breaks("law 10: rule %s does not say why, or what to do next", p.Rule)
	}
	return c.goOn(&turn{round: *r, answers: s.answers, tasks: r.Plan.Tasks}, s.now)
}

// goOn publishes the round and takes its next step from it, as the loop does.
func (c *roller) goOn(t *turn, now time.Duration) *turn {
	r, more := &t.round, false
	if r.View.Complete() {
		message := r.Message(decide.Message{})
		// The rest of a status is for people.
		maintenance := decide.Maintenance{State: message.Status.Maintenance.State, Answers: message.Status.Maintenance.Answers}
		message.Status = decide.Status{Member: message.Status.Member, Phase: message.Status.Phase, Maintenance: maintenance}
		message.Settings = nil
		t.message = keep(c.pool, message)
	}
	if t.step, more = r.Next(); !more {
		t.again = r.End(epoch.Add(now)) == 0
		t.memory = keep(c.pool, r.Memory)
	} else if c.Tamper != nil {
		c.Tamper(&t.step)
	}
	return t
}

func (c *roller) beginTurn(w *rollWorld, i int, t *turn) {
	if v := &t.round.View; c.story != nil && v.Complete() {
		decision := fmt.Sprintf("%s decides to %s (upgrade %q, claim %q): %s", name(i), t.round.Plan.Action, v.Upgrade.State, v.Turn.Claim.Reason, t.round.Plan.Reason)
		if decision != c.told[i] {
			c.tell("%s", decision)
		}
		c.told[i] = decision
	}
	c.enter(w, i, t)
}

func (c *roller) enter(w *rollWorld, i int, t *turn) {
	m := &w.members[i]
	if t.message != nil {
		c.publish(w, i, t.message)
	}
	for _, task := range t.tasks {
		c.beginTask(w, i, t, task)
	}
	if m.turn = t; t.memory != nil {
		m.turn, m.memory, m.rested = nil, t.memory, m.rested && !t.again
	}
}

func (c *roller) publish(w *rollWorld, i int, message *decide.Message) {
	m := &w.members[i]
	if old := m.message; old != message && (old.Turn != message.Turn || old.Status.Phase != message.Status.Phase || !reflect.DeepEqual(old.Report, message.Report)) {
		rested := m.rested
		w.stir()
		m.rested = rested
	}
	m.message = message
}

// takeStep is member/apply.
func (c *roller) takeStep(w *rollWorld, i int) {
	m, t := &w.members[i], w.members[i].turn
	c.tell("    %s: %s", name(i), t.step.Text)
	key := sequel{t, c.apply(w, i, t), w.now}
	outcome := decide.Outcome{Err: key.err}
	if key.err != nil {
		c.tell("    that fails: %v", key.err)
	} else if outcome.Record, outcome.EtcdState = stored(t); outcome.Record != nil {
		m.record = keep(c.pool, *outcome.Record)
	}
	if outcome.EtcdState != nil {
		m.state = keep(c.pool, *outcome.EtcdState)
	}
	if c.sequels[key] == nil {
		next := &turn{round: t.round, answers: t.answers}
		next.tasks = next.round.After(t.step, outcome, epoch.Add(w.now))
		c.sequels[key] = c.goOn(next, w.now)
	}
	c.enter(w, i, c.sequels[key])
}

// stored are the records that a step writes.
func stored(t *turn) (*record.Volume, *record.EtcdState) {
	switch s, v := &t.step, &t.round.View; s.Effect {
	case decide.SaveRecord:
		return &s.Record, nil
	case decide.SaveEtcdState:
		return nil, &s.State
	case decide.StageLearner:
		return &s.Record, new(v.Assigning(s.Record.Launch.MemberID, v.Choice.NewMember))
	case decide.StartEtcd:
		state, _ := v.Starting()
		return nil, &state
	}
	return nil, nil
}

var errUnfit = errors.New("etcd cannot run like that")

func (c *roller) apply(w *rollWorld, i int, t *turn) error {
	m, s, v := &w.members[i], &t.step, &t.round.View
	switch s.Effect {
	case "", decide.SaveRecord, decide.SaveEtcdState, decide.IssueCertificates, decide.OpenPort, decide.DropScratch:
	case decide.ProveEtcd:
		if programOf(s.Proof.Spec, "").fate() == failsTrialRun {
			return errUnfit
		}
	case decide.StageLearner:
		m.staged = s.Record.Launch.MemberID
		c.checkNewMember(i, t)
	case decide.SetAside:
		m.wal, m.data = 0, 0
	case decide.Activate:
		m.wal, m.staged = m.staged, 0
	case decide.StartEtcd:
		if _, err := v.Starting(); err != nil || !m.has(v.Choice.Etcd) {
			return errUnfit
		}
		m.phase, m.program = starting, programOf(v.Spec, m.setting.program().trust)
		c.checkStart(w, i, v)
	case decide.StopEtcd:
		served := w.serves(i) && t.answers[i].list != nil
		if m.phase = down; served && !m.paused.IsMaintenance() {
			c.checkPause(w, i, i, decide.Restarting, t, m.overtaken)
		}
	case decide.PruneBinaries:
		m.copies = keep(c.pool, slices.DeleteFunc(slices.Clone(valueOf(m.copies)), func(e record.Etcd) bool {
			return !slices.ContainsFunc(s.Keep, func(kept record.Etcd) bool { return kept.Version == e.Version })
		}))
	case decide.CloseRequest:
		m.request = nil
	case decide.HandOver:
		return w.handOver(t, s.Member.ID)
	case decide.TakeLock:
		err := c.takeLock(w, i, t, s.Lock)
		if m.leased = err == nil; m.leased && s.Lock.Reason.IsMaintenance() {
			c.lockedForMaintenance(w, i, t)
		}
		return err
	case decide.ReleaseLock:
		if m.leased {
			w.revoke(i, t, 0)
		}
		if m.leased = false; s.Lock.Reason.Lasts() {
			return w.unlock(t, s.Lock.Member)
		}
	default:
		return c.call(w, i, t)
	}
	return nil
}

// has reports whether an etcd is installed, or kept on the volume.
func (m *machine) has(e record.Etcd) bool {
	return e.Version == settings[m.setting].version || m.keeps(e)
}

func (m *machine) keeps(e record.Etcd) bool {
	return slices.ContainsFunc(valueOf(m.copies), func(kept record.Etcd) bool { return kept.Version == e.Version })
}

// beginTask is the loop's: a task goes on if it has the same key, and gives way if not.
func (c *roller) beginTask(w *rollWorld, i int, t *turn, task decide.Task) {
	m := &w.members[i]
	same := func(other decide.Task) bool { return other.Kind == task.Kind && other.Key == task.Key }
	switch {
	case task.Kind == decide.FlushHistory, task.Kind == decide.Nudge, task.Kind == decide.Heartbeat, task.Kind == decide.Reelect,
		task.Kind == decide.RenewCertificates, task.Kind == decide.TrimVolume, task.Kind == decide.SaveOnVolume:
		// No decision depends on these.
	case task.Kind == decide.AskAccess, task.Kind == decide.MeasureQuarantine, task.Kind == decide.SampleMetrics:
		// Only warnings depend on these.
	case slices.ContainsFunc(valueOf(m.tasks), same):
	case slices.ContainsFunc(valueOf(m.results), func(r decide.Result) bool { return r.Kind == task.Kind && r.Key == task.Key }):
	case task.Kind == decide.Defragment:
		if m.defrag.of == nil {
			m.defrag.of = t
		}
	case task.Kind == decide.HashData:
		c.deliver(m, hashes(&t.round.View, task))
	case task.Routine || c.exhaustive:
		c.deliver(m, c.work(m, task))
	default:
		m.tasks = new(append(slices.DeleteFunc(slices.Clone(valueOf(m.tasks)), func(other decide.Task) bool { return other.Kind == task.Kind }), task))
	}
}

func (c *roller) endTask(m *member, at int) {
	task := (*m.tasks)[at]
	m.tasks = new(slices.Delete(slices.Clone(*m.tasks), at, at+1))
	c.deliver(m, c.work(m, task))
}

func (c *roller) deliver(m *member, r decide.Result) {
	m.results, m.rested = keep(c.pool, append(slices.Clip(valueOf(m.results)), r)), false
}

// work is member/task, for what concerns only the agent's own machine.
func (c *roller) work(m *member, t decide.Task) decide.Result {
	r := decide.Result{Kind: t.Kind, Key: t.Key}
	switch t.Kind {
	case decide.NoteCAs, decide.SnapshotBeforeChange:
	case decide.Mirror:
		m.root = keep(c.pool, decide.RootDisk{Machine: &t.Machine, Place: &t.Place})
	case decide.InspectEtcd:
		r.Etcd = identified(t.Etcd)
	case decide.ProveProgram, decide.ProveSettings, decide.ProveRestart, decide.ProveRescue:
		if programOf(t.Spec, "").fate() == failsTrialRun {
			r.Err = errUnfit
		} else if t.Cache {
			r.Etcd, r.Err = c.cache(m, t.Etcd)
		}
	case decide.CacheEtcd:
		r.Etcd, r.Err = c.cache(m, t.Etcd)
	default:
		c.breaks("the model of rolls has no task %q", t.Kind)
	}
	return r
}

func (c *roller) cache(m *member, e record.Etcd) (record.Etcd, error) {
	if !m.has(e) {
		return e, errUnfit
	}
	if e = identified(e); !m.keeps(e) {
		m.copies = keep(c.pool, append(slices.Clip(valueOf(m.copies)), record.Etcd{Program: e.Program, Digest: e.Digest}))
	}
	e.CopySize = binarySize
	return e, nil
}

// The stages of a defragmentation.
const (
	handingOver = iota
	locking
	rewriting
	releasing
)

// defragment takes the next stage of that task.
func (c *roller) defragment(w *rollWorld, i int) {
	m := &w.members[i]
	d, r := &m.defrag, decide.Result{Kind: decide.Defragment, PutOff: true}
	switch d.stage {
	case handingOver:
		r.Err = w.handOver(d.of, d.of.round.View.MemberID())
	case locking:
		r.Err = c.takeLock(w, i, d.of, d.of.round.View.Turn.Lock)
		c.tell("    %s: take the lock to defragment: %v", name(i), r.Err)
	case rewriting:
		if c.tell("    %s: defragment", name(i)); m.phase == up {
			served := w.serves(i)
			if m.phase = defragmenting; served {
				c.checkPause(w, i, i, decide.Defragmenting, d.of, d.overtaken)
			}
		}
	case releasing:
		if w.revoke(i, d.of, 0); m.bloated {
			r.Err = errNoAnswer
		}
		r.PutOff = false
	}
	if d.stage, d.overtaken = d.stage+1, false; r.Err != nil || d.stage > releasing {
		*d = defrag{}
		c.deliver(m, r)
	}
}
