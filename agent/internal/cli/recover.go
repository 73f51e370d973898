package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// recovery is one run of `recover`.
type recovery struct {
	requestFlags
	snapshot                   string
	empty, unrelated, disputed bool
	lost                       []string
}

func recoverCommand(g *globals) *cobra.Command {
	var r recovery
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Build a new cluster from the best survivor or a snapshot",
		Long: `Run it on one member. Every member that answers stops etcd; one becomes the first member of a
new cluster, and the others set their data aside and join it. It shows the source, its age and
what will be lost, and asks first. A member that is silent must be named with --lost.`,
		Example: `  etcdboot recover                         # quorum is gone: use the best that survives
  etcdboot recover --lost b,c              # ...and b and c will never answer again
  etcdboot recover --snapshot NAME         # go back to a snapshot in the store
  etcdboot recover --snapshot ./backup.db  # ...or to a file from 'etcdctl snapshot save'
  etcdboot recover --empty                 # start over`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return r.run(cmd, g) },
	}
	r.register(cmd)
	cmd.Flags().StringVar(&r.snapshot, "snapshot", "", "recover from this `NAME` in the store, or this file")
	cmd.Flags().BoolVar(&r.empty, "empty", false, "start over with no keys")
	cmd.Flags().StringSliceVar(&r.lost, "lost", nil, "`MEMBER`s that are gone for good")
	cmd.Flags().BoolVar(&r.unrelated, "unrelated", false, "allow a --snapshot that an unrelated cluster took")
	cmd.Flags().BoolVar(&r.disputed, "disputed", false, "allow a survivor whose data was found to differ from another member's")
	cmd.MarkFlagsMutuallyExclusive("snapshot", "empty")
	return cmd
}

func (r recovery) run(cmd *cobra.Command, g *globals) error {
	ctx := cmd.Context()
	if cmd.Flags().Changed("snapshot") && r.snapshot == "" {
		return usageError{errors.New("--snapshot is empty; give a name from 'etcdboot snapshot list', or a file")}
	}
	m, err := g.openOne(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = m.Close() }()
	v, err := actionable(ctx, m)
	if err != nil {
		return err
	}
	plan, snapshot, err := r.plan(ctx, g, v)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprint(cmd.OutOrStdout(), r.describe(v, plan, snapshot)); err != nil {
		return err
	}
	if !r.yes {
		if err := confirm(cmd, "Every member will stop etcd."); err != nil {
			return err
		}
	}
	if file := plan.Source.File; file != "" && !r.yes {
		if snapshot, err = backup.InspectFile(file); err == nil {
			err = member.CheckUnchanged(plan.Source, snapshot)
		}
		if err != nil {
			return fmt.Errorf("nothing was changed: %w", err)
		}
	}
	if v.Store != nil && plan.Quorum {
		// A cluster that cannot be saved may be the very one that needs restoring.
		if saved, err := v.SaveSnapshot(ctx, "before recovery"); err != nil {
			g.log.Warn("the present state could not be saved to the store, and is kept only in each member's quarantine", "error", err)
		} else {
			g.log.Info("saved the present state", "snapshot", saved.Name)
		}
	}
	request := record.Request{Token: member.FreshToken(), Command: record.Recover, Source: plan.Source, Lost: r.lost, Shown: &plan.Shown}
	if file := plan.Source.File; file != "" {
		if request.Source.File, err = importFile(g.root, v, file, request.Token); err != nil {
			return err
		}
	}
	return r.order(cmd, g, m, v, request)
}

// order succeeds only once this member votes in the cluster that its own request has built.
func (r recovery) order(cmd *cobra.Command, g *globals, m *member.Member, before member.View, request record.Request) error {
	outcome := "The recovery is ordered; run 'etcdboot status'."
	done := func(now member.View) (bool, error) {
		built, ok, err := decide.RecoveryOutcome(now.Facts, request.Token, before.Facts.Self.Record.Launch.ClusterID)
		if err != nil {
			_ = os.Remove(g.root.Path(now.Dir.ImportPath(request.Token)))
		}
		for _, message := range now.Messages {
			// Only the member that builds knows that no source is left.
			if s := message.Status; s.Action == decide.Wait && s.Rule == decide.RuleQuorumGone && strings.Contains(s.Reason, string(request.Token)) {
				return false, fmt.Errorf("%s; %s", s.Reason, s.Next)
			}
		}
		if !ok || !now.Voting() || now.Facts.Self.Record.Launch.ClusterID != built.Launch.ClusterID {
			return false, err
		}
		source := cmp.Or(built.Lineage.Start.Source, "the source above")
		if request.Source.File != "" {
			source = "the file " + r.snapshot
		}
		outcome = fmt.Sprintf("Recovered as cluster %s, generation %d, from %s. The other members join by themselves; run 'etcdboot status'.",
			built.Launch.ClusterID, built.Lineage.Generation, source)
		return true, nil
	}
	if err := r.submitAndCheck(cmd.Context(), g, m, before, request, done); err != nil {
		return err
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), text.Plain(outcome))
	return err
}

// importFile returns the host path at which the agent finds a file. One that lies outside the root is copied to the volume.
func importFile(root hostfs.Root, v member.View, file string, token record.Token) (hostPath string, err error) {
	if file, err = filepath.Abs(file); err != nil {
		return "", err
	}
	if file, err = filepath.EvalSymlinks(file); err != nil {
		return "", err
	}
	if under, err := filepath.Rel(root.Path(), file); err == nil && filepath.IsLocal(under) {
		return "/" + under, nil
	}
	return v.Dir.ImportPath(token), hostfs.CopyFile(file, root.Path(v.Dir.ImportPath(token)), 0o600)
}
