package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/bundle"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/node/settings"
)

func signalCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "signal success|failure",
		Short: "Tell CloudFormation and the lifecycle hook an outcome now",
		Long: `'etcdboot run' signals by itself. This overrules it, and checks nothing: success lets a
rolling update go on to stop the next member. Failure uploads a bundle first.`,
		Example:   `  etcdboot signal failure    # roll back now, without waiting for the deadline`,
		ValidArgs: []string{"success", "failure"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			return node.Signal(cmd.Context(), g.options(), args[0] == "success", g.uploadBundle)
		},
	}
}

func (g *globals) uploadBundle(ctx context.Context, s settings.Settings, reason string) error {
	source, clusters := bundle.Of(g.options(), s, reason)
	url, err := source.Upload(ctx, clusters)
	if err == nil {
		g.log.Info("uploaded a bundle", "url", url)
	}
	return err
}
