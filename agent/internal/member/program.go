package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// programs decides which etcd runs. It belongs to the loop's goroutine.
type programs struct {
	// rec is the shelf's record, read once for each disk. This agent is its only writer.
	shelf datadir.BinaryCache
	disk  record.DiskID
	rec   record.EtcdState
	// unread is why the record is unknown.
	unread error

	inspection, fitness, keeping, snapshot job
	// These are the trial runs of another etcd, of other settings, of the same again, and for a member that serves nobody.
	proof, resettling, reproof, rescuing job

	newcomer newcomerProof
	roll     rollMemory
	outage   outageMemory
	// clientPorts are where the other members' etcds last answered, by host.
	clientPorts map[string]uint16
}

// choice is the etcd that would start now.
type choice struct {
	etcd     record.Etcd
	obstacle decide.Obstacle
	// newcomer is the etcd of a new member, if one is made.
	newcomer record.Etcd
	// key changes whenever anything does that etcd is started with.
	key, trust string
	// last is the spec that the member stays on until a roll, or nil. wanted is the configured one.
	last   *etcd.Spec
	wanted etcd.Spec
	// wantedIsLocal says whether the configured address is this machine's.
	wantedIsLocal decide.Answer
	// next is the restart that the member is ready for, or nil.
	next *restart
	// wants is another minor version that has passed its trial run.
	wants etcd.Version
}

func (v View) memberID() record.ID { return v.Facts.Self.Record.Launch.MemberID }

// load reads the record of a disk that it has yet to read. A command reads it every time, since the agent writes it.
func (p *programs) load(m *Member, v *View) {
	shelf, disk := datadir.BinaryCache{Root: m.root, Dir: m.Cluster.StateDir()}, v.Facts.Self.Record.Disk
	if shelf == p.shelf && disk == p.disk && p.unread == nil && m.daemon() {
		return
	}
	p.shelf, p.disk = shelf, disk
	p.rec, p.unread = shelf.Read()
	warning := ""
	if errors.Is(p.unread, datadir.ErrGarbled) {
		warning, p.unread = p.unread.Error()+"; the version is taken from etcd's own files instead", nil
	}
	m.warn("etcd record", warning)
}

// choose turns v.Spec from the configured one into the one that would start now. For a member with a record it reads no binary and runs none.
func (p *programs) choose(ctx context.Context, m *Member, v *View) {
	if v.Facts.External || v.Facts.Self.Disk == decide.Unavailable {
		return
	}
	if p.unread != nil {
		v.choice.obstacle = decide.Obstacle{
			Reason: p.unread.Error(),
			Next:   "if a later etcdboot wrote it, install that one again; else mend the file, or move it away so that the agent reads etcd's own files instead",
		}
		return
	}
	e0 := m.Cluster.Etcd
	v.choice.trust, _ = m.PKI.TrustDigest()
	v.choice.key = decide.Key(decide.EtcdConfig{Runtime: string(e0.Runtime), Version: e0.Version, Binary: e0.Binary, Image: e0.Image, Manifest: e0.Manifest, Flags: e0.Flags}, p.shelf.Stamp(m.Cluster.Etcd.Binary), v.Spec, v.choice.trust)
	if v.choice.wanted = v.Spec; v.choice.last != nil {
		v.Spec = m.asLastStarted(*v.choice.last, v.Spec)
	}
	e, obstacle := p.pick(ctx, m, v)
	v.choice.obstacle, v.choice.newcomer = obstacle, e
	p.use(v, e)
}

func (p *programs) use(v *View, e record.Etcd) {
	v.choice.etcd = e
	v.Spec.Program, _ = p.shelf.Locate(e)
}

// failure is the failed trial of the present configuration, or nil.
func (p *programs) failure(v *View) *record.Failure {
	if f := p.rec.Failure; f != nil && f.Key == v.choice.key && p.rec.Started.Member == v.memberID() {
		return f
	}
	return nil
}

func (p *programs) onTrial(v *View) bool {
	return p.rec.Trial != nil && p.rec.Started.Member == v.memberID() && v.Facts.Self.Disk == decide.Intact
}

// usable reports whether this runtime could start an etcd now.
func (p *programs) usable(m *Member, e record.Etcd) bool {
	_, found := p.shelf.Locate(e)
	return found && (e.Image != "") == (m.Cluster.Etcd.Runtime == config.RuntimeStaticPod)
}

