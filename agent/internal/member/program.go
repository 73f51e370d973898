package member

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/upgrade"
)

// programs decides which etcd runs. It belongs to the loop's goroutine.
type programs struct {
	// rec is the shelf's record, read once for each disk. This agent is its only writer.
	shelf upgrade.Shelf
	disk  record.DiskID
	rec   upgrade.Record

	inspection, proof, reproof, fitness, keeping, snapshot job
	newcomer                                               newcomerProof
	roll                                                   rollMemory
}

// choice is the etcd that would start now.
type choice struct {
	etcd     upgrade.Etcd
	obstacle decide.Obstacle
	// newcomer is the etcd of a new member, if one is made.
	newcomer upgrade.Etcd
	// key changes whenever anything does that etcd is started with.
	key, trust string
	// next is the restart that the member is ready for, or nil.
	next *restart
	// wants is another minor version that has passed its trial run.
	wants etcd.Version
}

func (v View) memberID() record.ID { return v.Facts.Self.Record.Launch.MemberID }

// choose fills in v.Spec.Program. For a member with a record it reads no binary and runs none.
func (p *programs) choose(ctx context.Context, m *Member, v *View) {
	if v.Facts.External || v.Facts.Self.Disk == decide.Unavailable {
		return
	}
	shelf := upgrade.Shelf{Root: m.root, Dir: m.Cluster.StateDir()}
	if disk := v.Facts.Self.Record.Disk; shelf != p.shelf || disk != p.disk {
		var err error
		p.shelf, p.disk = shelf, disk
		p.rec, err = shelf.Read()
		m.warnErr("etcd record", err)
	}
	v.choice.trust, _ = m.PKI.TrustDigest()
	v.choice.key = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, m.Cluster.Etcd, shelf.Stamp(m.Cluster.Etcd.Binary), v.Spec, v.choice.trust)))
	if f := p.failure(v); f != nil && f.Before.Member != 0 {
		v.Spec = f.Before.Spec
	}
	e, obstacle := p.pick(ctx, m, v)
	v.choice.obstacle, v.choice.newcomer = obstacle, e
	p.use(v, e)
}

func (p *programs) use(v *View, e upgrade.Etcd) {
	v.choice.etcd = e
	v.Spec.Program, _ = p.shelf.Locate(e)
}

// failure is the failed trial of the present configuration, or nil.
func (p *programs) failure(v *View) *upgrade.Failure {
	if f := p.rec.Failure; f != nil && f.Key == v.choice.key && p.rec.Started.Member == v.memberID() {
		return f
	}
	return nil
}

func (p *programs) onTrial(v *View) bool {
	return p.rec.Trial != nil && p.rec.Started.Member == v.memberID() && v.Facts.Self.Disk == decide.Intact
}

// usable reports whether this runtime could start an etcd now.
func (p *programs) usable(m *Member, e upgrade.Etcd) bool {
	_, found := p.shelf.Locate(e)
	return found && (e.Image != "") == (m.Cluster.Etcd.Runtime == config.RuntimeStaticPod)
}

func (p *programs) pick(ctx context.Context, m *Member, v *View) (upgrade.Etcd, decide.Obstacle) {
	self, working := v.Facts.Self, p.rec.Working
	if p.onTrial(v) {
		return p.rec.Trial.Etcd, decide.Obstacle{}
	}
	var minor etcd.Version
	if self.Disk == decide.Intact || self.Damage.Readable {
		var err error
		if minor, err = p.dataMinor(ctx, m, v); err != nil {
			return upgrade.Etcd{}, decide.Obstacle{Reason: "the version of the data is unknown: " + err.Error(), Next: "stop that etcd, or let this agent reach it"}
		}
	}
	fits := func(e upgrade.Etcd) bool { return (minor.IsZero() || e.Version.Minor == minor.Minor) && p.usable(m, e) }
	if p.rec.Member == v.memberID() && fits(working) {
		return working, decide.Obstacle{}
	}
	if f := p.rec.Failure; f != nil && minor.Minor > working.Version.Minor && fits(f.Etcd) {
		return f.Etcd, decide.Obstacle{}
	}
	var started upgrade.Etcd
	if p.rec.Started.Member == v.memberID() {
		started = p.rec.Started.Etcd
	}
	if (self.Serving || v.Facts.Stalled) && fits(started) {
		return started, decide.Obstacle{}
	}

	configured, err := p.configured(ctx, m)
	if err == nil && minor.IsZero() {
		err = checkPin(configured, m.Cluster.Etcd.Version)
	}
	switch {
	case err == nil && fits(configured):
		return configured, decide.Obstacle{}
	case !minor.IsZero() && fits(started):
		return started, decide.Obstacle{}
	case (!minor.IsZero() || len(v.Facts.Quorums) > 0) && fits(working):
		return working, decide.Obstacle{}
	case err != nil:
		return upgrade.Etcd{}, badEtcd(err)
	}
	return upgrade.Etcd{}, decide.Obstacle{
		Reason:    fmt.Sprintf("the data is of etcd %s, which the configured etcd %s must not open, and no other is kept on the volume", minor.Series(), configured.Version),
		Next:      fmt.Sprintf("give this node etcd %s and that etcd.version; once it has voted on that, change the version one minor at a time", minor.Series()),
		Permanent: true,
	}
}

