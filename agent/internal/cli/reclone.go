package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func recloneCommand(g *globals) *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "reclone",
		Short: "Set this member's data aside and copy the cluster's afresh",
		Long: `The member comes back under a new ID, and its old data goes to the quarantine. This is also the
way out of a tombstone, a foreign disk, a split brain and repeated removals. It is refused
unless the other members hold quorum, or the data came with the image.`,
		Example: "  etcdboot reclone\n  etcdboot reclone --cluster events",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			m, err := g.openOne(cmd.Context())
			if err != nil {
				return err
			}
			defer func() { _ = m.Close() }()
			v, err := actionable(cmd.Context(), m)
			if err != nil {
				return err
			}
			if v.Facts.Self.Damage.Baked && len(v.Facts.Quorums) == 0 && !flags.yes && term.IsTerminal(int(os.Stdin.Fd())) {
				if err := confirm(cmd, "No cluster shows quorum. If every member is made blank, they found an empty one."); err != nil {
					return err
				}
			}
			old := v.Facts.Self.Record.Launch.MemberID
			outcome := "is being copied afresh; run 'etcdboot status'"
			done := func(now member.View) bool {
				if id := now.Facts.Self.Record.Launch.MemberID; now.Voting() && id != old {
					outcome = fmt.Sprintf("votes again, as member %s", id)
					return true
				}
				// State from an image is cleared even where there is no cluster to copy yet.
				return v.Facts.Self.Disk == decide.Foreign && len(now.Facts.Quorums) == 0
			}
			if err := flags.submit(cmd.Context(), g, m, v, record.Request{Command: record.Reclone}, done); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s %s\n", v.Facts.Self.Name, outcome)
			return err
		},
	}
	flags.register(cmd)
	return cmd
}
