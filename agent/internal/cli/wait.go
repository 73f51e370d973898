package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

// pollEvery is how often a command looks while it waits for the agent.
const pollEvery = 200 * time.Millisecond

// poll calls look until it is done. If ctx ends first, the error carries what look last said.
func poll(ctx context.Context, look func() (done bool, state string, err error)) error {
	last := ""
	for {
		done, state, err := look()
		if ctx.Err() == nil || last == "" {
			last = state
		}
		if done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %s", last)
		case <-time.After(pollEvery):
		}
	}
}

func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// awaitNode polls until no member lacks anything, or one gives an error. A node with another role is done at once.
func awaitNode(ctx context.Context, g *globals, lacks func(member.View) (string, error)) error {
	return poll(ctx, func() (done bool, state string, err error) {
		opened, err := node.Open(ctx, g.options())
		if err != nil {
			// The configuration itself may still be on its way.
			return errors.Is(err, node.ErrOtherRole), err.Error(), nil
		}
		defer opened.Close()
		for _, v := range observe(ctx, opened.Members) {
			lack, err := lacks(v)
			if err != nil {
				return false, "", err
			}
			if lack != "" && state == "" {
				state = v.Cluster.Name + ": " + lack
			}
		}
		return state == "", state, nil
	})
}

func planLine(v member.View) string { return fmt.Sprintf("%s: %s", v.Plan.Action, v.Plan.Reason) }

func waitCommand(g *globals) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "wait",
		Short:   "Wait until this node's members vote",
		Long:    "Exit 0 once this node votes in each of its clusters, or at once if its role runs no etcd.",
		Example: "  etcdboot wait --timeout 5m && systemctl start kube-apiserver",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := withTimeout(cmd.Context(), timeout)
			defer cancel()
			return awaitNode(ctx, g, func(v member.View) (string, error) {
				if v.Voting() {
					return "", nil
				}
				return planLine(v), nil
			})
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "exit 1 after this long (default: never)")
	return cmd
}
