package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
)

const (
	watchPause  = 2 * time.Second
	clearScreen = "\x1b[H\x1b[2J"
)

func statusCommand(g *globals) *cobra.Command {
	var watch bool
	cmd := withJSON(&cobra.Command{
		Use:   "status",
		Short: "Show every member; exit 0 only if the cluster is healthy",
		Long: `Ask every member's etcd and agent, and show what is wrong and what to do next.
It needs no running agent. Healthy means: one quorum, every listed member a
voter that answers, no alarm, no data found to differ, no configured member
missing unless it has left, and this node's member among them.`,
		Example: `  etcdboot status
  etcdboot status --watch
  etcdboot status --json | jq '.clusters[].members[] | {name, role}'`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			for outcome := errReported; ; {
				out, err := status.Gather(ctx, g.options())
				if ctx.Err() != nil {
					// A look that was cut short shows nothing true.
					return outcome
				} else if err == nil {
					err = show(cmd, out, renderStatus(out, watch), "")
				}
				if outcome = err; err == nil && !out.Healthy {
					outcome = errReported
				}
				if err != nil || !watch {
					return outcome
				}
				select {
				case <-ctx.Done():
					return outcome
				case <-time.After(watchPause):
				}
			}
		},
	})
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "look again every two seconds, until interrupted")
	return cmd
}

func renderStatus(out status.Report, watching bool) string {
	now := time.Now()
	var parts []string
	if watching {
		parts = append(parts, either(takesEscapes(), clearScreen, "")+now.Format(time.DateTime+" MST")+"\n")
	}
	for _, c := range out.Clusters {
		parts = append(parts, renderCluster(c, now, stdoutPainter()))
	}
	if out.Reason != "" {
		parts = append(parts, paragraph("", out.Reason))
	}
	return strings.Join(parts, "\n")
}
