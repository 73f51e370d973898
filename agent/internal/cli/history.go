package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/member/history"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// historyOutput is the JSON of `history`.
type historyOutput struct {
	Decisions []decision `json:"decisions"`
}

type decision struct {
	Cluster string `json:"cluster"`
	history.Entry
}

func historyCommand(g *globals) *cobra.Command {
	var asJSON bool
	var last uint
	cmd := &cobra.Command{
		Use:   "history",
		Short: "Show this member's past decisions, oldest first",
		Long: `The history lies on the data volume, so it follows the member to a new machine.
A decision is stored only if it differs from the one before.`,
		Example: "  etcdboot history\n  etcdboot history --last 0 --json    # all that is kept",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, err := g.open(cmd.Context())
			if err != nil {
				return err
			}
			defer opened.Close()
			all, unread := []decision{}, error(nil)
			for _, m := range opened.Members {
				decisions, err := readHistory(cmd.Context(), g, m)
				all, unread = append(all, decisions...), errors.Join(unread, err)
			}
			// One cluster's decisions stay in the order in which they were made, whatever the clock did.
			if len(opened.Members) > 1 {
				slices.SortStableFunc(all, func(a, b decision) int { return a.Time.Compare(b.Time) })
			}
			if last > 0 && last < uint(len(all)) {
				all = all[uint(len(all))-last:]
			}
			switch w := cmd.OutOrStdout(); {
			case asJSON:
				err = printJSON(w, historyOutput{all})
			case len(all) == 0 && unread == nil:
				cmd.PrintErrln("No decision is stored yet; 'etcdboot plan' shows the present one.")
			default:
				_, err = io.WriteString(w, renderHistory(all, text.PainterFor(w)))
			}
			return errors.Join(unread, err)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().UintVarP(&last, "last", "n", 20, "show the last `N` decisions; 0 shows all")
	return cmd
}

func readHistory(ctx context.Context, g *globals, m *member.Member) (all []decision, err error) {
	c := m.Where(ctx)
	if c.Volume != nil {
		state, err := volume.Inspect(ctx, g.root, *c.Volume)
		if err == nil && !state.Mounted {
			err = fmt.Errorf("%s is not mounted", c.Volume.MountPoint)
		}
		if err != nil {
			return nil, fmt.Errorf("the history of cluster %s is on its volume: %w; run 'etcdboot plan', or 'journalctl -u etcdboot' for the log", c.Name, err)
		}
	}
	entries, skipped, err := history.Read(g.root.Path(c.StateDir()))
	if skipped > 0 {
		g.log.Warn("left out lines of the history that are torn, or from a later release", "cluster", c.Name, "lines", skipped)
	}
	for _, e := range entries {
		all = append(all, decision{c.Name, e})
	}
	return all, err
}

func renderHistory(all []decision, paint text.Painter) string {
	var s sheet
	for _, d := range all {
		fmt.Fprintf(&s.Builder, "%s %s/%s: %s (rule %s)\n", d.Time.Format(time.RFC3339), d.Cluster, text.Plain(d.Member),
			paint.Paint(actionColour(d.Action), text.Plain(string(d.Action))), text.Plain(string(d.Rule)))
		s.field("Reason:", d.Reason)
		s.field("Steps:", strings.Join(d.Steps, "; "))
		s.field("Failure:", d.Failure)
	}
	return s.String()
}
