package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func maintenanceCommand(g *globals) *cobra.Command {
	return commandGroup("maintenance", "Take this node down without risk to its clusters",
		`  etcdboot maintenance begin && systemctl reboot`,
		withSteps(maintenanceBeginCommand(g)), withSteps(maintenanceEndCommand(g)))
}

func maintenanceBeginCommand(g *globals) *cobra.Command {
	var stop bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "begin",
		Short: "Wait until this node may go down",
		Long: `Wait until each of this node's clusters can do without it, take the lock that keeps the other
members up, and move leadership away. Exit 0 means that the node may go down now.
The lock outlives a reboot, and is released when the member votes again.
If the command fails or is interrupted, it holds nothing.`,
		Example: `  etcdboot maintenance begin && systemctl reboot
  etcdboot maintenance begin --stop --timeout 10m    # etcd stays stopped until 'maintenance end'`,
		RunE: onAnyNode(g, func(cmd *cobra.Command, _ []string, members []*member.Member) error {
			answers, err := requestFlags{timeout: timeout}.requester(g).BeginMaintenance(cmd.Context(), members, stop)
			if err != nil {
				return err
			}
			switch {
			case len(answers) == 0:
				return printf(cmd, "This node may go down: it is no member of any cluster.\n")
			case answers[0].State == decide.MaintenanceStopped:
				return printf(cmd, "etcd is stopped, and stays so after a reboot too. Run 'etcdboot maintenance end' when the work is done.\n")
			}
			return printf(cmd, "This node may go down. Reboot it, or run 'etcdboot maintenance end' to let the others go on.\n")
		}),
	}
	cmd.Flags().BoolVar(&stop, "stop", false, "also stop etcd, and keep it stopped until 'maintenance end'")
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up after this long; 0 waits without limit")
	return cmd
}

func maintenanceEndCommand(g *globals) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "end [MEMBER]",
		Short: "End a maintenance, and release its lock",
		Long: `Start etcd if it was stopped, wait until the member votes, and release the lock. After a reboot
the agent does this by itself, unless --stop was given.
With MEMBER, delete the lock of a machine that will not return.`,
		Example: `  etcdboot maintenance end      # this node's
  etcdboot maintenance end b    # that of a machine that is gone`,
		Args: cobra.MaximumNArgs(1),
		RunE: onAnyNode(g, func(cmd *cobra.Command, args []string, members []*member.Member) error {
			freed, err := requestFlags{timeout: timeout}.requester(g).EndMaintenance(cmd.Context(), members, cmp.Or(args...))
			for _, holder := range freed {
				err = errors.Join(err, printf(cmd, "Deleted the lock of %s.\n", holder))
			}
			if err != nil {
				return err
			}
			return printf(cmd, "%s holds no lock for maintenance.\n", text.Plain(cmp.Or(cmp.Or(args...), "This node")))
		}),
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 15*time.Minute, "stop waiting after this long; the agent still releases the lock when the member votes")
	return cmd
}

// onAnyNode is onNode for a command that one script runs on every machine, whatever its role.
func onAnyNode(g *globals, run func(*cobra.Command, []string, []*member.Member) error) runner {
	return func(cmd *cobra.Command, args []string) error {
		err := onNode(g, run)(cmd, args)
		if errors.Is(err, node.ErrOtherRole) && len(args) == 0 {
			return run(cmd, args, nil)
		}
		return err
	}
}
