package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/bundle"
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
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
			source, clusters := bundleSource(g, s, "asked for on the command line")
			if problem := cmp.Or(loadErr, s.ConfigErr); problem != nil {
				source.Reason += "; the configuration does not work: " + problem.Error()
			}
			clusters, err := (&config.Config{Clusters: clusters}).Select(g.cluster)
			if err != nil && loadErr == nil {
				return usageError{err}
			}
			where := cmp.Or(append(args, source.Name())...)
			switch {
			case upload:
				where, err = source.Upload(cmd.Context(), clusters)
			case where == "-":
				return source.Write(cmd.Context(), cmd.OutOrStdout())
			default:
				err = writeBundle(cmd.Context(), source, where)
			}
			if errors.Is(err, bundle.ErrNoStore) {
				return usageError{err}
			} else if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), where)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&upload, "upload", false, "put the bundle in the backup store, and print its URL")
	return cmd
}

func writeBundle(ctx context.Context, source bundle.Source, file string) error {
	var archive bytes.Buffer
	if err := source.Write(ctx, &archive); err != nil {
		return err
	}
	return os.WriteFile(file, archive.Bytes(), 0o600)
}

// bundleSource describes this node, and returns the clusters whose stores may take its bundle.
func bundleSource(g *globals, s settings.Settings, reason string) (bundle.Source, []config.Cluster) {
	source := bundle.Source{
		Root: g.root, Providers: g.providers, Config: s.Config, Identity: s.Identity, Reason: reason,
		Command: bundle.Self(g.root, g.configFile, g.member, g.cluster),
	}
	if s.Config == nil {
		return source, config.Salvage(s.Documents).Clusters
	}
	if prepared, err := g.options().Claimed(s); err == nil {
		source.Config = prepared.Config
	}
	return source, s.Config.Clusters
}
