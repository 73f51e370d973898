package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/action"
)

func actionCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "action",
		Short: "Install etcdboot into an OS partition, as a Tinkerbell action",
		Long: `Mounts a partition, installs the binary, units and configuration, and unmounts it.
It starts nothing, and can be run twice. This is what the OCI image does when given no arguments.

  DEST_DISK      the OS's root partition (required)
  FS_TYPE        its file system (required)
  METADATA_URL   Tinkerbell's metadata service, for the role, member name and user-data
  CONFIG         the contents of /etc/etcdboot/config.yaml
  CA_CERT        the contents of /etc/etcdboot/pki/ca.crt
  CA_KEY         the contents of /etc/etcdboot/pki/ca.key
  PREFIX         where the binary's bin directory is (default /usr)`,
		Example: `  DEST_DISK=/dev/sda1 FS_TYPE=ext4 METADATA_URL=http://192.0.2.1:7080 etcdboot action`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a, err := action.FromEnvironment(os.Getenv)
			if err != nil {
				return usageError{err}
			}
			changed, err := a.Run(g.log)
			if err != nil {
				return err
			}
			return printChanged(cmd, changed)
		},
	}
}
