package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
)

func waitCommand(g *globals) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "wait",
		Short:   "Wait until this node's members vote",
		Long:    "Exit 0 once this node votes in each of its clusters, or at once if its role runs no etcd.",
		Example: "  etcdboot wait --timeout 5m && systemctl start kube-apiserver",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return admin.AwaitVoting(cmd.Context(), g.options(), timeout)
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "exit 1 after this long (default: never)")
	return withSteps(cmd)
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
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := admin.CheckNew(cmd.Context(), g.options(), timeout); errors.Is(err, admin.ErrNotNew) {
				return errors.Join(printf(cmd, "%v\n", err), errReported)
			} else if err != nil {
				return fmt.Errorf("cannot tell, so this node does not count as new: %w", err)
			}
			return printf(cmd, "new: etcd had never run on this node when it booted\n")
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the data volume")
	return cmd
}
