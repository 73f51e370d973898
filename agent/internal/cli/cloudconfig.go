package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/ignition"
)

func cloudConfigCommand(g *globals) *cobra.Command {
	var flags firstBootFlags
	cmd := &cobra.Command{
		Use:   "cloud-config [FILE]",
		Short: "Print a cloud-config for cloud-init",
		Long: `Check the configuration in FILE (default: --config) and print a #cloud-config that writes it,
with its config.d, and starts the agent. It touches no disk, and holds no CA key unless told to.
Without --binary-url, the image must already hold etcdboot.`,
		Example: `  etcdboot cloud-config config.yaml --ca-dir pki > user-data
  etcdboot cloud-config config.yaml --binary-url https://example.com/etcdboot --sha256 HASH`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return flags.print(cmd, g, args, func(n ignition.Node, _ []config.Layer) ([]byte, error) { return n.CloudConfig() })
		},
	}
	flags.register(cmd)
	return cmd
}
