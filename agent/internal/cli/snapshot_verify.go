package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func snapshotVerifyCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "verify [NAME | FILE]...",
		Short: "Read snapshots back and check them",
		Long: `Check snapshots as a recovery would: etcd's checksum, and every key of the database.
With no argument, check all in the store. A FILE is one that 'etcdctl snapshot save'
wrote. Exit 1 if any is bad or cannot be read.`,
		Example: `  etcdboot snapshot verify
  etcdboot snapshot verify 20270104T120000Z-5f3a9c01
  etcdboot snapshot verify ./snapshot.db`,
		RunE: func(cmd *cobra.Command, args []string) error {
			checks, err := snapshotChecks(cmd.Context(), g, args)
			if err != nil {
				return err
			}
			failed := 0
			for _, check := range checks {
				verdict, err := check()
				if cmd.Context().Err() != nil {
					return cmd.Context().Err()
				} else if err != nil {
					failed, verdict = failed+1, "FAILED "+err.Error()
				}
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), text.Plain(verdict)); err != nil {
					return err
				}
			}
			if failed > 0 {
				return fmt.Errorf("%d of %d snapshots failed; take a new one with 'etcdboot snapshot save'", failed, len(checks))
			}
			return nil
		},
	}
}

// snapshotCheck verifies one snapshot, and says what it found.
type snapshotCheck func() (verdict string, err error)

// snapshotChecks opens the store only if an argument is not a file.
func snapshotChecks(ctx context.Context, g *globals, args []string) (checks []snapshotCheck, err error) {
	var names []string
	for _, arg := range args {
		if info, err := os.Stat(arg); err != nil || info.IsDir() {
			names = append(names, arg)
			continue
		}
		checks = append(checks, func() (string, error) {
			s, err := backup.InspectFile(arg)
			return snapshotVerdict(s), err
		})
	}
	if len(args) > 0 && len(names) == 0 {
		return checks, nil
	}
	stored, err := listStored(ctx, g)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(stored, func(s storedSnapshot) bool { return s.Name == name }) {
			return nil, fmt.Errorf("%q is neither a file nor a snapshot in the store; run 'etcdboot snapshot list'", name)
		}
	}
	for _, s := range stored {
		if len(args) == 0 || slices.Contains(names, s.Name) {
			checks = append(checks, func() (string, error) { return verifyStored(ctx, s) })
		}
	}
	if len(checks) == 0 {
		return nil, errors.New("the store holds no snapshot; take one with 'etcdboot snapshot save'")
	}
	return checks, nil
}

func verifyStored(ctx context.Context, s storedSnapshot) (string, error) {
	defer showProgress(s.repository, "verifying "+s.Name)()
	verified, err := s.repository.Verify(ctx, s.Snapshot)
	if errors.Is(err, backup.ErrNoIdentity) {
		return "ok " + s.Name + ": unchanged since it was saved, but not opened: no key at backup.ageIdentity", s.repository.VerifyStored(ctx, s.Snapshot)
	}
	return snapshotVerdict(verified), err
}

func snapshotVerdict(s backup.Snapshot) string {
	if s.ChecksumOnly {
		return "ok " + s.Name + ": by its checksum alone, for want of scratch space in /var/lib/etcdboot"
	}
	if s.Version.IsZero() {
		return fmt.Sprintf("ok %s: revision %d", s.Name, s.Revision)
	}
	return fmt.Sprintf("ok %s: revision %d, etcd %s", s.Name, s.Revision, s.Version.Series())
}
