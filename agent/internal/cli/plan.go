package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// planOutput is the JSON of `plan`.
type planOutput struct {
	Clusters []clusterPlan `json:"clusters"`
	// Reason says why no cluster is listed.
	Reason string `json:"reason,omitempty"`
}

type clusterPlan struct {
	Name   string `json:"name"`
	Member string `json:"member"`
	decide.Plan
}

func planCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "plan",
		Short:   "Show what run would do now, and why",
		Example: "  etcdboot plan\n  etcdboot plan --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, err := g.open(cmd.Context())
			defer opened.Close()
			out := planOutput{Clusters: []clusterPlan{}}
			switch {
			case errors.Is(err, node.ErrOtherRole):
				out.Reason = err.Error()
			case errors.As(err, &node.NotReady{}):
				out = notReadyPlan(g, opened, err)
			case err != nil:
				return err
			}
			for _, v := range observe(cmd.Context(), opened.Members) {
				out.Clusters = append(out.Clusters, clusterPlan{v.Cluster.Name, v.Facts.Self.Name, v.Plan})
			}
			if asJSON {
				return jsonEncoder(cmd.OutOrStdout()).Encode(out)
			}
			var b strings.Builder
			for _, c := range out.Clusters {
				fmt.Fprintf(&b, "%s/%s: %s: %s\n", c.Name, c.Member, c.Action, text.Plain(c.Reason))
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), b.String(), out.Reason)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// notReadyPlan is a wait for every cluster that is known, or for "main" while not even that is.
func notReadyPlan(g *globals, opened node.Opened, why error) (out planOutput) {
	plan := decide.Plan{Action: decide.Wait, Rule: member.RuleIdentity, Reason: why.Error(), Next: "'etcdboot run' keeps trying, and logs what it finds"}
	if opened.Settings.Config == nil {
		return planOutput{Clusters: []clusterPlan{{"main", g.member, plan}}}
	}
	clusters, _ := opened.Settings.Config.Select(g.cluster)
	for _, c := range clusters {
		out.Clusters = append(out.Clusters, clusterPlan{c.Name, g.member, plan})
	}
	return out
}
