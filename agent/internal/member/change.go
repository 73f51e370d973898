package member

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const cipherSuites = "cipher-suites"

// restart is a proved change that waits for the member's turn.
type restart struct {
	to   record.Etcd
	spec etcd.Spec
	why  string
	// downgrade is true while etcd's downgrade has yet to be enabled for it.
	downgrade bool
}

// assess compares the member's etcd with the configuration, and adds what follows to the view and its plan.
func (p *programs) assess(ctx context.Context, m *Member, v *View) {
	self := v.Facts.Self
	if v.Facts.External || self.Disk != decide.Intact {
		return
	}
	if own, ok := v.Messages[self.Name]; ok && !m.daemon() {
		// Only the agent knows how a trial run went.
		v.Change = own.Status.Change
	} else if self.Running || !m.daemon() {
		v.Change = p.change(ctx, m, v)
	} else if p.onTrial(v) {
		v.Change = p.trialChange()
	}
	if v.Change.Exists() && v.Plan.Action == decide.Restart {
		v.Plan.Reason += "; " + v.Change.String()
		v.Plan.Next = v.Change.Next
	}
}

func (p *programs) trialChange() decide.Change {
	t := p.rec.Trial
	return decide.Change{From: p.rec.Working.Version, To: t.Etcd.Version, Verdict: decide.Verdict{State: decide.Rolling, Reason: "etcd has been restarted, and has yet to show that it works"}}
}

func (p *programs) change(ctx context.Context, m *Member, v *View) decide.Change {
	current := v.choice.etcd
	change := decide.Change{From: current.Version, To: current.Version}
	me, answers := v.Probe(v.memberID())
	if answers {
		change.From = me.Version
	}
	switch f, o := p.failure(v), v.choice.obstacle; {
	case p.onTrial(v):
		return p.trialChange()
	case f != nil:
		change.To = f.Etcd.Version
		change.Verdict = decide.Verdict{State: decide.Failed, Reason: f.Reason, Next: "correct the configuration; no member is restarted until this node's has changed"}
		return change
	case o.Exists() && answers:
		return decide.Change{From: me.Version, Verdict: decide.Verdict{State: decide.Refused, Reason: o.Reason, Next: o.Next}}
	case o.Exists():
		return decide.Change{}
	}

	var next *restart
	change.To, next, change.Verdict = p.aim(ctx, m, v)
	// New settings must reach etcd even while a new version cannot, and new CAs while new settings cannot.
	for _, lesser := range []struct {
		restart
		proof *job
	}{
		{restart{to: current, spec: v.choice.wanted, why: howItDiffers(v.Spec, v.choice.wanted)}, &p.resettling},
		{restart{to: current, spec: v.Spec, why: p.stale(m, v)}, &p.reproof},
	} {
		if lesser.why == "" || next != nil || change.State == decide.Checking {
			continue
		}
		verdict := p.prove(ctx, m, v, lesser.proof, &lesser.to, lesser.spec)
		if !verdict.Stops() {
			next = &lesser.restart
		} else if !change.Exists() || change.State == decide.Held && verdict.State != decide.Checking {
			change.Verdict = verdict
		}
	}
	v.choice.next = next
	if next != nil && !change.Exists() {
		if change.Verdict = p.roll.waitsFor(v); !change.Exists() {
			change.Verdict = decide.Verdict{State: decide.Queued, Reason: next.why}
		}
	}
	if !change.Exists() {
		return decide.Change{}
	}
	return change
}

