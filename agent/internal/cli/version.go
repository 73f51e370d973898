package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
)

// version is set by the linker, or else is the module's, as after `go install`.
var version string

func init() {
	if version == "" {
		info, _ := debug.ReadBuildInfo()
		version = moduleVersion(info)
	}
}

// moduleVersion is "dev" for a build from outside both the module cache and git.
func moduleVersion(info *debug.BuildInfo) string {
	if info == nil || info.Main.Version == "" || info.Main.Version == "(devel)" {
		return "dev"
	}
	return info.Main.Version
}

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
