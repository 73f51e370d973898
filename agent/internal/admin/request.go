package admin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// quietFor is how long a request may take before the command says what it waits for.
const quietFor = 3 * time.Second

// withdrawn is the refusal of a request that its command has taken back.
const withdrawn = "withdrawn"

// Requester has the agent change a member. Where no agent runs, this process stands in for it meanwhile.
type Requester struct {
	node.Options
	// NoWait returns once the agent has taken the request.
	NoWait  bool
	Timeout time.Duration
	// Quiet drops the log of an agent that this process stands in for.
	Quiet bool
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
	r.Log.Info("removing " + cmp.Or(target, v.Self.Name) + " from cluster " + v.Cluster.Name)
	return cmp.Or(target, v.Self.Name), r.submit(ctx, m, v, record.Request{Command: record.Leave, Target: target}, nil)
}

// Reclone has a member copied afresh. It returns the new ID, or 0 if the member does not vote yet.
func (r Requester) Reclone(ctx context.Context, m *member.Member, before member.View) (id record.ID, err error) {
	r.Log.Info("asking the agent to replace the member " + before.Self.Name + " with a fresh copy")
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
	running, err := node.IsRunning(r.Root)
	if err != nil {
		return err
	}
	// The volume has room for one request.
	release, err := hostfs.TryLock(r.Root.Path(hostfs.RunDir, v.Cluster.Name+".request"),
		errors.New("another command is being carried out on this node, so nothing was changed; run 'etcdboot status'"))
	if err != nil {
		return err
	}
	if err := v.Dir.SaveRequest(request); err != nil {
		return errors.Join(err, release())
	}
	afterwards := "; the agent goes on"
	if running {
		v.WakeAgent(ctx)
	} else {
		r.Cluster, afterwards = v.Cluster.Name, "; the agent goes on once it is started"
		defer r.standIn(ctx)()
	}
	steps := progress{log: r.Log}
	err = awaitAnswer(ctx, v, request, func() {
		if time.Since(request.Made) > quietFor {
			steps.tell(ctx, m.Observe(ctx))
		}
	})
	if err = errors.Join(err, release()); err != nil || r.NoWait || done == nil {
		return err
	}
	return Await(ctx, 0, func(context.Context) error {
		now := m.Observe(ctx)
		finished, err := done(now)
		if !finished {
			err = cmp.Or(err, decide.RequestStuck(now.Self.Name, now.Plan, now.Messages, request.Token, time.Since(request.Made)))
		}
		if finished || err != nil {
			return backoff.Permanent(err)
		}
		return errors.New(strings.TrimPrefix(steps.tell(ctx, now), "waiting: ") + afterwards)
	})
}

// standIn does the agent's work in this process, until done is called.
func (r Requester) standIn(ctx context.Context) (done func()) {
	agent := &node.Agent{Options: r.Options}
	if r.Quiet {
		agent.Log = slog.New(slog.DiscardHandler)
	}
	stop := Background(ctx, agent, func(err error) { r.Log.Error("no agent runs, and this command cannot do its work", "error", err) })
	return func() {
		stop()
		r.Log.Warn("no agent is running on this node; start it, for example with 'systemctl start etcdboot'")
	}
}

func awaitAnswer(ctx context.Context, v member.View, request record.Request, pending func()) error {
	err := Await(ctx, 0, func(context.Context) error {
		answer, err := v.Dir.Request()
		switch {
		case err != nil:
		case answer == nil || answer.Token != request.Token:
			err = errors.New("another request has taken this one's place; run 'etcdboot status'")
		case answer.Refusal != "":
			err = errors.New(answer.Refusal)
		case !answer.Closed:
			pending()
			return errors.New("the request is withdrawn, because the agent has not carried it out yet; a step that it has already taken stays, so run 'etcdboot status'")
		}
		return backoff.Permanent(err)
	})
	if err != nil && ctx.Err() != nil {
		// A request that lay about could be carried out long after its reason had passed.
		request.Closed, request.Refusal = true, withdrawn
		err = errors.Join(err, v.Dir.SaveRequest(request))
	}
	return err
}

// Background runs an agent in this process, until the returned function is called.
func Background(ctx context.Context, agent *node.Agent, failed func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := agent.Run(ctx); err != nil {
			failed(err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
