package cli

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	watchPause  = 2 * time.Second
	clearScreen = "\x1b[H\x1b[2J"
)

// statusOutput is the JSON of `status`.
type statusOutput struct {
	Healthy  bool             `json:"healthy"`
	Clusters []status.Cluster `json:"clusters"`
	// Reason says why no cluster is listed.
	Reason string `json:"reason,omitempty"`
}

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
				out, err := lookAtStatus(ctx, g)
				switch {
				case ctx.Err() != nil:
					// A look that was cut short shows nothing true.
					return outcome
				case err != nil:
					return err
				case asJSON:
					err = printJSON(w, out)
				default:
					err = out.print(w, watch)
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

func lookAtStatus(ctx context.Context, g *globals) (statusOutput, error) {
	opened, otherRole, err := node.OpenAnyRole(ctx, g.options())
	out := statusOutput{Clusters: []status.Cluster{}}
	switch {
	case errors.Is(err, node.ErrOtherRole):
		out.Reason = err.Error() + ", and it has no valid configuration that names a cluster; run 'etcdboot status' on a member, or pass --config"
		return out, nil
	case errors.As(err, &node.NotReady{}):
		out.Reason = "this node's clusters are not known yet: " + err.Error() + "; 'etcdboot run' keeps trying, and logs what it finds"
		return out, nil
	case err != nil:
		return out, classify(err)
	case opened.Settings.ConfigErr != nil:
		g.log.Warn("using the last good configuration; run 'etcdboot validate'", "problem", opened.Settings.ConfigErr)
	}
	defer opened.Close()
	out.Healthy = len(opened.Members) > 0
	for _, v := range observe(ctx, opened.Members) {
		c := status.Of(status.Complete(ctx, v, otherRole, node.IsRunning(g.root)))
		out.Clusters, out.Healthy = append(out.Clusters, c), out.Healthy && c.Healthy
	}
	return out, nil
}

func (out statusOutput) print(w io.Writer, watching bool) error {
	now := time.Now()
	var parts []string
	if watching {
		stamp := now.Format(time.DateTime+" MST") + "\n"
		if text.IsTerminal(w) {
			stamp = clearScreen + stamp
		}
		parts = append(parts, stamp)
	}
	for _, c := range out.Clusters {
		parts = append(parts, c.Render(now, text.PainterFor(w)))
	}
	if out.Reason != "" {
		parts = append(parts, text.Paragraph("", out.Reason))
	}
	_, err := io.WriteString(w, strings.Join(parts, "\n"))
	return err
}
