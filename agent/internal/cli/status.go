package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/peers"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

type statusOutput struct {
	Clusters []clusterStatus `json:"clusters"`
}

type clusterStatus struct {
	Name    string                  `json:"name"`
	Healthy bool                    `json:"healthy"`
	Agents  map[string]peers.Status `json:"agents"`
}

func statusCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show every member; exit 0 only if the cluster is healthy",
		Example: "  etcdboot status",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, err := g.open(cmd.Context())
			if err != nil {
				return err
			}
			defer opened.Close()
			var out statusOutput
			var b strings.Builder
			var outcome error
			for _, v := range observe(cmd.Context(), opened.Members) {
				c := clusterStatus{Name: v.Cluster.Name, Healthy: len(v.Facts.Quorums) == 1, Agents: map[string]peers.Status{}}
				for _, q := range v.Facts.Quorums {
					for _, m := range q.Members {
						c.Healthy = c.Healthy && m.Answers && !m.Learner
					}
				}
				for name, m := range v.Messages {
					c.Agents[name] = m.Status
					fmt.Fprintln(&b, text.Plain(fmt.Sprint(c.Name, " ", name, " ", m.Status.Phase, " ", m.Status.Reason, " ", m.Status.Next, " ", m.Status.Failure, m.Status.Warnings)))
				}
				if !c.Healthy {
					outcome = errReported
				}
				out.Clusters = append(out.Clusters, c)
			}
			if asJSON {
				err = jsonEncoder(cmd.OutOrStdout()).Encode(out)
			} else {
				_, err = fmt.Fprint(cmd.OutOrStdout(), b.String())
			}
			if err != nil {
				return err
			}
			return outcome
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
