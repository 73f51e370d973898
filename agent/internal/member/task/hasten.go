package task

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// hasten only logs a failure, after which etcd's own timers do the same a little later.
func (w work) hasten(ctx context.Context, how func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, w.view.Spec.Program.RequestTimeout())
	defer cancel()
	if err := how(ctx); err != nil {
		w.Log.Debug("etcd is left to find a leader by itself", "task", w.task.Kind, "error", err)
	}
}

func (w work) heartbeat(ctx context.Context) error {
	if err := w.awaitPeerPort(ctx, w.view.Self.PeerURL, 0); err != nil {
		return err
	}
	return w.Etcd.Voters(w.view.ClusterID(), w.view.Probes).Except(w.view.MemberID()).Heartbeat(ctx)
}

func (w work) reelect(ctx context.Context) error {
	for _, voter := range w.view.OtherVoters() {
		_, err := backoff.Retry(ctx, func() (stands decide.Answer, _ error) {
			said, _ := w.Agents.Fetch(ctx, w.AgentAt(etcd.HostOf(voter.PeerURL)))
			switch stands = decide.StandsBefore(w.view.MemberID(), w.task.LogEnd, voter.ID, said); stands {
			case decide.Yes:
				return stands, nil
			case decide.No:
				return stands, backoff.Permanent(errors.New(voter.Label() + " serves, or stands first"))
			}
			return stands, errors.New(voter.Label() + " has not been started")
		}, eagerly())
		if err != nil {
			return err
		}
	}
	return w.campaign(ctx)
}

// campaign waits until every voter can vote, since an election that is lost would put off the next.
func (w work) campaign(ctx context.Context) error {
	self := w.view.Self
	var voters errgroup.Group
	for _, voter := range append(w.view.OtherVoters(), record.Member{PeerURL: self.PeerURL}) {
		voters.Go(func() error { return w.awaitPeerPort(ctx, voter.PeerURL, len(self.Record.Members)) })
	}
	if err := voters.Wait(); err != nil {
		return err
	}
	config, err := w.PKI.PeerTLS()
	if err != nil {
		return err
	}
	return w.Etcd.Campaign(ctx, self.PeerURL, config, self.Record.Launch, w.task.LogEnd.Term, w.view.Spec.Program.Version)
}

// awaitPeerPort returns once an etcd answers its peers, and knows of so many members.
func (w work) awaitPeerPort(ctx context.Context, peerURL string, members int) error {
	config, err := w.PKI.PeerTLS()
	if err != nil {
		return err
	}
	_, err = backoff.Retry(ctx, func() (int, error) {
		listed, err := w.Etcd.LocalMembers(ctx, peerURL, config)
		if err == nil && len(listed) < members {
			err = errors.New("it has yet to apply its log")
		}
		return len(listed), err
	}, eagerly())
	return err
}

func eagerly() backoff.RetryOption {
	return backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: 4 * time.Millisecond, Multiplier: 1.1, MaxInterval: time.Second})
}
