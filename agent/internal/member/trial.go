package member

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// trialPatience is how long a restarted member has to vote again, and has once more for each GiB of its database.
	trialPatience = 2 * time.Minute
	// trialSoak is how long it must then keep voting.
	trialSoak = time.Second
)

// trialMemory is what this agent has seen of a trial, which an earlier agent may have begun.
type trialMemory struct {
	began, back time.Time
	exits       int
}

// beginTrial restarts etcd. The record names the trial only once the old etcd is gone, so it is never mistaken for the new.
func (p *programs) beginTrial(ctx context.Context, m *Member, v *View, next restart, rescue bool) error {
	m.log.Info("restarting etcd", "from", v.choice.etcd.Version, "to", next.to.Version, "because", next.why)
	defer m.Wake()
	if err := m.Runtime.Stop(ctx); err != nil {
		return err
	}
	crashpoint.Pass("stopping etcd")
	p.roll.lastKey, p.roll.lastRestart = v.choice.key, time.Now()
	p.roll.trial = trialMemory{began: time.Now(), exits: v.Process.Exits}

	trial := &record.Trial{Key: v.choice.key, Etcd: next.to, Rescue: rescue}
	if p.rec.Started.Member == v.memberID() {
		trial.Before = p.rec.Started
	}
	v.Spec = next.spec
	p.use(v, next.to)
	if err := p.save(m, func(r *record.EtcdState) { r.Trial, r.Started = trial, v.run(v.memberID()) }); err != nil {
		return err
	}
	return p.start(ctx, m, v)
}

// judgeTrial ends a trial whose outcome is known, or begins one for a member that serves nobody.
// It reports whether that has made the view out of date.
func (p *programs) judgeTrial(ctx context.Context, m *Member, v *View) (ended bool) {
	if !p.onTrial(v) {
		return p.rescue(ctx, m, v)
	}
	p.outage.since = time.Time{}
	trial, seen := *p.rec.Trial, &p.roll.trial
	if seen.began.IsZero() {
		*seen = trialMemory{began: time.Now(), exits: v.Process.Exits}
	}
	reason := p.trialFault(v)
	switch {
	case reason != "":
		return p.revert(ctx, m, v, reason)
	case !v.Voting():
		seen.back = time.Time{}
		return false
	case seen.back.IsZero():
		seen.back = time.Now()
		time.AfterFunc(trialSoak, m.Wake)
	}
	if v.began.Sub(seen.back) < trialSoak {
		return false
	}
	if p.save(m, func(r *record.EtcdState) {
		r.Member, r.Working, r.Trial, r.Failure = v.memberID(), trial.Etcd, nil, nil
	}) != nil {
		return false
	}
	m.log.Info("etcd is back and votes", "version", trial.Etcd.Version)
	p.roll.trial = trialMemory{}
	p.tidy()
	return true
}

// patience is how long a start may take.
func (v View) patience() time.Duration {
	return trialPatience * time.Duration(1+v.largestDatabase()>>30)
}

// trialFault says why the trial has failed, or "".
func (p *programs) trialFault(v *View) string {
	trial, seen := p.rec.Trial, p.roll.trial
	patience := v.patience()
	switch me, answers := v.Probe(v.memberID()); {
	case answers && !trial.Etcd.Reports(me.Version):
		return fmt.Sprintf("etcd %s came up, where %s was expected", me.Version, trial.Etcd.Version)
	case v.Process.Exits-seen.exits >= decide.FailingExits:
		return "the restarted etcd keeps exiting: " + v.Process.LastOutput
	case v.Voting():
		return ""
	case p.roll.startErr != nil:
		return "the restarted etcd did not start: " + p.roll.startErr.Error()
	case trial.Key != v.choice.key:
		return "the configuration changed again before the restarted etcd voted"
	case time.Since(seen.began) > patience:
		return fmt.Sprintf("the restarted etcd did not vote within %s", patience)
	}
	return ""
}

