package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/drill"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

func snapshotDrillCommand(g *globals) *cobra.Command {
	var how drill.Options
	cmd := withJSON(&cobra.Command{
		Use:   "drill",
		Short: "Restore the latest backup privately, check it, and change nothing",
		Long: `Restore the latest snapshot with its changes as a recovery would, start an etcd on
it that nobody else can reach, and read every key. If the live cluster still has
that revision, compare the two. Exit 1 if the drill fails or cannot be tried.`,
		Example: `  etcdboot snapshot drill
  etcdboot snapshot drill --json | jq -r '.drills[].outcome'`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDrill(cmd, g, how) },
	})
	cmd.Flags().StringVar(&how.Binary, "etcd", "", "start this etcd binary `FILE`, and not the member's own")
	return withSteps(cmd)
}

func runDrill(cmd *cobra.Command, g *globals, how drill.Options) (err error) {
	if how.Binary != "" {
		if how.Binary, err = filepath.Abs(how.Binary); err != nil {
			return err
		}
	}
	var unprinted, outcome error
	say := func(s string) { unprinted = cmp.Or(unprinted, printf(cmd, "%s", s)) }
	asJSON, _ := cmd.Flags().GetBool("json")
	if asJSON {
		say = func(string) {}
	}
	how.Done = func(step decide.DrillStep) { say(paragraph(fmt.Sprintf("%8.1fs  ", step.Seconds), step.Text)) }
	var reports []decide.DrillReport
	err = admin.Drill(cmd.Context(), g.options(), how, func(r decide.DrillReport) {
		if reports = append(reports, r); r.Outcome != record.DrillPassed {
			outcome = errReported
		}
		say(renderDrill(r, stdoutPainter(), time.Now()))
	})
	if err == nil && asJSON {
		err = printJSON(cmd.OutOrStdout(), map[string][]decide.DrillReport{"drills": reports})
	}
	return cmp.Or(err, unprinted, outcome)
}

func renderDrill(r decide.DrillReport, paint painter, now time.Time) string {
	s := sheet{paint: paint}
	switch summary := "cluster " + r.Cluster + ": " + r.Summary(); r.Outcome {
	case record.DrillPassed:
		s.note(green, "PASSED", summary)
	case record.DrillFailed:
		s.note(red, "FAILED", summary)
	case record.DrillNotTried:
		s.note(yellow, "NOT TRIED", summary)
	}
	if r.Size > 0 {
		s.field("point", fmt.Sprintf("%s, %s", r.Point, text.Bytes(r.Size)))
		s.field("age", fmt.Sprintf("%s (%s)", age(now.Sub(r.Taken)), r.Taken.UTC().Format(time.RFC3339)))
	}
	for _, note := range r.Notes {
		s.field("note", note)
	}
	return s.String()
}
