package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func historyCommand(g *globals) *cobra.Command {
	var last uint
	cmd := withJSON(&cobra.Command{
		Use:   "history",
		Short: "Show this member's past decisions, oldest first",
		Long: `The history lies on the data volume, so it follows the member to a new machine.
A decision is stored only if it differs from the one before.`,
		Example: "  etcdboot history\n  etcdboot history --last 0 --json    # all that is kept",
		RunE: onNode(g, func(cmd *cobra.Command, _ []string, members []*member.Member) error {
			all, unread := admin.History(cmd.Context(), g.options(), members, last)
			hint := either(unread == nil, "No decision is stored yet; 'etcdboot plan' shows the present one.", "")
			return errors.Join(unread, show(cmd, map[string][]admin.Decision{"decisions": all}, renderHistory(all, stdoutPainter()), hint))
		}),
	})
	cmd.Flags().UintVarP(&last, "last", "n", 20, "show the last `N` decisions; 0 shows all")
	return cmd
}

func renderHistory(all []admin.Decision, paint painter) string {
	var s sheet
	for _, d := range all {
		fmt.Fprintf(&s.Builder, "%s %s/%s: %s (rule %s)\n", d.Time.Format(time.RFC3339), d.Cluster, text.Plain(d.Member),
			paint.in(actionColour(d.Action), text.Plain(string(d.Action))), text.Plain(string(d.Rule)))
		s.field("Reason:", d.Reason)
		s.field("Steps:", strings.Join(d.Steps, "; "))
		s.field("Failure:", d.Failure)
	}
	return s.String()
}