// revert stops the etcd on trial. The next turn starts the last working one, unless the data has moved beyond it.
func (p *programs) revert(ctx context.Context, m *Member, v *View, reason string) bool {
	key := p.rec.Trial.Key
	err := m.Runtime.Stop(ctx)
	if err == nil {
		err = p.save(m, func(r *record.EtcdState) {
			if !r.Trial.Rescue {
				r.Failure = &record.Failure{Trial: *r.Trial, Reason: reason}
			}
			if r.Trial.Before.Member != 0 {
				r.Started = r.Trial.Before
			}
			r.Trial = nil
		})
	}
	if err != nil {
		m.warn("revert", fmt.Sprintf("cannot go back to the last working etcd: %v", err))
		return false
	}
	m.warn("revert", "")
	m.log.Error("going back to the last working etcd", "because", reason)
	m.health.exitsWhenWell = v.Process.Exits
	p.roll, p.outage = rollMemory{}, outageMemory{failedKey: key, failedAt: time.Now()}
	return true
}

// isKept reports whether the etcd that the member runs is on record and on the shelf, or cannot be.
func (p *programs) isKept(v *View) bool {
	return p.isLastWorking(v) && (p.shelf.Holds(p.rec.Working) || p.keeping.last.err != nil)
}

// keep makes the etcd of a voting member the last working one, and reports whether that must be waited for.
func (p *programs) keep(ctx context.Context, m *Member, v *View) (busy bool) {
	e, shelf, room := v.choice.etcd, p.shelf, v.spareRoom()
	if !p.runsItsChoice(v) {
		return false
	}
	if p.isLastWorking(v) && shelf.Holds(e) {
		if time.Since(m.health.votingSince) > settleTime && shelf.Shared(e) && e.CopySize < room {
			p.keeping.poll(ctx, m, fmt.Sprint("unshare", e), func(context.Context) (record.Etcd, error) { return e, shelf.Unshare(e) })
		}
		return false
	}
	kept := p.keeping.poll(ctx, m, fmt.Sprint(e.Program, e.Stamp), func(context.Context) (record.Etcd, error) { return shelf.Keep(e, room) })
	if !kept.known {
		return true
	}
	if kept.err != nil {
		m.warn("kept etcd", fmt.Sprintf("no copy of etcd %s is kept on the data volume, so the member depends on the installed one: %v", e.Version, kept.err))
	} else {
		m.warn("kept etcd", "")
		p.keeping.stop()
	}
	if p.isLastWorking(v) && kept.err != nil {
		return false
	}
	err := p.save(m, func(r *record.EtcdState) {
		if r.Working.Version.Minor != e.Version.Minor {
			// There was no way back, and the etcd that had failed has come up after all.
			r.Failure = nil
		}
		if r.Member, r.Working = v.memberID(), kept.etcd; r.Started.Member != r.Member {
			// It was running when the agent came.
			r.Started = v.run(r.Member)
		}
		// As the next start would write it, so that it need not.
		r.Started.Etcd = kept.etcd
	})
	if err != nil {
		p.keeping.last = outcome{known: true, etcd: kept.etcd, err: err}
		return false
	}
	m.log.Info("keeping this etcd as the last working one", "version", e.Version)
	p.tidy()
	m.Wake()
	return true
}

// runsItsChoice reports whether the etcd that answers is the one that a start would run.
func (p *programs) runsItsChoice(v *View) bool {
	me, _ := v.Probe(v.memberID())
	e, started := v.choice.etcd, p.rec.Started
	return e.Exists() && e.Reports(me.Version) && (started.Member != v.memberID() || started.Etcd.Same(e))
}

// tidy deletes the copies that are no longer needed.
func (p *programs) tidy() {
	p.rescuing.stop()
	if !p.proof.busy() {
		p.shelf.Prune(p.rec.Working, p.proof.last.etcd)
	}
}
