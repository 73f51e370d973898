package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// failurePatience lets the failure of an earlier recovery give way to the new order.
const failurePatience = 3 * time.Second

// requestFlags are shared by the commands that ask the agent to change a member.
type requestFlags struct {
	yes, noWait bool
	timeout     time.Duration
}

func (f *requestFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "ask no question")
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return once the agent has taken the request")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 15*time.Minute, "stop waiting after this long; the agent goes on")
}

// actionable returns a view on which a request can be made.
func actionable(ctx context.Context, m *member.Member) (member.View, error) {
	v := m.Observe(ctx)
	switch {
	case v.Facts.External:
		return v, fmt.Errorf("cluster %s has 'membership: external': its members belong to kubeadm or Cluster API", v.Cluster.Name)
	case v.Facts.Self.Disk == decide.Unavailable:
		return v, fmt.Errorf("%s; %s", v.Plan.Reason, v.Plan.Next)
	case v.Facts.Request.Command != "" && !v.Facts.Overdue:
		return v, fmt.Errorf("an earlier %s is still being carried out; run 'etcdboot status'", v.Facts.Request.Command)
	}
	return v, nil
}

// submit has the agent carry out a request, and then waits until done says so.
// Where no agent runs, this process stands in for it meanwhile.
func (f requestFlags) submit(ctx context.Context, g *globals, m *member.Member, v member.View, request record.Request, done func(member.View) bool) error {
	if done == nil {
		return f.submitAndCheck(ctx, g, m, v, request, nil)
	}
	return f.submitAndCheck(ctx, g, m, v, request, func(now member.View) (bool, error) { return done(now), nil })
}

// place stores a request, unless another command's is open. The volume has room for one.
func place(g *globals, v member.View, request record.Request) (release func() error, err error) {
	file := g.root.Path(hostfs.RunDir, v.Cluster.Name+".request")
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

// submitAndCheck is submit for a request that can still fail once the agent has taken it.
func (f requestFlags) submitAndCheck(ctx context.Context, g *globals, m *member.Member, v member.View, request record.Request, done func(member.View) (bool, error)) error {
	ctx, cancel := withTimeout(ctx, f.timeout)
	defer cancel()
	request.Token, request.Made = cmp.Or(request.Token, member.FreshToken()), time.Now()
	release, err := place(g, v, request)
	if err != nil {
		return err
	}
	if node.IsRunning(g.root) {
		v.WakeAgent(ctx)
	} else {
		defer standIn(ctx, g, v.Cluster.Name)()
	}

	err = poll(ctx, func() (bool, string, error) {
		answer, err := v.Dir.Request()
		switch {
		case err != nil:
			return false, "", err
		case answer == nil || answer.Token != request.Token:
			return false, "", errors.New("another request has taken this one's place; run 'etcdboot status'")
		case answer.Refusal != "":
			return false, "", errors.New(answer.Refusal)
		}
		return answer.Closed, "the agent has not finished the request; run 'etcdboot status'", nil
	})
	if err != nil && ctx.Err() != nil {
		// A request that lay about could be carried out long after its reason had passed.
		request.Closed, request.Refusal = true, "withdrawn"
		err = errors.Join(err, v.Dir.SaveRequest(request))
	}
	if err = errors.Join(err, release()); err != nil || f.noWait || done == nil {
		return err
	}
	said := ""
	return poll(ctx, func() (bool, string, error) {
		now := m.Observe(ctx)
		own := now.Messages[now.Facts.Self.Name].Status
		state := fmt.Sprintf("%s: %s", now.Plan.Action, now.Plan.Reason)
		if finished, err := done(now); finished || err != nil {
			return finished, "", err
		}
		for name, message := range now.Messages {
			if s := message.Status; s.Action == decide.Recover && s.Failure != "" && time.Since(request.Made) > failurePatience {
				return false, "", fmt.Errorf("%s keeps trying, but %s", name, s.Failure)
			}
		}
		if own.Action == decide.Refuse && own.Rule == now.Plan.Rule && now.Plan.Action == decide.Refuse {
			return false, "", fmt.Errorf("%s; %s", state, now.Plan.Next)
		}
		if state != said {
			said = state
			g.log.Info("waiting", "for", state)
		}
		return false, state + "; the agent goes on", nil
	})
}

// standIn runs an agent in this process, until the returned function is called.
func standIn(ctx context.Context, g *globals, cluster string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	options := g.options()
	options.Cluster = cluster
	var agent sync.WaitGroup
	agent.Go(func() {
		if err := (&node.Agent{Options: options}).Run(ctx); err != nil {
			g.log.Error("cannot stand in for the agent", "error", err)
		}
	})
	return func() {
		cancel()
		agent.Wait()
		g.log.Warn("no agent is running on this node; start it, for example with 'systemctl start etcdboot'")
	}
}

// confirm asks on standard input. No answer is no.
func confirm(cmd *cobra.Command, question string) error {
	cmd.PrintErrf("%s Type yes to go on: ", question)
	answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "yes" && answer != "y" {
		cmd.PrintErrln()
		return errors.New("not confirmed, so nothing was changed; pass --yes to go on without a question")
	}
	return nil
}
