package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

// builtInEtcdCommand is there for the help: main runs etcd before any flag is parsed.
func builtInEtcdCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "etcd [FLAG...]",
		Short: "Run the etcd that is built into this program",
		Long: `This is upstream's etcd, with its own flags and none of etcdboot's. The agent
runs it unless etcd.binary or etcd.image names another.`,
		Example:            "  etcdboot etcd --version\n  etcdboot etcd --help",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return usageError{errors.New("etcd takes none of etcdboot's flags; make it the first word, as in 'etcdboot etcd --version'")}
		},
	}
}
