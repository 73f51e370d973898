package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/maintenance"
)

// steadyWait lets an updater that starts with the machine find its member back at the first try.
const steadyWait = time.Minute

// Updater takes the lock for a program that reboots or ends this machine by itself.
type Updater struct{ Agent *Agent }

// Begin returns once the node may go down. If ctx ends first, it holds nothing.
func (u Updater) Begin(ctx context.Context) error { return u.begin(ctx, decide.Updater) }

func (u Updater) begin(ctx context.Context, who decide.Asker) error {
	n, err := u.node()
	if err != nil {
		return err
	}
	n.Asker = who
	_, err = n.Begin(ctx, false)
	return err
}

// Steady returns nil once the node holds no lock for the updater. That takes members which vote.
func (u Updater) Steady(ctx context.Context) error {
	n, err := u.node()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, steadyWait)
	defer cancel()
	return n.End(ctx)
}

func (u Updater) node() (maintenance.Node, error) {
	n := maintenance.Node{Log: u.Agent.Log.With("for", "the updater"), Asker: decide.Updater}
	_, waiting := u.Agent.Messages()
	for _, m := range u.Agent.Members() {
		n.Members = append(n.Members, maintenance.Member{
			Member: m,
			Status: func(context.Context) (decide.Status, error) { return m.Message().Status, nil },
			Nudge:  func(context.Context) { m.Wake() },
		})
	}
	switch {
	case errors.Is(waiting, ErrOtherRole):
	case waiting != nil:
		return n, fmt.Errorf("it is unknown whether a cluster needs this node: %w", waiting)
	case len(n.Members) == 0:
		return n, errors.New("the agent is still starting")
	}
	return n, nil
}
