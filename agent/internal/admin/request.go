package admin

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gofrs/flock"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Requester has the agent change a member. Where no agent runs, this process stands in for it meanwhile.
type Requester struct {
	node.Options
	// NoWait returns once the agent has taken the request.
	NoWait  bool
	Timeout time.Duration
}

// Actionable returns a view on which a request can be made.
func Actionable(ctx context.Context, m *member.Member) (member.View, error) {
	v := m.Observe(ctx)
	return v, decide.MayRequest(v.Cluster.Name, v.Facts, v.Plan)
}

// Leave takes the target, or else this node's member, out of its cluster, and returns its name.
func (r Requester) Leave(ctx context.Context, m *member.Member, target string) (string, error) {
	v, err := Actionable(ctx, m)
	if err != nil {
		return "", err
	}
	return cmp.Or(target, v.Facts.Self.Name), r.submit(ctx, m, v, record.Request{Command: record.Leave, Target: target}, nil)
}

// Reclone has a member copied afresh. It returns the new ID, or 0 if the member does not vote yet.
func (r Requester) Reclone(ctx context.Context, m *member.Member, before member.View) (id record.ID, err error) {
	err = r.submit(ctx, m, before, record.Request{Command: record.Reclone}, func(now member.View) (done bool, _ error) {
		id, done = decide.RecloneOutcome(before.Facts, now.Facts, now.Voting())
		return done, nil
	})
	return id, err
}

// submit has the agent carry out a request, and then waits until done says so.
func (r Requester) submit(ctx context.Context, m *member.Member, v member.View, request record.Request, done func(member.View) (bool, error)) error {
	ctx, cancel := withTimeout(ctx, r.Timeout)
	defer cancel()
	request.Token, request.Made = cmp.Or(request.Token, member.FreshToken()), time.Now()
	release, err := place(r.Root, v, request)
	if err != nil {
		return err
	}
	if node.IsRunning(r.Root) {
		v.WakeAgent(ctx)
	} else {
		defer standIn(ctx, r.Options, v.Cluster.Name)()
	}
	if err = errors.Join(awaitAnswer(ctx, v, request), release()); err != nil || r.NoWait || done == nil {
		return err
	}
	said := ""
	return Await(ctx, 0, func(context.Context) error {
		now := m.Observe(ctx)
		finished, err := done(now)
		if !finished {
			err = cmp.Or(err, decide.RequestStuck(now.Facts.Self.Name, now.Plan, now.Messages, request.Token, time.Since(request.Made)))
		}
		if finished || err != nil {
			return backoff.Permanent(err)
		}
		if state := planLine(now); state != said {
			said = state
			r.Log.Info("waiting", "for", state)
		}
		return errors.New(said + "; the agent goes on")
	})
}

// place stores a request, unless another command's is open. The volume has room for one.
func place(root hostfs.Root, v member.View, request record.Request) (release func() error, err error) {
	file := root.Path(hostfs.RunDir, v.Cluster.Name+".request")
	if err := hostfs.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return nil, err
	}
	lock := flock.New(file)
	if held, err := lock.TryLock(); !held {
		return nil, cmp.Or(err, errors.New("another command is being carried out on this node, so nothing was changed; run 'etcdboot status'"))
	}
	if err := v.Dir.SaveRequest(request); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock.Close, nil
}

func awaitAnswer(ctx context.Context, v member.View, request record.Request) error {
	err := Await(ctx, 0, func(context.Context) error {
		answer, err := v.Dir.Request()
		switch {
		case err != nil:
		case answer == nil || answer.Token != request.Token:
			err = errors.New("another request has taken this one's place; run 'etcdboot status'")
		case answer.Refusal != "":
			err = errors.New(answer.Refusal)
		case !answer.Closed:
			return errors.New("the agent has not finished the request; run 'etcdboot status'")
		}
		return backoff.Permanent(err)
	})
	if err != nil && ctx.Err() != nil {
		// A request that lay about could be carried out long after its reason had passed.
		request.Closed, request.Refusal = true, "withdrawn"
		err = errors.Join(err, v.Dir.SaveRequest(request))
	}
	return err
}

// standIn runs an agent in this process, until the returned function is called.
func standIn(ctx context.Context, o node.Options, cluster string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	o.Cluster = cluster
	var agent sync.WaitGroup
	agent.Go(func() {
		if err := (&node.Agent{Options: o}).Run(ctx); err != nil {
			o.Log.Error("cannot stand in for the agent", "error", err)
		}
	})
	return func() {
		cancel()
		agent.Wait()
		o.Log.Warn("no agent is running on this node; start it, for example with 'systemctl start etcdboot'")
	}
}
