package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/backup/room"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// leaderDelay gives the other agents time to notice the same change, and to say so.
	leaderDelay = 4 * time.Second
	// repeatDelay paces restarts that change nothing for good, as when another tool rewrites the manifest.
	repeatDelay = time.Minute
)

// rollMemory is what one turn of a roll hands to the next.
type rollMemory struct {
	// queued is since when the member has been ready to restart.
	queued time.Time
	// holder is who had the lock when it was last asked for.
	holder record.ID
	// lastKey and lastRestart describe the last restart.
	lastKey     string
	lastRestart time.Time
	startErr    error
	trial       trialMemory
}

// converge runs on the loop's goroutine while the member is intact and running, and brings etcd to its configuration.
func (p *programs) converge(ctx context.Context, m *Member, v *View) error {
	if !v.Voting() || p.unread != nil || p.onTrial(v) || p.keep(ctx, m, v) {
		return nil
	}
	if p.rec.Failure != nil && p.failure(v) == nil {
		if err := p.save(m, func(r *record.EtcdState) { r.Failure = nil }); err != nil {
			return err
		}
	}
	if err := p.endDowngrade(ctx, m, v); err != nil {
		return err
	}
	if v.choice.next == nil {
		p.roll.queued, p.roll.holder = time.Time{}, 0
	} else if p.roll.queued.IsZero() {
		p.roll.queued = time.Now()
	}
	mayHold := p.rec.Locked && (p.roll.holder == 0 || p.roll.holder == v.memberID())
	switch {
	case p.rec.Failure != nil:
		// Keeping the lock is what stops the others.
		return nil
	case v.choice.next == nil, p.roll.hindrance(v).Stops():
		return p.unlock(ctx, m, v)
	case !mayHold && p.roll.letsOthersGo(v):
		return nil
	}
	if mine, err := p.lock(ctx, m, v); !mine || err != nil {
		return err
	}
	if ready, err := p.saveSnapshot(ctx, m, v); !ready {
		return err
	}
	if v.choice.next.downgrade {
		return p.beginDowngrade(ctx, m, v)
	}
	// The guard ends with the lock, or by itself: a member that is stopping may still answer.
	if _, err := v.clearToPause(ctx); err != nil {
		return err
	}
	return p.beginTrial(ctx, m, v, *v.choice.next, false)
}

// hindrance is why no restart may begin now, whoever has the lock.
func (r *rollMemory) hindrance(v *View) decide.Verdict {
	q, _ := v.Quorum()
	if !v.Voting() {
		return decide.Verdict{State: decide.Waiting, Reason: "the member must vote first", Next: "run 'etcdboot status'"}
	}
	for _, peer := range v.peerTurns() {
		if peer.Halted != "" {
			return decide.Verdict{
				State: decide.Waiting, Reason: fmt.Sprintf("the roll has stopped, because %s did not come back: %s", peer.name, peer.Halted),
				Next: "correct the configuration on every node, and on " + peer.name + " last: that lets the roll go on",
			}
		}
	}
	if err := q.CanPause(v.memberID()); err != nil {
		return v.unlessPausing(decide.Verdict{
			State: decide.Waiting, Reason: "stopping this member would cost the quorum: " + err.Error(), Next: "run 'etcdboot status', and repair or replace what is down",
		})
	}
	if r.lastKey == v.choice.key && v.choice.next.to.Same(v.choice.etcd) && sameSettings(v.choice.next.spec, v.Spec) && time.Since(r.lastRestart) < repeatDelay {
		return decide.Verdict{State: decide.Waiting, Reason: v.choice.next.why + ", right after a restart", Next: "find what else changes etcd's files; overrides belong in /etc/etcdboot/config.d"}
	}
	return decide.Verdict{}
}

// waitsFor says what a member that is ready to restart waits for, if anything.
func (r *rollMemory) waitsFor(v *View) decide.Verdict {
	q, _ := v.Quorum()
	verdict := r.hindrance(v)
	if holder, listed := q.Member(r.holder); listed && holder.ID != v.memberID() && verdict.State != decide.Waiting {
		verdict = decide.Verdict{State: decide.Queued, Reason: holder.Label() + " has its turn"}
		if _, answers := v.Messages[holder.Name]; !answers {
			verdict = decide.Verdict{
				State: decide.Waiting, Reason: holder.Label() + " holds the lock " + client.RollKey + ", and its agent does not answer",
				Next: "start that agent, or remove the member with 'etcdboot leave " + holder.Label() + "'",
			}
		}
	}
	switch voters := len(q.Voters()); {
	case verdict.Stops():
	case voters > 1 && v.leads():
		verdict = decide.Verdict{State: decide.Queued, Reason: v.choice.next.why + ", and the leader goes last"}
	case voters <= 2:
		verdict = decide.Verdict{State: decide.Queued, Reason: v.choice.next.why + "; with fewer than three voters that is a short outage"}
	}
	return verdict
}

// letsOthersGo reports whether asking for the lock is pointless, or would put the leader before a follower.
func (r *rollMemory) letsOthersGo(v *View) bool {
	return slices.ContainsFunc(v.peerTurns(), func(t peerTurn) bool {
		return t.Busy != "" || v.leads() && (t.Queued || time.Since(r.queued) < leaderDelay)
	})
}

