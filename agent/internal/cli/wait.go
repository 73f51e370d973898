package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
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

// awaitNode polls until every member is settled. A node with another role is, at once.
func awaitNode(ctx context.Context, g *globals, settled func(member.View) bool) (views []member.View, err error) {
	err = poll(ctx, func() (bool, string, error) {
		opened, err := node.Open(ctx, g.options())
		if err != nil {
			// The configuration itself may still be on its way.
			return errors.Is(err, node.ErrOtherRole), err.Error(), nil
		}
		defer opened.Close()
		views = observe(ctx, opened.Members)
		if i := slices.IndexFunc(views, func(v member.View) bool { return !settled(v) }); i >= 0 {
			return false, fmt.Sprintf("%s: %s: %s", views[i].Cluster.Name, views[i].Plan.Action, views[i].Plan.Reason), nil
		}
		return true, "", nil
	})
	return views, err
}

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
			_, err := awaitNode(ctx, g, member.View.Voting)
			return err
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "exit 1 after this long (default: never)")
	return cmd
}

func isNewCommand(g *globals) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "is-new",
		Short: "Exit 0 only if this node had never run etcd when it booted, to guard first-boot provisioning",
		Long: `The answer comes from the disks alone, so it holds with metadata down. It waits for the agent
to mount the data volume; if that cannot be seen in time, the node does not count as new.`,
		Example: `  etcdboot is-new && kubeadm join --config /etc/kubeadm.yaml
  ExecCondition=/usr/bin/etcdboot is-new    # in a unit`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := withTimeout(cmd.Context(), timeout)
			defer cancel()
			hasRun := func(v member.View) bool { return !member.IsNew(g.root, v.Cluster) }
			views, err := awaitNode(ctx, g, func(v member.View) bool {
				return hasRun(v) || v.Cluster.Volume == nil || v.Facts.Self.Disk != decide.Unavailable
			})
			if err != nil {
				return fmt.Errorf("cannot tell, so this node does not count as new: %w", err)
			}
			if i := slices.IndexFunc(views, hasRun); i >= 0 {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "not new: etcd of cluster %s has run on this node\n", views[i].Cluster.Name)
				return errors.Join(err, errReported)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "new: etcd had never run on this node when it booted")
			return err
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the data volume")
	return cmd
}
