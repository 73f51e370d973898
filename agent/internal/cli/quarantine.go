package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// quarantined is one entry of `quarantine list --json`.
type quarantined struct {
	Cluster string `json:"cluster"`
	datadir.Aside
	view member.View
}

func quarantineCommand(g *globals) *cobra.Command {
	return commandGroup("quarantine", "List or delete the data that was set aside",
		"  etcdboot quarantine list\n  etcdboot quarantine purge", quarantineListCommand(g), quarantinePurgeCommand(g))
}

func readQuarantine(ctx context.Context, g *globals) ([]quarantined, error) {
	opened, err := g.open(ctx)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	all := []quarantined{}
	for _, v := range observe(ctx, opened.Members) {
		if v.Plan.Rule == decide.RuleNoDisk {
			return nil, fmt.Errorf("cannot read the quarantine of cluster %s: %s", v.Cluster.Name, v.Plan.Reason)
		}
		entries, err := v.Dir.Quarantined()
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			all = append(all, quarantined{v.Cluster.Name, entry, v})
		}
	}
	return all, nil
}

func quarantineListCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the data that was set aside, with its size",
		Example: "  etcdboot quarantine list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := readQuarantine(cmd.Context(), g)
			switch {
			case err != nil:
				return err
			case asJSON:
				return jsonEncoder(cmd.OutOrStdout()).Encode(struct {
					Entries []quarantined `json:"entries"`
				}{all})
			case len(all) == 0:
				cmd.PrintErrln("The quarantine is empty.")
				return nil
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			_, _ = fmt.Fprintln(table, "CLUSTER\tNAME\tSIZE\tPATH")
			for _, q := range all {
				_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", q.Cluster, text.Plain(q.Name), text.Bytes(q.Size), text.Plain(q.Path))
			}
			return table.Flush()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func quarantinePurgeCommand(g *globals) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "purge [NAME...]",
		Short: "Delete data that was set aside, for good",
		Long: `Delete the named entries, or all. It asks first on a terminal, and wherever no quorum is in
sight, because the quarantine may then hold the only copy.`,
		Example: "  etcdboot quarantine purge\n  etcdboot quarantine purge --yes 20260301T101500.000Z-8e9e05c52164694d",
		RunE: func(cmd *cobra.Command, names []string) error {
			all, err := readQuarantine(cmd.Context(), g)
			if err != nil {
				return err
			}
			for _, name := range names {
				if !slices.ContainsFunc(all, func(q quarantined) bool { return q.Name == name }) {
					return fmt.Errorf("the quarantine holds nothing named %q; run 'etcdboot quarantine list'", name)
				}
			}
			all = slices.DeleteFunc(all, func(q quarantined) bool { return len(names) > 0 && !slices.Contains(names, q.Name) })
			if len(all) == 0 {
				cmd.PrintErrln("The quarantine is empty.")
				return nil
			}
			if question, ask := purgeQuestion(all); ask && !yes {
				if err := confirm(cmd, question); err != nil {
					return err
				}
			}
			for _, q := range all {
				if err := q.view.Dir.Purge(q.Name); err != nil {
					return err
				}
				q.view.WakeAgent(cmd.Context())
				_, _ = fmt.Fprintf(cmd.OutOrStdout(), "deleted %s (%s)\n", text.Plain(q.Path), text.Bytes(q.Size))
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "ask no question")
	return cmd
}

func purgeQuestion(all []quarantined) (question string, ask bool) {
	var b strings.Builder
	ask = term.IsTerminal(int(os.Stdin.Fd()))
	for _, q := range all {
		fmt.Fprintf(&b, "%s (%s)\n", text.Plain(q.Path), text.Bytes(q.Size))
	}
	if slices.ContainsFunc(all, func(q quarantined) bool { return len(q.view.Facts.Quorums) == 0 }) {
		ask = true
		b.WriteString("The cluster shows no quorum: this may be the only copy of its data.\n")
	}
	return b.String() + "It will be deleted for good.", ask
}
