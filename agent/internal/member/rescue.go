package member

import (
	"context"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
)

// outageMemory is what the loop has seen of an intact member that does not vote.
type outageMemory struct {
	// since is when that began, and exits the runtime's count then.
	since time.Time
	exits int
	// failedKey and failedAt describe the last trial that was reverted.
	failedKey string
	failedAt  time.Time
}

// rescue restarts an etcd that serves nobody, and so cannot wait for a roll. It reports whether it has.
func (p *programs) rescue(ctx context.Context, m *Member, v *View) (restarted bool) {
	f, seen := v.Facts, &p.outage
	meantToRun := v.Plan.Rule == decide.RuleIntact && v.choice.etcd.Exists() && !f.CannotStart.Exists() && !f.Staged
	if !meantToRun || v.Voting() || m.Message().Turn.Busy == decide.Defragmenting {
		seen.since = time.Time{}
		m.warn("rescue", "")
		return false
	}
	if seen.since.IsZero() {
		seen.since, seen.exits = time.Now(), v.Process.Exits
	}
	_, hasQuorum := v.Quorum()
	stale := p.stale(m, v)
	o := decide.Outage{
		Silent: time.Since(seen.since), Patience: v.patience(), Exits: v.Process.Exits - seen.exits, Unstartable: p.roll.startErr != nil && !f.Self.Running,
		Serving: f.Self.Serving, Listening: f.Self.Serving || len(f.LocalMembers) > 0, Voted: p.rec.Member == v.memberID(), Quorum: hasQuorum,
		Stale: stale != "", Moved: v.choice.last == nil && p.rec.Started.Member == v.memberID(),
		Differs: true, MovesPeer: v.choice.wanted.PeerURL != v.Spec.PeerURL,
	}
	// Finding other settings may run a binary, so that is done only where they would be tried.
	var next restart
	if o.Remedy() == decide.TryConfigured {
		next, o.Differs = p.otherSettings(ctx, m, v)
	}

	var err error
	switch o.Remedy() {
	case decide.LeaveAlone:
		return false
	case decide.TryConfigured:
		err = p.beginTrial(ctx, m, v, next, true)
	case decide.StartAgain:
		m.log.Info("restarting etcd, which is not serving", "because", stale)
		if err = m.Runtime.Stop(ctx); err == nil {
			crashpoint.Pass("stopping etcd")
			err = p.start(ctx, m, v)
		}
	}
	seen.since = time.Time{}
	if err != nil {
		seen.failedKey, seen.failedAt = v.choice.key, time.Now()
		m.warn("rescue", "cannot restart etcd, which is not serving: "+err.Error())
		_ = sleep(ctx, waitingPause)
	}
	return true
}

// otherSettings is the configured etcd and spec, if they differ from those that run and have passed a trial run. The minor version stays.
func (p *programs) otherSettings(ctx context.Context, m *Member, v *View) (next restart, found bool) {
	if p.outage.failedKey == v.choice.key && time.Since(p.outage.failedAt) < repeatDelay {
		return next, false
	}
	current, pin := v.choice.etcd, m.Cluster.Etcd.Version
	next = restart{to: current, spec: v.choice.wanted, why: "it serves nobody on its last settings, and the configuration has others"}
	if decide.Satisfies(current.Version, pin) {
		next.to.Flags = m.Cluster.Etcd.Flags
	}
	if e, err := p.configured(ctx, m); err == nil && checkPin(e, pin) == nil && e.Version.Minor == current.Version.Minor && !e.SameCode(current) {
		next.to = e
	}
	if next.to.Same(current) && sameSettings(next.spec, v.Spec) {
		return next, false
	}
	verdict := p.prove(ctx, m, v, &p.rescuing, &next.to, next.spec)
	if verdict.Stops() && verdict.State != decide.Checking {
		m.warn("rescue", "etcd serves nobody, and the configured settings are no way out: "+verdict.Reason+"; "+verdict.Next)
	}
	return next, !verdict.Stops()
}
