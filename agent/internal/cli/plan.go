package cli

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func planCommand(g *globals) *cobra.Command {
	return withJSON(&cobra.Command{
		Use:   "plan",
		Short: "Show what run would do now, and why",
		Long: `Show the facts, the rule that matches them, its steps, and a diff of each file
that etcd would be run with. It changes nothing, needs no running agent, and
exits 0 whatever it plans.`,
		Example: `  etcdboot plan
  etcdboot plan --config ./new.yaml    # what would this configuration change?
  etcdboot plan --json | jq -r '.clusters[].action'`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, openErr := g.open(cmd.Context())
			plans, err := admin.Plan(cmd.Context(), g.options(), opened, openErr)
			opened.Close()
			if err != nil {
				return err
			}
			return show(cmd, plans, renderPlans(plans, stdoutPainter()), "")
		},
	})
}

func renderPlans(out admin.Plans, paint painter) string {
	var parts []string
	for _, c := range out.Clusters {
		parts = append(parts, renderPlan(c, paint))
	}
	if out.Reason != "" {
		parts = append(parts, paragraph("Nothing to do: ", out.Reason))
	}
	return strings.Join(parts, "\n")
}

func renderPlan(p admin.ClusterPlan, paint painter) string {
	s := sheet{paint: paint}
	fmt.Fprintf(&s.Builder, "Cluster %s, member %s: %s\n", p.Name, cmp.Or(text.Plain(p.Member), "unknown"), paint.in(outcomeOf(p)))
	s.field("Rule:", string(p.Rule))
	s.field("Reason:", p.Reason)
	s.field("Next:", p.Next)
	if p.Agent != nil {
		s.field("Failure:", p.Agent.Failure)
		for _, warning := range p.Agent.Warnings {
			s.field("Warning:", warning)
		}
	}
	if p.Facts != nil {
		s.WriteString("\nFacts\n")
		facts := *p.Facts
		if facts.Self.Damage.Reason == p.Reason {
			facts.Self.Damage.Reason = ""
		}
		s.facts(facts, p.Agent != nil)
	}
	s.WriteString("\nSteps\n")
	for i, step := range p.Steps {
		s.WriteString(paragraph(fmt.Sprintf("  %d. ", i+1), step.Text))
	}
	if len(p.Steps) == 0 {
		s.WriteString("  none\n")
	}
	if len(p.Files) > 0 || p.FilesError != "" {
		s.WriteString("\nFiles\n")
		s.field("Error:", p.FilesError)
	}
	for _, f := range p.Files {
		s.file(f)
	}
	return s.String()
}

// outcomeOf words the actions whose names would mislead: "restart" is that of every intact member, and "refuse" of one that has left.
func outcomeOf(p admin.ClusterPlan) (colour, string) {
	takes := func(effect decide.Effect) bool {
		return slices.ContainsFunc(p.Steps, func(s decide.Step) bool { return s.Effect == effect })
	}
	switch {
	case p.Rule == decide.RuleLeft:
		return yellow, "has left"
	case p.Action != decide.Restart, p.Change.UnderWay(), takes(decide.StopEtcd):
		return actionColour(p.Action), string(p.Action)
	case takes(decide.StartEtcd):
		return green, "start etcd"
	case len(p.Steps) > 0:
		return green, "keep running"
	}
	return green, "no change"
}

func actionColour(action decide.Action) colour {
	switch action {
	case decide.Refuse:
		return red
	case decide.Wait:
		return yellow
	}
	return green
}

func (s *sheet) facts(f decide.Facts, agentRuns bool) {
	s.field("Agent:", either(agentRuns, "answers", "does not answer"))
	s.field("Member:", describeReport(f.Self))
	s.field("Address:", fmt.Sprintf("%s (on this machine: %s)", f.Self.PeerURL, cmp.Or(f.AddressIsLocal, "unknown")))
	for _, p := range f.Peers {
		if p.Agent != nil {
			s.field("Peer:", p.Name+": "+describeReport(*p.Agent))
		} else {
			s.field("Peer:", fmt.Sprintf("%s: no agent answers at %s (%s)", p.Name, p.PeerURL, p.Silence))
		}
	}
	for _, q := range f.Quorums {
		var members []string
		for _, m := range q.Members {
			members = append(members, m.Label()+either(m.Learner, " (learner)", "")+either(m.Answers, "", " (silent)"))
		}
		s.field("Quorum:", fmt.Sprintf("cluster %s: %s", q.ClusterID, strings.Join(members, ", ")))
	}
	if len(f.Quorums) == 0 {
		s.field("Quorum:", "none seen")
	}
	switch f.Store.Trace {
	case decide.Yes:
		s.field("Backups:", f.Store.Detail)
	case decide.No:
		s.field("Backups:", "none")
	default:
		s.field("Backups:", "unknown: "+f.Store.Detail)
	}
	s.field("Request:", string(f.Request.Command))
}

func describeReport(r decide.Report) string {
	description := "disk " + string(r.Disk)
	if r.Damage.Reason != "" {
		description += " (" + r.Damage.Reason + ")"
	}
	if launch := r.Record.Launch; r.Record.Launched() {
		description += fmt.Sprintf(", ID %s in cluster %s", launch.MemberID, launch.ClusterID)
	}
	switch {
	case r.Serving:
		return description + ", etcd answers"
	case r.Running:
		return description + ", etcd runs and does not answer"
	}
	return description + ", etcd is not running"
}

func (s *sheet) file(f admin.PlannedFile) {
	if f.Diff == "" {
		s.WriteString(paragraph("  ", f.Path+": "+cmp.Or(f.Error, "up to date")))
	}
	colours := map[byte]colour{'+': green, '-': red}
	for line := range strings.Lines(text.Lines(f.Diff)) {
		s.WriteString(s.paint.in(colours[line[0]], strings.TrimSuffix(line, "\n")) + "\n")
	}
}

func either[T string | slog.Level](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
