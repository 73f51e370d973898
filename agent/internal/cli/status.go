package cli

import (
	"io"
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
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show every member; exit 0 only if the cluster is healthy",
		Long: `Ask every member's etcd and agent, and show what is wrong and what to do next.
It needs no running agent. Healthy means: one quorum, every listed member a
voter that answers, no alarm, no data found to differ, no configured member
missing unless it has left, and this node's member among them.`,
		Example: `  etcdboot status
  etcdboot status --watch
  etcdboot status --json | jq '.clusters[].members[] | {name, role}'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, w := cmd.Context(), cmd.OutOrStdout()
			for outcome := errReported; ; {
				out, err := status.Gather(ctx, g.options())
				switch {
				case ctx.Err() != nil:
					// A look that was cut short shows nothing true.
					return outcome
				case err != nil:
					return classify(err)
				case asJSON:
					err = printJSON(w, out)
				default:
					err = printStatus(w, out, watch)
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
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "look again every two seconds, until interrupted")
	return cmd
}

func printStatus(w io.Writer, out status.Report, watching bool) error {
	now := time.Now()
	var parts []string
	if watching {
		stamp := now.Format(time.DateTime+" MST") + "\n"
		if takesEscapes() {
			stamp = clearScreen + stamp
		}
		parts = append(parts, stamp)
	}
	for _, c := range out.Clusters {
		parts = append(parts, renderCluster(c, now, stdoutPainter()))
	}
	if out.Reason != "" {
		parts = append(parts, paragraph("", out.Reason))
	}
	_, err := io.WriteString(w, strings.Join(parts, "\n"))
	return err
}
