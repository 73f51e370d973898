package cli

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/bundle"
	"github.com/etcdboot/etcdboot/agent/internal/config"
)

func bundleCommand(g *globals) *cobra.Command {
	var upload bool
	cmd := &cobra.Command{
		Use:   "bundle [FILE]",
		Short: "Pack this node's facts, plans, logs and rendered files, without keys",
		Long: `Write a tar.gz to FILE (- for standard output; default: a new file here) and print its name.
It holds no keys, user-data or etcd data. It works with a broken configuration too.`,
		Example: `  etcdboot bundle
  etcdboot bundle - | tar tzf -
  etcdboot bundle --upload    # to CLUSTER/bundles/ in the backup store`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if upload && len(args) > 0 {
				return usageError{errors.New("--upload names the bundle itself; leave out FILE")}
			}
			s, loadErr := g.options().Load(cmd.Context())
			source, clusters := bundle.Of(g.options(), s, "asked for on the command line")
			if problem := cmp.Or(loadErr, s.ConfigErr); problem != nil {
				source.Reason += "; the configuration does not work: " + problem.Error()
			}
			clusters, err := (&config.Config{Clusters: clusters}).Select(g.cluster)
			if err != nil && loadErr == nil {
				return usageError{err}
			}
			if !upload {
				return writeBundle(cmd, source, cmp.Or(append(args, source.Name())...))
			}
			url, err := source.Upload(cmd.Context(), clusters)
			if errors.Is(err, bundle.ErrNoStore) {
				return usageError{err}
			} else if err != nil {
				return err
			}
			return printf(cmd, "%s\n", url)
		},
	}
	cmd.Flags().BoolVar(&upload, "upload", false, "put the bundle in the backup store, and print its URL")
	return cmd
}

func writeBundle(cmd *cobra.Command, source bundle.Source, file string) error {
	archive, err := source.Archive(cmd.Context())
	if err != nil {
		return err
	} else if file == "-" {
		return printf(cmd, "%s", archive)
	} else if err := os.WriteFile(file, archive, 0o600); err != nil {
		return err
	}
	return printf(cmd, "%s\n", file)
}
