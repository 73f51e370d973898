package admin

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/aymanbagabas/go-udiff"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
)

// Plans is the JSON of `plan`.
type Plans struct {
	Clusters []ClusterPlan `json:"clusters"`
	// Reason says why no cluster is listed.
	Reason string `json:"reason,omitempty"`
}

// ClusterPlan is what the agent would do for one cluster.
type ClusterPlan struct {
	Name   string `json:"name"`
	Member string `json:"member"`
	decide.Plan
	Change decide.Change `json:"change,omitzero"`
	Files  []PlannedFile `json:"files,omitempty"`
	// FilesError says why the files cannot be rendered.
	FilesError string `json:"filesError,omitempty"`
	// Agent is nil unless one runs on this node.
	Agent *AgentTrouble `json:"agent,omitempty"`
	// Facts is nil if the plan ended before any were gathered.
	Facts *decide.Facts `json:"facts,omitempty"`
}

// AgentTrouble is what only the running agent knows.
type AgentTrouble struct {
	Failure  string   `json:"failure,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// PlannedFile is a rendered file, held against the disk.
type PlannedFile struct {
	Path string `json:"path"`
	// Diff is unified, and empty if the file is up to date or Error is set.
	Diff  string `json:"diff,omitempty"`
	Error string `json:"error,omitempty"`
}

// Plan says what the agent would do with the node that node.Open has returned, or failed to.
func Plan(ctx context.Context, o node.Options, opened node.Opened, openErr error) (Plans, error) {
	out := Plans{Clusters: []ClusterPlan{}}
	switch {
	case errors.Is(openErr, node.ErrOtherRole):
		out.Reason = openErr.Error()
	case errors.As(openErr, &node.NotReady{}):
		// The wait is shown for every cluster that is known, or for "main" while not even that is.
		clusters := []config.Cluster{{Name: "main"}}
		if opened.Settings.Config != nil {
			clusters, _ = opened.Settings.Config.Select(o.Cluster)
		}
		wait := decide.Plan{Action: decide.Wait, Rule: decide.RuleIdentity, Reason: openErr.Error(), Next: "'etcdboot run' keeps trying, and logs what it finds"}
		for _, c := range clusters {
			out.Clusters = append(out.Clusters, ClusterPlan{Name: c.Name, Member: o.Member, Plan: wait})
		}
	case openErr != nil:
		return out, openErr
	}
	for _, v := range Observe(ctx, opened.Members) {
		out.Clusters = append(out.Clusters, planOf(o.Root, v))
	}
	return out, nil
}

func planOf(root hostfs.Root, v member.View) ClusterPlan {
	p := ClusterPlan{Name: v.Cluster.Name, Member: v.Self.Name, Plan: v.Plan, Change: v.Change}
	if own, ok := v.Messages[p.Member]; ok {
		p.Agent = &AgentTrouble{own.Status.Failure, own.Status.Warnings}
		// An intact member has nothing to do about a missing quorum, but its operator has.
		if p.Next == "" && own.Status.Rule == p.Rule {
			p.Next = own.Status.Next
		}
	}
	if v.Spec.Name == "" {
		return p
	}
	p.Facts = &v.Facts
	if v.External || v.Spec.Program.Version.IsZero() {
		return p
	}
	files, err := v.Runtime.Render(v.Spec)
	if err != nil {
		p.FilesError = err.Error()
	}
	for _, f := range files {
		p.Files = append(p.Files, CompareFile(root, f.Path, f.Data))
	}
	return p
}

// CompareFile holds what a host path should contain against the disk.
func CompareFile(root hostfs.Root, path string, want []byte) PlannedFile {
	oldName := path
	have, err := os.ReadFile(root.Path(path))
	if errors.Is(err, fs.ErrNotExist) {
		oldName = os.DevNull
	} else if err != nil {
		return PlannedFile{Path: path, Error: err.Error()}
	}
	return PlannedFile{Path: path, Diff: udiff.Unified(oldName, path, string(have), string(want))}
}
