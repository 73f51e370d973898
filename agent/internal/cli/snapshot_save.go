package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func snapshotSaveCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "save",
		Short: "Take a snapshot now",
		Long: `Compare the members' hashes, stream a snapshot of this member, or else of another
that is sound, into the backup store, and print its name once it is verified.
Retention then runs as usual. Nothing is saved while the data is in doubt.`,
		Example: `  etcdboot snapshot save
  etcdboot snapshot save --cluster events`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, err := g.open(cmd.Context())
			if err != nil {
				return err
			}
			defer opened.Close()
			var outcomes []error
			for _, m := range opened.Members {
				if m.Cluster.Backup != nil {
					outcomes = append(outcomes, saveSnapshot(cmd.Context(), g, m.Observe(cmd.Context()), cmd.OutOrStdout()))
				}
			}
			if len(outcomes) == 0 {
				return errNoBackupStore
			}
			return errors.Join(outcomes...)
		},
	}
}

func saveSnapshot(ctx context.Context, g *globals, v member.View, out io.Writer) error {
	if v.StoreErr != nil {
		return usageError{v.StoreErr}
	}
	hashes := v.CompareHashes(ctx)
	if trouble := hashes.Trouble(); hashes.Outcome == decide.Outvoted {
		g.log.Warn(text.Plain(trouble.Reason)+"; the snapshot is of the majority's", "next", text.Plain(trouble.Next))
	}
	finish := showProgress(v.Store, "saving "+v.Cluster.Name)
	s, err := v.SaveSnapshotAfter(ctx, hashes, "manual")
	if finish(); err != nil {
		return fmt.Errorf("cluster %s: %w", v.Cluster.Name, err)
	}
	g.log.Info("saved a snapshot", "cluster", v.Cluster.Name, "revision", s.Revision, "size", text.Bytes(s.Size), "store", v.Store.URL())
	if err := v.Store.Prune(ctx, s.ClusterID); err != nil {
		g.log.Warn("the snapshot is saved, but retention met a problem", "error", err)
	}
	_, err = fmt.Fprintln(out, s.Name)
	return err
}
