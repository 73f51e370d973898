package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func leaveCommand(g *globals) *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "leave [MEMBER]",
		Short: "Take a member out of its clusters for good",
		Long: `Move leadership away, remove the member, stop its etcd and note that it has left, so that it does
not come back. Its data stays where it is. It is refused if quorum would not survive.
On a terminal it shows how many failures the rest can bear, and asks first.
'etcdboot reclone' undoes it.`,
		Example: `  etcdboot leave      # this node's member
  etcdboot leave e    # a member whose machine is gone`,
		Args: cobra.MaximumNArgs(1),
		RunE: onNode(g, func(cmd *cobra.Command, args []string, members []*member.Member) error {
			if flags.asks() {
				if err := confirmLeave(cmd, members, cmp.Or(args...)); err != nil {
					return err
				}
			}
			for _, m := range members {
				name, err := flags.requester(g).Leave(cmd.Context(), m, cmp.Or(args...))
				if err == nil {
					err = printf(cmd, "%s has left cluster %s; take it out of 'members'\n", name, m.Deps().Cluster.Name)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
	flags.register(cmd)
	return withSteps(cmd)
}

// confirmLeave asks once for all clusters. An answer may be long in coming, and holds only for what was shown.
func confirmLeave(cmd *cobra.Command, members []*member.Member, target string) error {
	shown, err := describeLeave(cmd.Context(), members, target)
	if err != nil {
		return err
	}
	// Beside the question, which is seen even if the output goes to a file.
	cmd.PrintErr(shown)
	if err := confirm(cmd, "The member will be removed for good."); err != nil {
		return err
	}
	now, err := describeLeave(cmd.Context(), members, target)
	if err == nil && now != shown {
		cmd.PrintErr(now)
		return errors.New("that is no longer what was shown, so nothing was changed; run the command again")
	}
	return err
}

func describeLeave(ctx context.Context, members []*member.Member, target string) (string, error) {
	var b strings.Builder
	for _, m := range members {
		v, err := admin.Actionable(ctx, m)
		if err != nil {
			return "", err
		}
		name := cmp.Or(target, v.Self.Name)
		who, rest := "of which nothing is known", "unknown, because no cluster shows quorum"
		if p, known := decide.PartingOf(v.Facts, name); known {
			who, rest = describeLeaver(p.Member), describeTolerance(p)
		}
		for _, line := range []string{"Cluster:   " + v.Cluster.Name, "Leaving:   " + name + ", " + who, "Tolerance: " + rest} {
			b.WriteString(text.Plain(line) + "\n")
		}
	}
	return b.String(), nil
}

func describeLeaver(m decide.Member) string {
	switch {
	case m.ID == 0:
		return "which the cluster does not list"
	case m.Learner:
		return "a learner"
	case m.Answers:
		return "a voter that answers"
	}
	return "a voter that is silent"
}

func describeTolerance(p decide.Parting) string {
	rest := fmt.Sprintf("(voters left: %d, answering: %d)", p.Voters, p.Answering)
	switch {
	case p.Tolerance < 0:
		return "quorum would not survive, so the agent refuses while that lasts " + rest
	case p.Tolerance == 0:
		return "none: the next failure stops the cluster " + rest
	}
	return fmt.Sprintf("%d more may fail %s", p.Tolerance, rest)
}