func (p *programs) pick(ctx context.Context, m *Member, v *View) (record.Etcd, decide.Obstacle) {
	self, working := v.Facts.Self, p.rec.Working
	if p.onTrial(v) {
		return p.rec.Trial.Etcd, decide.Obstacle{}
	}
	var minor etcd.Version
	if self.Disk == decide.Intact || self.Damage.Readable {
		var err error
		if minor, err = p.dataMinor(ctx, m, v); err != nil {
			next := "mend what the reason names, or replace the disk; the agent keeps trying"
			if errors.Is(err, datadir.ErrInUse) {
				next = "stop that etcd, or let this agent reach it"
			}
			return record.Etcd{}, decide.Obstacle{Reason: "the version of the data is unknown: " + err.Error(), Next: next}
		}
	}
	fits := func(e record.Etcd) bool { return (minor.IsZero() || e.Version.Minor == minor.Minor) && p.usable(m, e) }
	if p.rec.Member == v.memberID() && fits(working) {
		return working, decide.Obstacle{}
	}
	if f := p.rec.Failure; f != nil && minor.Minor > working.Version.Minor && fits(f.Etcd) {
		return f.Etcd, decide.Obstacle{}
	}
	var started record.Etcd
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
		return record.Etcd{}, badEtcd(err)
	}
	return record.Etcd{}, decide.Obstacle{
		Reason:    fmt.Sprintf("the data is of etcd %s, which the configured etcd %s must not open, and no other is kept on the volume", minor.Series(), configured.Version),
		Next:      fmt.Sprintf("give this node etcd %s and that etcd.version; once it has voted on that, change the version one minor at a time", minor.Series()),
		Permanent: true,
	}
}

func badEtcd(err error) decide.Obstacle {
	return decide.Obstacle{Reason: err.Error(), Next: "correct 'etcd' in the configuration, or put the binary that it names in place; 'etcdboot plan' checks again", Permanent: true}
}

func checkPin(e record.Etcd, pin string) error {
	if decide.Satisfies(e.Version, pin) {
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
	stored, err := datadir.DataVersion(m.root.Path(m.Cluster.DataDir))
	if known.IsZero() && err != nil {
		return known, err
	}
	known = later(known, stored)
	// Only the WAL may know that a trial raised the version. If it cannot be read, the old etcd finds out by itself.
	if f := p.rec.Failure; f != nil && f.Etcd.Version.Minor > known.Minor {
		logged, _ := datadir.LoggedVersion(m.root.Path(m.Cluster.DataDir))
		known = later(known, logged)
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
func (p *programs) asConfigured(m *Member) record.Etcd {
	c, working := m.Cluster.Etcd, p.rec.Working
	e := record.Etcd{Program: etcd.Program{Flags: c.Flags}}
	switch {
	case c.Runtime == config.RuntimeStaticPod:
		var tagged bool
		if e.Version, tagged = etcd.ImageVersion(c.Image); !tagged {
			e.Version, _ = etcd.ImageRelease(c.Image, c.Version)
			// A release with known faults is left as soon as the configuration allows another.
			if working.Exists() && decide.Satisfies(working.Version, c.Version) && (working.Version.IsSound() || !e.Exists()) {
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
		for _, known := range []record.Etcd{p.rec.Started.Etcd, working} {
			if e.Binary == known.Binary && e.Stamp == known.Stamp {
				e.Version, e.Digest = known.Version, known.Digest
			}
		}
	}
	return e
}

func (p *programs) configured(ctx context.Context, m *Member) (record.Etcd, error) {
	return m.resolve(ctx, p.asConfigured(m))
}

func (t tools) resolve(ctx context.Context, e record.Etcd) (record.Etcd, error) {
	var err error
	switch c := t.Cluster.Etcd; {
	case e.Exists():
	case c.Runtime == config.RuntimeStaticPod:
		e.Version, err = etcd.ImageRelease(c.Image, c.Version)
	default:
		e.Version, err = t.Runtime.Resolve(ctx, e.Program)
	}
	return e, err
}

// isLastWorking reports whether v.Spec's program has served this data before.
func (p *programs) isLastWorking(v *View) bool {
	return !p.onTrial(v) && p.rec.Member == v.memberID() && p.rec.Working.Same(v.choice.etcd)
}

// save stores a changed record. What cannot be stored is not believed either.
func (p *programs) save(m *Member, change func(*record.EtcdState)) error {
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

func (v View) run(id record.ID) record.Run {
	spec := v.Spec
	spec.Program, spec.Proof = etcd.Program{}, etcd.Proof{}
	return record.Run{Member: id, Etcd: v.choice.etcd, Spec: spec, Trust: v.choice.trust}
}

// start runs etcd with the view's spec.
func (p *programs) start(ctx context.Context, m *Member, v *View) error {
	if !v.choice.etcd.Exists() {
		return errors.New(cmp.Or(v.choice.obstacle.Reason, "no etcd has been chosen"))
	}
	// An intact member starts even if nothing can be written.
	p.rec.Started = v.run(v.memberID())
	_ = p.save(m, func(*record.EtcdState) {})
	p.roll.startErr = v.Runtime.Start(ctx, v.Spec)
	return p.roll.startErr
}

// close ends the work in the background.
func (p *programs) close() {
	for _, j := range []*job{&p.inspection, &p.proof, &p.resettling, &p.reproof, &p.rescuing, &p.fitness, &p.keeping, &p.snapshot} {
		j.stop()
	}
}
