package cli

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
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
	Change decide.Change `json:"change,omitzero"`
	Files  []plannedFile `json:"files,omitempty"`
	// FilesError says why the files cannot be rendered.
	FilesError string `json:"filesError,omitempty"`
	// Agent is nil unless one runs on this node.
	Agent *agentTrouble `json:"agent,omitempty"`
	// Facts is nil if the plan ended before any were gathered.
	Facts *decide.Facts `json:"facts,omitempty"`
}

// agentTrouble is what only the running agent knows.
type agentTrouble struct {
	Failure  string   `json:"failure,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// plannedFile is a rendered file, held against the disk.
type plannedFile struct {
	Path string `json:"path"`
	// Diff is unified, and empty if the file is up to date or Error is set.
	Diff  string `json:"diff,omitempty"`
	Error string `json:"error,omitempty"`
}

func planCommand(g *globals) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what run would do now, and why",
		Long: `Show the facts, the rule that matches them, its steps, and a diff of each file
that etcd would be run with. It changes nothing, needs no running agent, and
exits 0 whatever it plans.`,
		Example: `  etcdboot plan
  etcdboot plan --config ./new.yaml    # what would this configuration change?
  etcdboot plan --json | jq -r '.clusters[].action'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			opened, err := g.open(cmd.Context())
			out := planOutput{Clusters: []clusterPlan{}}
			switch {
			case errors.Is(err, node.ErrOtherRole):
				out.Reason = err.Error()
			case errors.As(err, &node.NotReady{}):
				out = notReadyPlan(g, opened, err)
			case err != nil:
				return err
			}
			defer opened.Close()
			for _, v := range observe(cmd.Context(), opened.Members) {
				out.Clusters = append(out.Clusters, planOf(g.root, v))
			}
			w := cmd.OutOrStdout()
			if asJSON {
				return printJSON(w, out)
			}
			_, err = io.WriteString(w, out.render(text.PainterFor(w)))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func planOf(root hostfs.Root, v member.View) clusterPlan {
	p := clusterPlan{Name: v.Cluster.Name, Member: v.Facts.Self.Name, Plan: v.Plan, Change: v.Change}
	if own, ok := v.Messages[p.Member]; ok {
		p.Agent = &agentTrouble{own.Status.Failure, own.Status.Warnings}
		// An intact member has nothing to do about a missing quorum, but its operator has.
		if p.Next == "" && own.Status.Rule == p.Rule {
			p.Next = own.Status.Next
		}
	}
	if v.Spec.Name == "" {
		return p
	}
	p.Facts = &v.Facts
	if v.Facts.External || v.Spec.Program.Version.IsZero() {
		return p
	}
	files, err := v.Runtime.Render(v.Spec)
	if err != nil {
		p.FilesError = err.Error()
	}
	for _, f := range files {
		p.Files = append(p.Files, compareFile(root, f.Path, f.Data))
	}
	return p
}

func compareFile(root hostfs.Root, path string, want []byte) plannedFile {
	oldName := path
	have, err := os.ReadFile(root.Path(path))
	if errors.Is(err, fs.ErrNotExist) {
		oldName = os.DevNull
	} else if err != nil {
		return plannedFile{Path: path, Error: err.Error()}
	}
	return plannedFile{Path: path, Diff: udiff.Unified(oldName, path, string(have), string(want))}
}

// notReadyPlan is a wait for every cluster that is known, or for "main" while not even that is.
func notReadyPlan(g *globals, opened node.Opened, why error) (out planOutput) {
	plan := decide.Plan{Action: decide.Wait, Rule: member.RuleIdentity, Reason: why.Error(), Next: "'etcdboot run' keeps trying, and logs what it finds"}
	if opened.Settings.Config == nil {
		return planOutput{Clusters: []clusterPlan{{Name: "main", Member: g.member, Plan: plan}}}
	}
	clusters, _ := opened.Settings.Config.Select(g.cluster)
	for _, c := range clusters {
		out.Clusters = append(out.Clusters, clusterPlan{Name: c.Name, Member: g.member, Plan: plan})
	}
	return out
}
