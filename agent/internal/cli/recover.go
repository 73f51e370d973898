package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// recovery is one run of `recover`.
type recovery struct {
	requestFlags
	snapshot string
	empty    bool
	lost     []string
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
	source, snapshot, err := r.findSource(ctx, g.root, v)
	if err != nil {
		return err
	}
	if err := decide.CanRecover(v.Facts, source, r.lost); err != nil {
		return fmt.Errorf("cannot recover: %w", err)
	}
	assessment := decide.Assess(v.Facts, r.lost)
	if source == (record.Source{}) && len(assessment.Survivors) == 0 {
		if snapshot, err = newestGoodSnapshot(ctx, g, v); err != nil {
			return err
		}
		source.Snapshot = snapshot.Name
	}
	if err := v.CanRestore(snapshot); err != nil {
		return err
	}
	if _, err := fmt.Fprint(cmd.OutOrStdout(), r.describe(v, assessment, snapshot)); err != nil {
		return err
	}
	if !r.yes {
		if err := confirm(cmd, "Every member will stop etcd."); err != nil {
			return err
		}
	}
	if v.Store != nil && len(v.Facts.Quorums) > 0 {
		saved, err := v.SaveSnapshot(ctx, "before recovery")
		if err != nil {
			return fmt.Errorf("nothing was changed, because the present state could not be saved first: %w", err)
		}
		g.log.Info("saved the present state", "snapshot", saved.Name)
	}
	if source.File != "" {
		if source.File, err = importFile(g.root, v, source.File); err != nil {
			return err
		}
	}
	return r.order(cmd, g, m, v, source)
}

func (r recovery) order(cmd *cobra.Command, g *globals, m *member.Member, before member.View, source record.Source) error {
	outcome := "The recovery is ordered; run 'etcdboot status'."
	done := func(now member.View) bool {
		rec := now.Facts.Self.Record
		if !now.Voting() || rec.Launch.ClusterID == before.Facts.Self.Record.Launch.ClusterID {
			return false
		}
		outcome = fmt.Sprintf("Recovered as cluster %s, generation %d. The other members join by themselves; run 'etcdboot status'.", rec.Launch.ClusterID, rec.Lineage.Generation)
		_ = os.Remove(g.root.Path(importedPath(now)))
		return true
	}
	if err := r.submit(cmd.Context(), g, m, before, record.Request{Command: record.Recover, Source: source, Lost: r.lost}, done); err != nil {
		return err
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), outcome)
	return err
}

// findSource checks the named snapshot from end to end, before anything is stopped for it.
func (r recovery) findSource(ctx context.Context, root hostfs.Root, v member.View) (record.Source, backup.Snapshot, error) {
	if r.snapshot == "" {
		return record.Source{Empty: r.empty}, backup.Snapshot{}, nil
	}
	for _, file := range []string{r.snapshot, root.Path(r.snapshot)} {
		if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
			s, err := backup.InspectFile(file)
			s.Name, s.Taken = r.snapshot, info.ModTime()
			return record.Source{File: file}, s, err
		}
	}
	if v.Store == nil {
		return record.Source{}, backup.Snapshot{}, cmp.Or(v.StoreErr, fmt.Errorf("there is no file %s, and no backup.store to look in", r.snapshot))
	}
	s, err := v.Store.Find(ctx, r.snapshot)
	if err == nil {
		s, err = verifyForRecovery(ctx, v.Store, s)
	}
	return record.Source{Snapshot: s.Name}, s, err
}

func newestGoodSnapshot(ctx context.Context, g *globals, v member.View) (backup.Snapshot, error) {
	all, err := v.Store.List(ctx)
	if err != nil {
		return backup.Snapshot{}, err
	}
	for _, s := range all {
		verified, err := verifyForRecovery(ctx, v.Store, s)
		if !errors.Is(err, backup.ErrDamaged) {
			return verified, err
		}
		g.log.Error("skipping a damaged snapshot", "snapshot", s.Name, "error", err)
	}
	return backup.Snapshot{}, errors.New("every snapshot in the store is damaged; name a --snapshot file, or start over with --empty")
}

func (r recovery) describe(v member.View, a decide.Assessment, s backup.Snapshot) string {
	var source, loss string
	switch {
	case r.empty:
		source, loss = "nothing: the cluster starts empty", "every key"
	case s.Name != "":
		source = fmt.Sprintf("snapshot %s, at revision %d, taken %s ago", s.Name, s.Revision, time.Since(s.Taken).Round(time.Second))
		loss = "every write since " + s.Taken.UTC().Format(time.RFC3339)
	default:
		source = "the latest data on " + strings.Join(a.Survivors, ", ") + ", as of now"
		loss = "writes that only the other members had, if any"
		if a.Lossless {
			loss = "nothing: the survivors hold every acknowledged write"
		}
	}
	lines := []string{"Cluster:  " + v.Cluster.Name, "Source:   " + source, "Lost:     " + loss}
	if len(v.Facts.Quorums) > 0 {
		lines = append(lines, "Warning:  the cluster has quorum now, and will be taken back on purpose")
	}
	if len(r.lost) > 0 {
		lines = append(lines, "Gone:     "+strings.Join(slices.Sorted(slices.Values(r.lost)), ", ")+" (make sure that they serve no clients)")
	}
	var b strings.Builder
	for _, line := range append(lines, "Old data: kept in each member's quarantine") {
		b.WriteString(text.Plain(line) + "\n")
	}
	return b.String()
}

func importedPath(v member.View) string { return path.Join(v.Cluster.StateDir(), "imported.db") }

// importFile returns the host path at which the agent finds a file. One that lies outside the root is copied to the volume.
func importFile(root hostfs.Root, v member.View, file string) (hostPath string, err error) {
	if file, err = filepath.Abs(file); err != nil {
		return "", err
	}
	if file, err = filepath.EvalSymlinks(file); err != nil {
		return "", err
	}
	if under, err := filepath.Rel(root.Path(), file); err == nil && filepath.IsLocal(under) {
		return "/" + under, nil
	}
	return importedPath(v), hostfs.CopyFile(file, root.Path(importedPath(v)), 0o600)
}

// verifyForRecovery reads a snapshot from end to end. One of ours was opened before it was published,
// so unless a key is needed it is enough that its bytes have not changed.
func verifyForRecovery(ctx context.Context, store *backup.Repository, s backup.Snapshot) (backup.Snapshot, error) {
	if s.Foreign || s.Encrypted || s.ChecksumOnly || s.Damage != "" {
		return store.Verify(ctx, s)
	}
	return s, store.VerifyStored(ctx, s)
}
