package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const emptyQuarantine = "The quarantine is empty."

func quarantineCommand(g *globals) *cobra.Command {
	return commandGroup("quarantine", "List or delete the data that was set aside",
		"  etcdboot quarantine list\n  etcdboot quarantine purge", quarantineListCommand(g), quarantinePurgeCommand(g))
}

func quarantineListCommand(g *globals) *cobra.Command {
	return withJSON(&cobra.Command{
		Use:     "list",
		Short:   "List the data that was set aside, with its size",
		Example: "  etcdboot quarantine list",
		RunE: onNode(g, func(cmd *cobra.Command, _ []string, members []*member.Member) error {
			all, err := admin.Quarantine(cmd.Context(), members, nil)
			if err != nil {
				return err
			}
			var rows []string
			for _, q := range all {
				rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s", q.Cluster, text.Plain(q.Name), text.Bytes(q.Size), text.Plain(q.Path)))
			}
			return show(cmd, map[string][]admin.Quarantined{"entries": all}, table("CLUSTER\tNAME\tSIZE\tPATH", rows), emptyQuarantine)
		}),
	})
}

func quarantinePurgeCommand(g *globals) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "purge [NAME...]",
		Short: "Delete data that was set aside, for good",
		Long: `Delete the named entries, or all. It asks first on a terminal, and wherever no quorum is in
sight, because the quarantine may then hold the only copy.`,
		Example: "  etcdboot quarantine purge\n  etcdboot quarantine purge --yes 20260301T101500.000Z-8e9e05c52164694d",
		RunE: onNode(g, func(cmd *cobra.Command, names []string, members []*member.Member) error {
			all, err := admin.Quarantine(cmd.Context(), members, names)
			if err != nil {
				return err
			}
			var entries, warning string
			for _, q := range all {
				entries += fmt.Sprintf("%s (%s)\n", text.Plain(q.Path), text.Bytes(q.Size))
				warning = either(q.MayBeAll, "The cluster shows no quorum: this may be the only copy of its data.\n", warning)
			}
			if len(all) == 0 {
				cmd.PrintErrln(emptyQuarantine)
			} else if !yes && (warning != "" || isTerminal(os.Stdin)) {
				if err := confirm(cmd, entries+warning+"It will be deleted for good."); err != nil {
					return err
				}
			}
			for _, q := range all {
				if err := q.Purge(cmd.Context()); err != nil {
					return err
				}
				_ = printf(cmd, "deleted %s (%s)\n", text.Plain(q.Path), text.Bytes(q.Size))
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "ask no question")
	return cmd
}
