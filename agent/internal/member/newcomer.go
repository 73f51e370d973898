package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// newcomerProof is the last trial run for a new member.
type newcomerProof struct {
	key string
	at  time.Time
	err error
}

// installObstacle chooses a new member's etcd, or says why there is none. etcd would check the
// cluster's version itself, but not when it finds a WAL, which the agent writes.
func (p *programs) installObstacle(ctx context.Context, m *Member, v *View) decide.Obstacle {
	q, entering := quorumToEnter(v)
	if !entering {
		return p.proveNewcomer(ctx, m, v, v.choice.etcd)
	}
	c, pin, kept := answering(v, q), m.Cluster.Etcd.Version, p.rec.Working
	keptFits := p.usable(m, kept) && kept.Version.Minor == c.Floor().Minor
	configured, err := p.configured(ctx, m)
	if err == nil {
		err = checkPin(configured, pin)
	}

	var obstacle decide.Obstacle
	if err != nil {
		obstacle = badEtcd(err)
	} else if configured.Version.Minor != c.Floor().Minor {
		if keptFits {
			// The roll then changes the version, with a snapshot and a way back.
			v.choice.newcomer = kept
			return decide.Obstacle{}
		}
		if c.Version, err = m.clusterVersion(ctx, v, q); err != nil {
			return decide.Obstacle{Reason: err.Error(), Next: "run 'etcdboot status'"}
		}
		verdict := c.Admits(configured.Version, pin)
		obstacle = decide.Obstacle{Reason: verdict.Reason, Next: verdict.Next, Permanent: verdict.State == decide.Refused}
		if verdict.Stops() && verdict.Next == "" {
			obstacle.Next = "wait a few seconds"
		}
	}
	if !obstacle.Exists() {
		obstacle = p.proveNewcomer(ctx, m, v, configured)
	}
	v.choice.newcomer = configured
	if obstacle.Exists() && keptFits {
		v.choice.newcomer, obstacle = kept, decide.Obstacle{}
	}
	return obstacle
}

// quorumToEnter prefers another cluster to the member's own, which it may have been recovered from.
func quorumToEnter(v *View) (decide.Quorum, bool) {
	own := v.Facts.Self.Record.Launch.ClusterID
	if i := slices.IndexFunc(v.Facts.Quorums, func(q decide.Quorum) bool { return q.ClusterID != own }); i >= 0 {
		return v.Facts.Quorums[i], true
	}
	return v.Quorum()
}

func answering(v *View, q decide.Quorum) decide.Versions {
	c := v.versionsOf(q)
	c.Members = slices.DeleteFunc(c.Members, func(m decide.MemberVersion) bool { return m.Version.IsZero() })
	return c
}

func (p *programs) proveNewcomer(ctx context.Context, m *Member, v *View, e record.Etcd) decide.Obstacle {
	spec := v.Spec
	spec.Program, _ = p.shelf.Locate(e)
	if _, err := spec.Flags(); err != nil {
		return badEtcd(err)
	}
	serving := v.Facts.Self.Running && e.Same(v.choice.etcd)
	if !m.daemon() || e.BuiltIn && len(e.Flags) == 0 || serving || e.Same(p.rec.Working) {
		return decide.Obstacle{}
	}
	// A cluster that exists already must get its member, whichever clients it shuts out.
	spec.Proof.OlderClients = len(v.Facts.Quorums) == 0 && !v.Facts.Self.Record.Launched() && !v.Facts.Self.Record.Order.Exists() && v.Facts.Store.Trace == decide.No
	last := &p.newcomer
	if key := fmt.Sprint(v.choice.key, e); last.key != key || last.err != nil && time.Since(last.at) > firstRetry {
		err := m.Runtime.Prove(ctx, spec)
		*last = newcomerProof{key, time.Now(), err}
	}
	if last.err != nil {
		return badEtcd(last.err)
	}
	return decide.Obstacle{}
}

// fitSeed chooses the etcd that a recovery's source is restored for: one of its own minor if there is any.
func (p *programs) fitSeed(ctx context.Context, m *Member, v *View, source backup.Snapshot) error {
	candidates := []record.Etcd{v.choice.etcd}
	if configured, err := p.configured(ctx, m); err == nil && checkPin(configured, m.Cluster.Etcd.Version) == nil {
		candidates = append(candidates, configured)
	}
	if p.usable(m, p.rec.Working) {
		candidates = append(candidates, p.rec.Working)
	}
	v.choice.newcomer = v.choice.etcd
	if i := slices.IndexFunc(candidates, func(e record.Etcd) bool { return e.Version.Minor == source.Version.Minor }); i >= 0 {
		v.choice.newcomer = candidates[i]
	}
	if err := CanRestore(source, v.choice.newcomer.Version); err != nil {
		return err
	}
	if o := p.proveNewcomer(ctx, m, v, v.choice.newcomer); o.Exists() {
		return errors.New(o.Reason)
	}
	return nil
}

// CanRestore says why this node has no room for a snapshot, or no etcd that may open it; or nil.
func (v View) CanRestore(s backup.Snapshot) error {
	if err := v.fits(v.Space, "restoring "+s.Name, s.DatabaseSize); err != nil {
		return err
	}
	if v.Change.To.Minor == s.Version.Minor {
		return nil
	}
	return CanRestore(s, v.Spec.Program.Version)
}

// assign binds a staged member to its etcd, before the disk is committed to that member.
func (p *programs) assign(m *Member, v *View, id record.ID) error {
	p.use(v, v.choice.newcomer)
	return p.save(m, func(r *record.EtcdState) {
		*r = record.EtcdState{Member: r.Member, Working: r.Working, Started: v.run(id)}
	})
}
