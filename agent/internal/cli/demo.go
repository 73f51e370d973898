package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/cli/demo"
)

func demoCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "demo",
		Short:   "Run three real members on loopback, wipe one, and watch it come back",
		Long:    "It needs no root and no configuration, works in a temporary directory, and cleans up.",
		Example: "  etcdboot demo",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), g.runtimes, cmd.OutOrStdout())
		},
	}
}
