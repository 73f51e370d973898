package task

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/member/drill"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func (w work) drillRecord() string { return w.Root.Path(w.Cluster.StateDir(), "drill.json") }

// drill has no error of its own: whatever ends it is an outcome, and keeps the schedule.
func (w work) drill(ctx context.Context) {
	limited, cancel := context.WithTimeoutCause(ctx, decide.DrillTimeout, fmt.Errorf("it had not ended after %s; run 'etcdboot snapshot drill' to see which step is slow", decide.DrillTimeout))
	defer cancel()
	report := drill.Run(limited, w.Set, w.view, drill.Options{})
	if ctx.Err() != nil {
		return
	}
	if report.Outcome == record.DrillPassed {
		w.Log.Info("a restore drill passed", "point", report.Point, "keys", report.Keys, "compared", report.Compared, "notes", report.Notes)
	} else {
		w.Log.Warn("a restore drill did not pass", "outcome", report.Outcome, "because", report.Reason)
	}
	stored, _, err := hostfs.ReadJSON[record.Drill](w.drillRecord(), record.Format)
	w.result.Drill.Last = w.view.RecordDrill(report, stored, time.Now().UTC())
	if errors.Is(err, record.ErrLater) {
		return
	}
	if _, err := hostfs.WriteJSON(w.drillRecord(), w.result.Drill.Last, 0o644); err != nil {
		w.result.Warning = fmt.Errorf("the last drill is not recorded: %w; check the data volume", err)
	}
}

func (w work) tidyDrill() error {
	// Without its record, a drill only comes sooner.
	w.result.Drill.Last, _, _ = hostfs.ReadJSON[record.Drill](w.drillRecord(), record.Format)
	return drill.Sweep(w.Set)
}