func badEtcd(err error) decide.Obstacle {
	return decide.Obstacle{Reason: err.Error(), Next: "correct 'etcd' in the configuration, or put the binary that it names in place; 'etcdboot plan' checks again", Permanent: true}
}

func checkPin(e upgrade.Etcd, pin string) error {
	if upgrade.Satisfies(e.Version, pin) {
		return nil
	}
	return fmt.Errorf("etcd.version is %s, but the configured etcd is %s", pin, e.Version)
}

// dataMinor is the one minor version that may open the member's data, or zero if nothing binds it yet.
func (p *programs) dataMinor(ctx context.Context, m *Member, v *View) (etcd.Version, error) {
	var known etcd.Version
	switch id := v.memberID(); id {
	case p.rec.Member:
		known = p.rec.Working.Version
	case p.rec.Started.Member:
		known = p.rec.Started.Etcd.Version
	}
	if me, ok := v.Probe(v.memberID()); ok {
		return later(known, me.Version), nil
	}
	// The record can be behind: another tool may have upgraded the data, or a reverted trial the cluster.
	stored, err := upgrade.DataVersion(m.root.Path(m.Cluster.DataDir))
	if known.IsZero() && err != nil {
		return known, err
	}
	known = later(known, stored)
	// Only the WAL may know that a trial raised the version, and then the old etcd says so as it exits.
	if f := p.rec.Failure; f != nil && v.Process.Exits > m.health.exitsWhenWell && strings.Contains(v.Process.LastOutput, "downgrade") {
		known = later(known, f.Etcd.Version)
	}
	if q, ok := v.Quorum(); ok && (known.IsZero() || p.rec.Failure != nil) {
		if c, err := m.versions(ctx, v, q); err == nil {
			known = later(known, c.Version)
		}
	}
	return known, nil
}

func later(a, b etcd.Version) etcd.Version {
	if b.Minor > a.Minor {
		return b
	}
	return a
}

// asConfigured is the configured etcd, with its version only where that is known without running anything.
func (p *programs) asConfigured(m *Member) upgrade.Etcd {
	c, working := m.Cluster.Etcd, p.rec.Working
	e := upgrade.Etcd{Program: etcd.Program{Flags: c.Flags}}
	switch {
	case c.Runtime == config.RuntimeStaticPod:
		var tagged bool
		if e.Version, tagged = etcd.ImageVersion(c.Image); !tagged {
			e.Version, _ = etcd.ParseVersion(c.Version)
			if working.Exists() && upgrade.Satisfies(working.Version, c.Version) {
				e.Version = working.Version
			}
		}
		if e.Image = c.Image; e.Exists() {
			e.Image = etcd.ImageFor(c.Image, e.Version)
		}
	case c.Binary == "":
		e.BuiltIn, e.Version = true, etcd.BuiltInVersion()
	default:
		e.Binary, e.Stamp = c.Binary, p.shelf.Stamp(c.Binary)
		for _, known := range []upgrade.Etcd{p.rec.Started.Etcd, working} {
			if e.Binary == known.Binary && e.Stamp == known.Stamp {
				e.Version, e.Digest = known.Version, known.Digest
			}
		}
	}
	return e
}

func (p *programs) configured(ctx context.Context, m *Member) (upgrade.Etcd, error) {
	return m.resolve(ctx, p.asConfigured(m))
}

func (t tools) resolve(ctx context.Context, e upgrade.Etcd) (upgrade.Etcd, error) {
	var err error
	if !e.Exists() {
		e.Version, err = t.Runtime.Resolve(ctx, e.Program)
	}
	if err == nil && t.Cluster.Etcd.Runtime == config.RuntimeStaticPod {
		e.Image = etcd.ImageFor(e.Image, e.Version)
	}
	return e, err
}

// isLastWorking reports whether v.Spec's program has served this data before.
func (p *programs) isLastWorking(v *View) bool {
	return !p.onTrial(v) && p.rec.Member == v.memberID() && p.rec.Working.Same(v.choice.etcd)
}

// save stores a changed record. What cannot be stored is not believed either.
func (p *programs) save(m *Member, change func(*upgrade.Record)) error {
	rec := p.rec
	change(&rec)
	changed, err := p.shelf.Write(rec)
	m.warnErr("etcd record", err)
	if err == nil {
		p.rec = rec
	}
	if changed && err == nil {
		crashpoint.Pass("recording etcd's version and settings")
	}
	return err
}

func (v View) run(id record.ID) upgrade.Run {
	spec := v.Spec
	spec.Program = etcd.Program{}
	return upgrade.Run{Member: id, Etcd: v.choice.etcd, Spec: spec, Trust: v.choice.trust}
}

// start runs etcd with the view's spec.
func (p *programs) start(ctx context.Context, m *Member, v *View) error {
	if !v.choice.etcd.Exists() {
		return errors.New(cmp.Or(v.choice.obstacle.Reason, "no etcd has been chosen"))
	}
	// An intact member starts even if nothing can be written.
	p.rec.Started = v.run(v.memberID())
	_ = p.save(m, func(*upgrade.Record) {})
	p.roll.startErr = v.Runtime.Start(ctx, v.Spec)
	return p.roll.startErr
}

// close ends the work in the background.
func (p *programs) close() {
	for _, j := range []*job{&p.inspection, &p.proof, &p.reproof, &p.fitness, &p.keeping, &p.snapshot} {
		j.stop()
	}
}
