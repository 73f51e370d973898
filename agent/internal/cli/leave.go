package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func leaveCommand(g *globals) *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "leave [MEMBER]",
		Short: "Take a member out of its clusters for good",
		Long: `Move leadership away, remove the member, stop its etcd and leave a tombstone, so that it does
not come back. Its data stays where it is. It is refused if quorum would not survive.
'etcdboot reclone' undoes it.`,
		Example: `  etcdboot leave      # this node's member
  etcdboot leave e    # a member whose machine is gone`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			opened, err := g.open(cmd.Context())
			if err != nil {
				return err
			}
			defer opened.Close()
			for _, m := range opened.Members {
				v, err := actionable(cmd.Context(), m)
				if err != nil {
					return err
				}
				request := record.Request{Command: record.Leave, Target: cmp.Or(args...)}
				if err := flags.submit(cmd.Context(), g, m, v, request, nil); err != nil {
					return err
				}
				name := cmp.Or(request.Target, v.Facts.Self.Name)
				if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s has left cluster %s; take it out of 'members'\n", name, v.Cluster.Name); err != nil {
					return err
				}
			}
			return nil
		},
	}
	flags.register(cmd)
	return cmd
}
