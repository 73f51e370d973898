package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func recoverCommand(g *globals) *cobra.Command {
	var flags requestFlags
	var choice admin.RecoveryChoice
	var at string
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Build a new cluster from the best survivor or from a backup",
		Long: `Run it on one member. Every member that answers stops etcd; one becomes the first member of a
new cluster, and the others set their data aside and join it. It shows the source, its age and
what will be lost, and asks first. A member that is silent must be named with --lost.`,
		Example: `  etcdboot recover                         # quorum is gone: use the best that survives
  etcdboot recover --lost b,c              # ...and b and c will never answer again
  etcdboot recover --at 10m --dry-run      # what going back ten minutes would do
  etcdboot recover --from s3://prod/etcd   # serve a copy of another cluster
  etcdboot recover --snapshot NAME         # go back to a snapshot in the store
  etcdboot recover --snapshot ./backup.db  # ...or to a file, which may be packed or encrypted
  etcdboot recover --empty                 # start over`,
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch given := cmd.Flags().Changed; {
			case given("snapshot") && choice.Name == "":
				return usageError{errors.New("--snapshot is empty; give a name from 'etcdboot snapshot list', or a file")}
			case given("from") && choice.From == "":
				return usageError{errors.New("--from is empty; give the other cluster's backup.store")}
			case given("at"):
				if choice.At, err = decide.ParseWhen(at, time.Now()); err != nil {
					return usageError{fmt.Errorf("--at: %w", err)}
				}
			}
			return nil
		},
		RunE: onMember(g, func(cmd *cobra.Command, m *member.Member, v member.View) error {
			plan, err := admin.PlanRecovery(cmd.Context(), g.options(), v, choice)
			if err == nil {
				err = printf(cmd, "%s", describeRecovery(v, plan))
			}
			if err == nil && dryRun {
				return printf(cmd, "This was a dry run, so nothing was changed.\n")
			} else if err == nil && !flags.yes {
				if err = confirm(cmd, "Every member will stop etcd."); err == nil {
					err = plan.CheckUnchanged(cmd.Context(), v)
				}
			}
			if err != nil {
				return err
			}
			built, err := flags.requester(g).Recover(cmd.Context(), m, v, plan)
			if err != nil {
				return err
			} else if flags.noWait {
				return printf(cmd, "The recovery is ordered; run 'etcdboot status'.\n")
			}
			source := either(plan.Source.Checksum != "", "the file "+choice.Name, cmp.Or(built.Lineage.Start.Source, "the source above"))
			return printf(cmd, "Recovered as cluster %s, generation %d, from %s. The other members join by themselves; run 'etcdboot status'.\n",
				built.Launch.ClusterID, built.Lineage.Generation, text.Plain(source))
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&choice.Name, "snapshot", "", "recover from this `NAME` or NAME@REVISION in the store, or this file")
	cmd.Flags().StringVar(&at, "at", "", "go back to `WHEN`: a revision, an RFC 3339 time, or a duration ago")
	cmd.Flags().StringVar(&choice.From, "from", "", "read another cluster's `STORE`, and never write to it")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the source and show the plan, and change nothing")
	cmd.Flags().BoolVar(&choice.Empty, "empty", false, "start over with no keys")
	cmd.Flags().StringSliceVar(&choice.Lost, "lost", nil, "`MEMBER`s that are gone for good")
	cmd.Flags().BoolVar(&choice.Unrelated, "unrelated", false, "allow a --snapshot that an unrelated cluster took")
	cmd.Flags().BoolVar(&choice.Disputed, "disputed", false, "allow a survivor whose data was found to differ from another member's")
	cmd.MarkFlagsMutuallyExclusive("snapshot", "at", "empty")
	cmd.MarkFlagsMutuallyExclusive("from", "empty")
	return withSteps(cmd)
}

func describeRecovery(v member.View, plan admin.Recovery) string {
	var b strings.Builder
	line := func(label, what string) { fmt.Fprintf(&b, "%-10s%s\n", label+":", text.Plain(what)) }
	s, source, loss := plan.Snapshot, plan.String(), "writes that only the other members had, if any"
	switch {
	case plan.Choice.Empty:
		loss = "every key"
	case plan.Source.Checksum != "":
		if s.Entry != "" {
			source += fmt.Sprintf(", entry %q", s.Entry)
		}
		// A file's time is that of its last copying.
		source += fmt.Sprintf("; at revision %d, of unknown age", s.Revision)
		loss = "every write that the file lacks"
	case s.Name != "":
		source += fmt.Sprintf("; at revision %d, taken %s ago", s.Revision, time.Since(s.Taken).Round(time.Second))
		if loss = "every write since " + s.Taken.UTC().Format(time.RFC3339); plan.Choice.From != "" {
			loss = "all of this cluster's own data"
		}
	case plan.Lossless:
		loss = "nothing: by their records, the survivors hold every acknowledged write"
	}
	line("Cluster", v.Cluster.Name)
	line("Source", source)
	line("Lost", loss)
	if len(plan.Survivors) > 1 || len(plan.Survivors) == 1 && plan.Fallback.Name != "" {
		line("Fallback", "data that proves damaged is passed over for the next latest of these, and writes that only it had are lost")
	}
	if s.Bare {
		line("Warning", "this is "+backup.BareCaveat)
	}
	if taker := s.Cluster(); plan.Choice.From == "" && decide.KinshipOf(v.Facts, taker) == decide.Branch {
		line("Warning", "this snapshot is of another branch of the cluster's history, cluster "+taker.ClusterID.String())
	}
	for _, c := range plan.Branches {
		if uint64(c.ClusterID) != s.ClusterID && plan.Choice.From == "" {
			line("Not used", "another branch of the cluster's history: "+c.String()+"; to use that, name it with --snapshot")
		}
	}
	if o := plan.Dispute(); o.Exists() {
		line("Warning", o.Reason)
	}
	for _, doubt := range plan.Doubts {
		line("Warning", doubt)
	}
	if plan.Quorum {
		line("Warning", "the cluster has quorum now, and will be taken back on purpose")
	}
	if lost := plan.Choice.Lost; len(lost) > 0 {
		line("Gone", strings.Join(slices.Sorted(slices.Values(lost)), ", ")+" (make sure that they serve no clients)")
	}
	floor := decide.Seed{}.Lineage(record.Start{Revision: s.Revision}, record.Lineage{}, 0, time.Now()).BaseRevision
	line("Revision", "jumps to about "+strings.Replace(fmt.Sprintf("%.1e", float64(floor)), "+", "", 1)+", so that none is used twice; clients must list and watch again")
	line("Old data", "kept in each member's quarantine")
	return b.String()
}