// aim finds the restart that takes the member to the configured etcd, or as near as it may go, and why no nearer.
func (p *programs) aim(ctx context.Context, m *Member, v *View) (to etcd.Version, next *restart, verdict decide.Verdict) {
	current, configured := v.choice.etcd, p.asConfigured(m)
	if !configured.SameCode(current) {
		t, shelf, unknown := m.tools, p.shelf, configured
		found := p.inspection.poll(ctx, m, fmt.Sprint(unknown), func(ctx context.Context) (record.Etcd, error) {
			e, err := t.resolve(ctx, unknown)
			if err != nil {
				return e, err
			}
			return shelf.Identify(e)
		})
		if verdict = judged(found, "reading the configured etcd's version"); verdict.Stops() {
			return etcd.Version{}, nil, verdict
		}
		configured = found.etcd
	}
	to = configured.Version
	held := decide.Aim(current.Version, to, m.Cluster.Etcd.Version)
	if pinned, err := etcd.ParseVersion(m.Cluster.Etcd.Version); held.Stops() && err == nil && to == current.Version {
		to = pinned
	}
	target := configured
	if held.Stops() || configured.SameCode(current) {
		target = current
		target.Flags = configured.Flags
	}
	// Flags that were written for a version that is not to be had are not for the kept one.
	if target.Same(current) || held.Stops() && !decide.Satisfies(current.Version, m.Cluster.Etcd.Version) {
		return to, nil, held
	}

	if verdict = p.prove(ctx, m, v, &p.proof, &target, v.choice.wanted); verdict.Stops() {
		if held.Stops() && verdict.State != decide.Checking {
			verdict = held
		}
		return to, nil, verdict
	}
	next = &restart{to: target, spec: v.choice.wanted, why: "etcd.flags have changed"}
	if !target.SameCode(current) {
		next.why = "the new etcd has passed its trial run"
	}
	if target.Version.Minor != current.Version.Minor {
		v.choice.wants = target.Version
		if next.downgrade, verdict = p.checkMinor(ctx, m, v, target.Version); verdict.Stops() {
			return to, nil, verdict
		}
	}
	return to, next, held
}

func judged(o outcome, doing string) decide.Verdict {
	switch {
	case !o.known:
		return decide.Verdict{State: decide.Checking, Reason: doing}
	case o.err != nil:
		return decide.Verdict{State: decide.Refused, Reason: o.err.Error(), Next: "correct 'etcd' in the configuration; the member keeps its last working etcd meanwhile"}
	}
	return decide.Verdict{}
}

// prove tries an etcd with a spec and puts it on the shelf. A member that only looks checks its flags.
func (p *programs) prove(ctx context.Context, m *Member, v *View, j *job, target *record.Etcd, spec etcd.Spec) decide.Verdict {
	e, shelf, t, room := *target, p.shelf, m.tools, v.spareRoom()
	spec.Program, _ = shelf.Locate(e)
	if _, err := spec.Flags(); err != nil || !m.daemon() {
		return judged(outcome{known: true, err: err}, "")
	}
	if verdict := m.vet(ctx, v, spec); verdict.Stops() {
		return verdict
	}
	spec.Proof.OlderClients = e.Flags[cipherSuites] != v.choice.etcd.Flags[cipherSuites]
	isNew := !e.SameCode(v.choice.etcd)
	proved := j.poll(ctx, m, fmt.Sprint(v.choice.key, spec), func(ctx context.Context) (record.Etcd, error) {
		if err := t.Runtime.Prove(ctx, spec); err != nil || !isNew {
			return e, err
		}
		kept, err := shelf.Keep(e, room)
		if err != nil {
			err = fmt.Errorf("cannot copy etcd %s to the data volume: %w", e.Version, err)
		}
		return kept, err
	})
	if isNew && proved.known && proved.err == nil {
		*target = proved.etcd
	}
	return judged(proved, "giving it a trial run")
}

// spareRoom is what the agent may use of the volume without crowding etcd.
func (v View) spareRoom() int64 {
	me, _ := v.Probe(v.memberID())
	return decide.Room{Free: v.Space.Free, Total: v.Space.Total, Tenants: []decide.Tenant{{Database: me.Size}}}.Spare(decide.Replaced)
}

