package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// apply runs a plan's steps in order, and stops at the first that fails.
func (m *Member) apply(ctx context.Context, v *View) (failed decide.Step, err error) {
	defer func() { m.tellNews(*v) }()
	var unsaved error
	for _, step := range v.Plan.Steps {
		err := m.applyStep(ctx, v, step)
		switch {
		case err == nil:
			m.log.Info(step.Text, "action", v.Plan.Action)
			crashpoint.Pass(step.Text)
			m.announce(*v)
		case step.Effect == decide.SaveRecord && v.Plan.Rule == decide.RuleIntact:
			// Keeping the record current is no condition for an intact member to run.
			failed, unsaved = step, err
		case step.Effect == decide.SaveRecord && mustNotServe(step.Record):
			return step, errors.Join(err, m.Runtime.Stop(ctx))
		default:
			return step, err
		}
	}
	return failed, unsaved
}

// mustNotServe reports whether etcd has to stop even if the reason cannot be recorded.
func mustNotServe(rec record.Volume) bool { return rec.Superseded || rec.Condemned.Reason != "" }

// freshEnough is the age up to which a view counts as a fresh read.
const freshEnough = 300 * time.Millisecond

// confirmVoters asks again those that a change of voters counts on, if waiting for a silent one has aged their answers.
func (m *Member) confirmVoters(ctx context.Context, v *View, step decide.Step) error {
	if time.Since(v.began) < freshEnough {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	var asked errgroup.Group
	for _, p := range v.Probes {
		if p.ClusterID != step.ClusterID || !p.Answers() || p.MemberID == step.Member.ID && step.Effect == decide.RemoveMember {
			continue
		}
		asked.Go(func() error {
			if again, err := m.Etcd.Probe(ctx, p.Address); err != nil || !again.Answers() || again.MemberID != p.MemberID {
				return fmt.Errorf("the member at %s has just stopped answering", p.Address)
			}
			return nil
		})
	}
	return asked.Wait()
}

func (m *Member) applyStep(ctx context.Context, v *View, step decide.Step) error {
	self := &v.Facts.Self
	voters := m.Etcd.Voters(step.ClusterID, v.Probes)
	if step.Effect == decide.Promote || step.Effect == decide.RemoveMember {
		if err := m.confirmVoters(ctx, v, step); err != nil {
			return err
		}
	}
	switch step.Effect {
	case decide.SaveRecord:
		return m.saveRecord(v, step.Record)
	case decide.StageFounder:
		return m.stage(v, step.Record, step.Record.Members)
	case decide.StageLearner:
		return m.stage(v, step.Record, nil)
	case decide.StageSeed:
		return m.noteSeedFailure(ctx, step.Seed, explainNoRoom(m.stageSeed(ctx, v, step)))
	case decide.SetAside:
		where, err := m.Dir.SetAside(time.Now())
		if where != "" && err == nil {
			m.log.Warn("set the old data aside; 'etcdboot quarantine list' shows it", "path", where)
		}
		return err
	case decide.Activate:
		m.health.exitsWhenWell = v.Process.Exits
		return m.Dir.Activate()
	case decide.StartEtcd:
		m.installReceived()
		err := m.programs.start(ctx, m, v)
		self.Running, m.started, m.newLearner = err == nil, time.Now(), has(v.Plan, decide.StageLearner)
		return err
	case decide.StopEtcd:
		err := m.Runtime.Stop(ctx)
		if err == nil {
			self.Running, self.Serving = false, false
		}
		return err
	case decide.AddLearner:
		return voters.AddLearner(ctx, step.Member.PeerURL)
	case decide.Promote:
		return voters.Promote(ctx, step.Member.ID)
	case decide.RemoveMember:
		if live, _ := v.Probe(step.Member.ID); live.Members != nil {
			return m.removeLive(ctx, v, step)
		}
		return voters.Remove(ctx, step.Member.ID)
	case decide.UpdatePeerURL:
		return voters.UpdatePeerURL(ctx, step.Member.ID, step.Member.PeerURL)
	case decide.HandOver:
		return voters.HandOver(ctx, step.Member.ID)
	case decide.PutTombstone, decide.ClearTombstone:
		return m.setTombstone(ctx, voters.Except(leaving(v, step)), step)
	case decide.CloseRequest:
		request := v.Facts.Request
		request.Closed, request.Refusal = true, step.Refusal
		return m.Dir.SaveRequest(request)
	}
	return fmt.Errorf("unknown effect %q", step.Effect)
}

// leaving is the ID of the member that a tombstone is for, which can no longer write it.
func leaving(v *View, step decide.Step) record.ID {
	if step.Member.Name == v.Facts.Self.Name {
		return v.Facts.Self.Record.Launch.MemberID
	}
	return 0
}

func (m *Member) setTombstone(ctx context.Context, voters client.Voters, step decide.Step) error {
	err := voters.SetTombstone(ctx, step.Member.Name, step.Effect == decide.PutTombstone)
	if errors.Is(err, client.ErrNoWrites) {
		m.log.Warn("no tombstone is left in etcd; take the member out of the configuration, or a blank disk of its name will join", "error", err)
		return nil
	}
	return err
}

func (m *Member) saveRecord(v *View, rec record.Volume) error {
	rec, err := m.Dir.SaveRecord(rec, v.disk.serial)
	if err != nil {
		return err
	}
	self := &v.Facts.Self
	self.Record, v.Facts.Unrecorded = rec, false
	switch {
	case rec.Condemned.Reason != "":
		self.Disk, self.Damage = decide.Lost, rec.Condemned
	case rec.Order.Exists() && self.Position.Index == 0 && self.Disk != decide.Blank:
		// Peers must not compare survivors before this one's position has been read.
		v.Facts.Unrecorded = true
	}
	crashpoint.Pass("recording on the volume")
	m.mirror(v, rec)
	return nil
}

func (m *Member) stage(v *View, rec record.Volume, founders []record.Member) error {
	if err := m.Dir.Stage(rec.Launch, founders); err != nil {
		return err
	}
	return m.recordStaged(v, rec)
}

// recordStaged commits this disk to the staged member.
func (m *Member) recordStaged(v *View, rec record.Volume) error {
	crashpoint.Pass("staging a member")
	staged, err := m.Dir.ReadStaged(v.disk.serial)
	if err != nil {
		return err
	}
	if err := m.programs.assign(m, v, staged.MemberID); err != nil {
		return err
	}
	staged.Token = rec.Launch.Token
	rec.Launch = staged
	if err := m.saveRecord(v, rec); err != nil {
		return err
	}
	self := &v.Facts.Self
	self.Disk, self.Damage, self.Position = decide.Intact, record.Damage{}, decide.Position{}
	return nil
}
