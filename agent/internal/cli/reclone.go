package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
)

func recloneCommand(g *globals) *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "reclone",
		Short: "Set this member's data aside and copy the cluster's afresh",
		Long: `The member comes back under a new ID, and its old data goes to the quarantine. This is also the
way back after 'leave', another cluster's disk, a split brain or repeated removals. It is refused
unless the other members hold quorum, or the data came with the image.`,
		Example: "  etcdboot reclone\n  etcdboot reclone --cluster events",
		RunE: onMember(g, func(cmd *cobra.Command, m *member.Member, v member.View) error {
			if decide.RecloneMayFound(v.Facts) && flags.asks() {
				if err := confirm(cmd, "No cluster shows quorum. If every member is made blank, they start a new, empty cluster."); err != nil {
					return err
				}
			}
			id, err := flags.requester(g).Reclone(cmd.Context(), m, v)
			if err != nil {
				return err
			} else if id == 0 {
				return printf(cmd, "%s is being copied afresh; run 'etcdboot status'\n", v.Self.Name)
			}
			return printf(cmd, "%s votes again, as member %s\n", v.Self.Name, id)
		}),
	}
	flags.register(cmd)
	return withSteps(cmd)
}
