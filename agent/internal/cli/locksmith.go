package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/locksmith"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

func locksmithCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "locksmith",
		Short: "On Flatcar, reboot into an OS update once etcd can spare this node",
		Long: `Run in place of locksmithd: wait until update_engine has installed an update, take the maintenance
lock, and reboot. It heeds locksmithd's variables for the strategy and the reboot window.
'etcdboot ignition' has locksmithd.service run it.`,
		Example: `  etcdboot locksmith    # as ExecStart of locksmithd.service`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			policy, err := locksmith.Policy()
			if err != nil {
				return usageError{err}
			}
			// The configuration is read when it is needed, which may be weeks from now.
			return locksmith.Run(cmd.Context(), policy, func(ctx context.Context) error {
				opened, err := g.open(ctx)
				if errors.Is(err, node.ErrOtherRole) {
					return nil
				} else if err != nil {
					return err
				}
				defer opened.Close()
				return requestFlags{}.requester(g).BeginForUpdater(ctx, opened.Members)
			}, g.log)
		},
	}
}
