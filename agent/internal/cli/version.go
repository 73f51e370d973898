package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// version is set by the linker.
var version = "dev"

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the versions of etcdboot and of the etcd built into it",
		Example: "  etcdboot version",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return printf(cmd, "etcdboot %s (built-in etcd %s, %s, %s/%s)\n", version, etcd.BuiltInVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