// checkMinor holds a change of minor version against the other members and the data.
func (p *programs) checkMinor(ctx context.Context, m *Member, v *View, to etcd.Version) (downgrade bool, verdict decide.Verdict) {
	from := v.choice.etcd.Version
	q, _ := v.Quorum()
	if !v.Voting() {
		return false, decide.Verdict{State: decide.Waiting, Reason: "the member must vote first", Next: "run 'etcdboot status'"}
	}
	c, err := m.versions(ctx, v, q)
	if err != nil {
		return false, decide.Verdict{State: decide.Checking, Reason: err.Error()}
	}
	if verdict = c.Allows(from, to); verdict.Stops() || to.Minor < from.Minor {
		return c.NeedsDowngrade(to), v.unlessPausing(verdict)
	}

	dataDir, voters := m.root.Path(m.Cluster.DataDir), m.Etcd.Voters(q.ClusterID, v.Probes)
	skipV2 := m.Cluster.Etcd.Flags["v2-deprecation"] == "write-only-skip-check"
	fit := p.fitness.poll(ctx, m, fmt.Sprint(v.choice.key, from), func(ctx context.Context) (record.Etcd, error) {
		switch {
		case from.Minor == 4:
			enabled, err := voters.AuthEnabled(ctx)
			if enabled {
				err = decide.ErrAuthEnabled
			}
			return record.Etcd{}, err
		case from.Minor == 5 && !skipV2:
			key, err := datadir.V2Key(dataDir)
			if key != "" {
				err = fmt.Errorf("%w, such as %.80q", decide.ErrV2Data, key)
			}
			return record.Etcd{}, err
		}
		return record.Etcd{}, nil
	})
	if !fit.known {
		return false, judged(fit, "checking the data")
	}
	return false, decide.Unfit(fit.err)
}

// versionsOf is what the view shows of each member's version.
func (v View) versionsOf(q decide.Quorum) (c decide.Versions) {
	for _, listed := range q.Members {
		probe, _ := v.Probe(listed.ID)
		member := decide.MemberVersion{Name: listed.Label(), Version: probe.Version, Storage: probe.Storage, Wants: v.Messages[listed.Name].Turn.Wants}
		if listed.ID == v.memberID() {
			member.Wants = v.choice.wants
		}
		c.Members, c.DowngradeTo = append(c.Members, member), later(c.DowngradeTo, probe.DowngradeTo)
	}
	return c
}

// versions adds the cluster's version, which takes a call.
func (m *Member) versions(ctx context.Context, v *View, q decide.Quorum) (c decide.Versions, err error) {
	c = v.versionsOf(q)
	c.Version, err = m.clusterVersion(ctx, v, q)
	return c, err
}

func (m *Member) clusterVersion(ctx context.Context, v *View, q decide.Quorum) (version etcd.Version, err error) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	config, err := m.PKI.PeerTLS()
	if err != nil {
		return version, err
	}
	err = errors.New("no voter answers")
	for _, voter := range q.Voters() {
		if voter.Answers && err != nil {
			version, err = m.Etcd.ClusterVersion(ctx, voter.PeerURL, config)
		}
	}
	if err != nil {
		err = fmt.Errorf("cannot read the cluster's version: %w", err)
	}
	return version, err
}

// stale says how the running etcd differs from what a start would run now, or "".
func (p *programs) stale(m *Member, v *View) string {
	if !v.Facts.Self.Running || !v.choice.etcd.Exists() {
		return ""
	}
	now, started := v.run(v.memberID()), p.rec.Started
	if me, ok := v.Probe(now.Member); ok && !now.Etcd.Reports(me.Version) {
		return fmt.Sprintf("etcd %s runs where %s should", me.Version, now.Etcd.Version)
	}
	switch {
	case started.Member != now.Member:
	case !started.Etcd.Same(now.Etcd), !sameSettings(started.Spec, now.Spec):
		return "its settings have changed"
	case started.Trust != now.Trust && now.Trust != "":
		return "the trusted CAs have changed"
	}
	files, _ := m.Runtime.Render(v.Spec)
	for _, f := range files {
		if data, err := os.ReadFile(m.root.Path(f.Path)); errors.Is(err, os.ErrNotExist) || err == nil && !bytes.Equal(data, f.Data) {
			return f.Path + " is not what this agent writes"
		}
	}
	return ""
}
