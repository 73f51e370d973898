package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
)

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
			var notNew string
			err := awaitNode(ctx, g, func(v member.View) (string, error) {
				answer, err := v.IsNew(g.root)
				switch {
				case answer == decide.No:
					notNew = v.Cluster.Name
					return "", errReported
				case answer == decide.Yes || err != nil:
					return "", err
				case v.Facts.Self.Disk == decide.Blank:
					return fmt.Sprintf("%s is not mounted; start the agent with 'systemctl start etcdboot'", v.Cluster.Volume.MountPoint), nil
				}
				return planLine(v), nil
			})
			if notNew != "" {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "not new: etcd of cluster %s has run on this node\n", notNew)
				return errors.Join(err, errReported)
			} else if err != nil {
				return fmt.Errorf("cannot tell, so this node does not count as new: %w", err)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "new: etcd had never run on this node when it booted")
			return err
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the data volume")
	return cmd
}
