package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin/bundle"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

func runCommand(g *globals) *cobra.Command {
	var once bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Make this machine a correct member of its clusters, and keep it one",
		Long: `Mount the data volumes, decide whether this member is new or existing, start etcd, and stay
to keep it healthy. A wait or a refusal is explained in the log, and does not end the agent.
Changes to the configuration files are taken up as they are saved, and on SIGHUP.`,
		Example: `  etcdboot run
  etcdboot run --once           # exit when voting; etcd stays up under systemd or the kubelet
  etcdboot run --root /rootfs   # in a container that has the host at /rootfs`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runAgent(cmd.Context(), g, once) },
	}
	cmd.Flags().BoolVar(&once, "once", false, "exit 0 when every member votes, or 1 on a refusal (not with the process runtime)")
	return cmd
}

func runAgent(ctx context.Context, g *globals, once bool) error {
	options := g.options()
	options.Log = g.logTo(io.MultiWriter(bundle.Logs(g.root), os.Stderr))
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	agent := &node.Agent{Options: options, Once: once, Reload: reload, Evidence: g.uploadBundle}
	err := agent.Run(ctx)
	switch {
	case errors.Is(err, node.ErrOtherRole):
		g.log.Info("nothing to do: " + err.Error())
		defer agent.AnswerUpdaters(ctx)()
		node.Rest(ctx, err.Error())
		return nil
	case errors.As(err, &node.BadConfig{}):
		agent.SignalBroken(ctx, err)
	}
	return err
}
