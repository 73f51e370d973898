// Package apply takes the steps that decide has planned. It chooses nothing.
package apply

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/client"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/runtime"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Applier is for one goroutine.
type Applier struct {
	// Offer opens the agent's port.
	Offer func(address string) error
	// release ends the lock that the last TakeLock took.
	release func()
}

// step is one that is being taken.
type step struct {
	*deps.Set
	decide.Step
	view *decide.View
	out  *decide.Outcome
}

// Apply takes one step.
func (a *Applier) Apply(ctx context.Context, d *deps.Set, v *decide.View, planned decide.Step) (o decide.Outcome) {
	s := step{d, planned, v, &o}
	switch s.Effect {
	case decide.OpenPort:
		o.Err = a.Offer(v.Listen)
	case decide.TakeLock:
		a.release, o.Err = s.voters().Pause(ctx, s.Lock)
	case decide.ReleaseLock:
		if a.release != nil {
			a.release()
		}
		if a.release = nil; s.Lock.Reason.Lasts() {
			o.Err = s.voters().Unlock(ctx, s.Lock.Member)
		}
	default:
		o.Err = s.take(ctx)
	}
	return o
}

func (s step) voters() client.Voters { return s.Etcd.Voters(s.ClusterID, s.view.Probes) }

func (s step) take(ctx context.Context) (err error) {
	switch s.Effect {
	case decide.FormatVolume, decide.MountVolume:
		return s.mount(ctx)
	case decide.LinkData:
		if err = s.Dir.LinkData(s.Token); err == nil {
			s.Log.Info("linked the data directory", "path", s.Cluster.DataDir, "token", s.Token)
		}
	case decide.NoteFirstBoot:
		_, err = hostfs.WriteFile(s.FirstBootPath(), nil, 0o644)
	case decide.IssueCertificates:
		s.out.Renewal = Renew(ctx, s.Set, s.view.Subject)
	case decide.HearPeers:
		s.out.Callers, err = s.hearPeers(ctx)
	case decide.ProveEtcd:
		return s.Runtime.Prove(ctx, s.Proof.Spec)
	case decide.DropScratch:
		return errors.Join(s.Dir.DropScratch(), s.Dir.DropStaged())
	case decide.SaveRecord:
		return s.saveRecord(s.Record)
	case decide.StageFounder:
		return s.stage(s.Record.Members)
	case decide.StageLearner:
		return s.stage(nil)
	case decide.StageSeed:
		return s.stageSeed(ctx)
	case decide.SetAside:
		var where string
		if where, err = s.Dir.SetAside(time.Now()); where != "" && err == nil {
			s.Log.Warn("set the old data aside; 'etcdboot quarantine list' shows it", "path", where)
		}
	case decide.Activate:
		return s.Dir.Activate()
	case decide.StartEtcd:
		return s.start(ctx)
	case decide.StopEtcd:
		if s.EtcdStep != nil {
			s.Log.Info(s.Note, "from", s.From, "to", s.To, "because", s.Because)
		}
		return Stop(ctx, s.Runtime)
	case decide.SaveEtcdState:
		if err = s.saveEtcdState(s.State); err == nil && s.Note != "" {
			s.Log.Info(s.Note, "version", s.To)
		}
	case decide.PruneBinaries:
		s.Binaries().Prune(s.Keep...)
	case decide.CloseRequest:
		request := s.view.Request
		request.Closed, request.Refusal = true, s.Refusal
		return s.Dir.SaveRequest(request)
	default:
		return s.changeCluster(ctx)
	}
	return err
}

func (s step) changeCluster(ctx context.Context) (err error) {
	voters := s.voters()
	if q, _ := s.view.QuorumOf(s.ClusterID); s.Confirm {
		if err := voters.Except(s.Member.ID).Confirm(ctx, q); err != nil {
			return err
		}
	}
	switch s.Effect {
	case decide.AddLearner:
		return voters.AddLearner(ctx, s.Member.PeerURL)
	case decide.Promote:
		return voters.Promote(ctx, s.Member.ID)
	case decide.RemoveMember:
		return voters.Remove(ctx, s.Member.ID)
	case decide.UpdatePeerURL:
		return voters.UpdatePeerURL(ctx, s.Member.ID, s.Member.PeerURL)
	case decide.HandOver:
		return voters.HandOver(ctx, s.Member.ID)
	case decide.PutTombstone, decide.ClearTombstone:
		if s.Member.Name == s.view.Self.Name {
			// The member that has left can no longer write it.
			voters = voters.Except(s.view.MemberID())
		}
		if err = voters.SetTombstone(ctx, s.Member.Name, s.Effect == decide.PutTombstone); errors.Is(err, client.ErrNoWrites) {
			s.Log.Warn("cannot note in etcd that the member has left; take it out of 'members', or a new machine of its name will join", "error", err)
			return nil
		}
	case decide.EnableDowngrade:
		if err = voters.EnableDowngrade(ctx, s.To); err == nil {
			s.Log.Info("enabled etcd's downgrade", "to", s.To.Series())
		}
	case decide.CancelDowngrade:
		if err = voters.CancelDowngrade(ctx); err == nil {
			s.Log.Info("cancelled etcd's downgrade", "to", s.To.Series())
		}
	default:
		err = fmt.Errorf("unknown effect %q", s.Effect)
	}
	return err
}

func (s step) saveRecord(rec record.Volume) error {
	rec, err := s.Dir.SaveRecord(rec, s.view.Volume.Identity)
	if err == nil {
		s.out.Record = &rec
		crashpoint.Pass("recording on the volume")
	}
	return err
}

func (s step) saveEtcdState(state record.EtcdState) error {
	changed, err := s.Binaries().Write(state)
	if err != nil {
		return err
	}
	if s.out.EtcdState = &state; changed {
		crashpoint.Pass("recording etcd's version and settings")
	}
	return nil
}

func (s step) stage(founders []record.Member) error {
	if err := s.Dir.Stage(s.Record.Launch, founders); err != nil {
		return err
	}
	staged, err := s.Dir.ReadStaged(s.view.Volume.Identity)
	if err != nil {
		return err
	}
	return s.commit(s.Record, staged, s.view.Choice.NewMember)
}

// commit binds the staged member to its etcd, and then this disk to that member.
func (s step) commit(rec record.Volume, staged record.Launch, e record.Etcd) error {
	crashpoint.Pass("staging a member")
	if err := s.saveEtcdState(s.view.Assigning(staged.MemberID, e)); err != nil {
		return err
	}
	staged.Token = rec.Launch.Token
	rec.Launch = staged
	return s.saveRecord(rec)
}

func (s step) start(ctx context.Context) error {
	state, err := s.view.Starting()
	if err != nil {
		return err
	}
	// Neither failure is a reason to keep an intact member down.
	if installed, err := s.Dir.InstallReceived(); installed {
		s.Log.Warn("finished installing the leader's snapshot, which etcd had received before it was cut off")
	} else if err != nil {
		s.Log.Warn("cannot check for a snapshot that etcd left half installed", "error", err)
	}
	s.out.Warning = s.saveEtcdState(state)
	s.out.EtcdState = &state
	return s.Runtime.Start(ctx, s.view.Spec)
}

// Stop is the one place where an etcd is stopped, by the agent or by a command.
func Stop(ctx context.Context, r runtime.Runtime) error { return r.Stop(ctx) }