// lock reports whether it is this member's turn, by a view that was made after it became so.
func (p *programs) lock(ctx context.Context, m *Member, v *View) (mine bool, err error) {
	q, _ := v.Quorum()
	if err := p.save(m, func(r *record.EtcdState) { r.Locked = true }); err != nil {
		return false, err
	}
	p.roll.holder, err = m.Etcd.Voters(q.ClusterID, v.Probes).Lock(ctx, v.memberID())
	switch {
	case errors.Is(err, client.ErrNoWrites):
		// A larger quota is a way out of NOSPACE, so the agents' word must do. It does while all of them answer.
		if len(v.peerTurns()) < len(q.Members)-1 {
			return false, fmt.Errorf("take the lock %s: %w; and not every member's agent answers", client.RollKey, err)
		}
	case err != nil:
		return false, fmt.Errorf("take the lock %s: %w", client.RollKey, err)
	case p.roll.holder != v.memberID():
		m.release(decide.Restarting)
		return false, nil
	}
	return m.claim(v, decide.Restarting), nil
}

func (p *programs) unlock(ctx context.Context, m *Member, v *View) error {
	m.release(decide.Restarting)
	if !p.rec.Locked {
		return nil
	}
	q, _ := v.Quorum()
	if err := m.Etcd.Voters(q.ClusterID, v.Probes).Unlock(ctx, v.memberID()); err != nil {
		return fmt.Errorf("release the lock %s: %w", client.RollKey, err)
	}
	defer m.Wake()
	v.wakePeers()
	return p.save(m, func(r *record.EtcdState) { r.Locked = false })
}

// saveSnapshot reports whether the snapshot is there that the first member to change its version takes.
func (p *programs) saveSnapshot(ctx context.Context, m *Member, v *View) (ready bool, err error) {
	q, _ := v.Quorum()
	to, c := v.choice.next.to.Version, v.versionsOf(q)
	if !c.DowngradeTo.IsZero() || slices.ContainsFunc(c.Members, func(m decide.MemberVersion) bool { return m.Version == to }) {
		return true, nil
	}
	view, file := *v, p.shelf.SnapshotPath()
	saved := p.snapshot.poll(ctx, m, fmt.Sprint(v.choice.key, p.roll.queued), func(ctx context.Context) (record.Etcd, error) {
		return record.Etcd{}, m.snapshotBeforeChange(ctx, view, file)
	})
	if saved.err != nil {
		return false, fmt.Errorf("save a snapshot first: %w", saved.err)
	}
	return saved.known, nil
}

func (m *Member) snapshotBeforeChange(ctx context.Context, v View, file string) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	hashes := v.CompareHashes(ctx)
	source, err := v.SnapshotSource(hashes)
	if err != nil {
		return err
	}
	if v.Store != nil {
		s, err := v.SaveSnapshotAfter(ctx, hashes, "upgrade")
		if err == nil {
			m.log.Info("saved a snapshot", "name", s.Name, "revision", s.Revision)
			return nil
		}
		m.log.Warn("the backup store took no snapshot; trying the data volume", "error", err)
	}
	if source.Size > v.spareRoom() {
		return fmt.Errorf("the data volume cannot spare %s; enlarge it, or give the cluster a backup.store that works", text.Bytes(source.Size))
	}
	conn, err := v.Etcd.Dial(source.Address)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	guard := room.Guard{Root: m.root, Clusters: []config.Cluster{v.Cluster}}
	if err = backup.StreamBeside(ctx, pb.NewMaintenanceClient(conn), m.root.Path(file), guard); err == nil {
		m.log.Info("saved a snapshot", "path", file)
	}
	return err
}

func (p *programs) beginDowngrade(ctx context.Context, m *Member, v *View) error {
	q, _ := v.Quorum()
	if err := p.save(m, func(r *record.EtcdState) { r.Downgrade = true }); err != nil {
		return err
	}
	to := v.choice.next.to.Version
	if err := m.Etcd.Voters(q.ClusterID, v.Probes).EnableDowngrade(ctx, to); err != nil {
		return fmt.Errorf("enable etcd's downgrade to %s: %w", to.Series(), err)
	}
	m.log.Info("enabled etcd's downgrade", "to", to.Series())
	return nil
}

// endDowngrade cancels a downgrade that this member began and no longer wants. etcd ends a finished one itself.
func (p *programs) endDowngrade(ctx context.Context, m *Member, v *View) error {
	if !p.rec.Downgrade || v.Change.State == decide.Checking {
		return nil
	}
	q, _ := v.Quorum()
	to, wants := v.versionsOf(q).DowngradeTo, v.choice.wants
	if wants.IsZero() {
		wants = v.choice.etcd.Version
	}
	switch {
	case to.IsZero() && wants.Minor < v.choice.etcd.Version.Minor, !to.IsZero() && wants.Minor <= to.Minor:
		return nil
	case !to.IsZero():
		if err := m.Etcd.Voters(q.ClusterID, v.Probes).CancelDowngrade(ctx); err != nil {
			return fmt.Errorf("cancel etcd's downgrade: %w", err)
		}
		m.log.Info("cancelled etcd's downgrade", "to", to.Series())
	}
	return p.save(m, func(r *record.EtcdState) { r.Downgrade = false })
}
