package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/pki"
)

func pkiRenewCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "renew",
		Short: "Reissue this node's certificates now",
		Long: `Reissue this node's certificates and those under pki.clients, due or not. It
needs no quorum, no running agent and no restart: etcd reads them at the next
connection. The agent does this by itself after two thirds of their life.`,
		Example: `  etcdboot pki renew
  etcdboot pki renew --cluster events`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			clusters, fetch, err := configuredClusters(cmd.Context(), g, false)
			if err != nil {
				return err
			}
			var problems []error
			for _, c := range clusters {
				written, err := pki.ForCluster(g.root, c, fetch).Renew(cmd.Context())
				if err != nil {
					problems = append(problems, fmt.Errorf("cluster %s: %w", c.Name, err))
				}
				for _, path := range written {
					_, err := fmt.Fprintln(cmd.OutOrStdout(), path)
					problems = append(problems, err)
				}
			}
			return errors.Join(problems...)
		},
	}
}
