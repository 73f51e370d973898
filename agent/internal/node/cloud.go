package node

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
	"github.com/etcdboot/etcdboot/agent/internal/provider/aws"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// prepareCloud holds this node's member in the cloud, and reports whether that changes the members' setup.
// Beside an error, it may still return clusters that can run.
func (a *Agent) prepareCloud(ctx context.Context, s settings.Settings) (prepared aws.Prepared, news bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if a.maintaining && a.namedPeerIsSilent() {
		a.cloud.Refresh()
	}
	prepared, err = a.cloud.Prepare(ctx, s.Config, s.Identity)
	news = !reflect.DeepEqual(prepared, a.prepared)
	a.prepared = prepared
	return prepared, news, err
}

// namedPeerIsSilent reports whether a peer may have moved to another instance, and so to another address.
func (a *Agent) namedPeerIsSilent() bool {
	return slices.ContainsFunc(a.members, func(m running) bool {
		return slices.ContainsFunc(m.View().Facts.Peers, func(p decide.Peer) bool { return p.Agent == nil && !p.FixedAddress })
	})
}

// MaySignal reports whether no agent runs on the root. One that does has the only say in the node's signal.
func MaySignal(ctx context.Context, root hostfs.Root) bool {
	held, err := lock(ctx, root)
	return err == nil && held.Unlock() == nil
}

// startCloud starts what runs beside the members on AWS.
func (a *Agent) startCloud(ctx context.Context, s settings.Settings) {
	if !a.maintaining && aws.Uses(s.Config) {
		a.maintaining = true
		a.workers.Go(func() { a.cloud.Maintain(ctx) })
	}
	if a.signalling != nil || !aws.Signals(s.Config.AWS) || s.MetadataErr != nil {
		return
	}
	a.signalling = make(chan struct{})
	evidence := func(ctx context.Context) error {
		if a.Evidence == nil {
			return nil
		}
		p := a.progress()
		return a.Evidence(ctx, a.Settings(), cmp.Or(p.Fatal, p.Reason))
	}
	a.workers.Go(func() {
		defer a.noteChange()
		defer close(a.signalling)
		err := aws.Signal(ctx, a.Root, s.Config.AWS, s.Identity, a.progress, evidence, a.Log)
		if err != nil && ctx.Err() == nil && !errors.Is(err, aws.ErrSignalledFailure) {
			a.Log.Error("the outcome was not signalled; run 'etcdboot signal'", "error", err)
		}
	})
}

// signalled reports whether nobody still waits for a signal.
func (a *Agent) signalled() bool {
	select {
	case <-a.signalling:
		return true
	default:
		return a.signalling == nil
	}
}

// progress is that of the member that has come least far.
func (a *Agent) progress() aws.Progress {
	messages, waiting := a.Messages()
	if waiting != nil {
		return aws.Progress{Reason: waiting.Error()}
	}
	p := aws.Progress{Prepared: len(messages) > 0, Voting: len(messages) > 0}
	for _, m := range messages {
		s := m.Status
		p.Voting = p.Voting && s.Phase == record.Voting && !s.Settling
		p.Prepared = p.Prepared && (s.Phase == record.Voting || s.Phase == record.Prepared)
		if s.Fatal != "" {
			p.Fatal = m.Cluster + ": " + s.Fatal
		} else if s.Phase != record.Voting || s.Settling {
			p.Reason = m.Cluster + ": " + cmp.Or(s.Failure, s.Reason)
		}
	}
	return p
}
