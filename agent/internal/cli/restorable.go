package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// renderRestorable leaves out the windows that are a single snapshot, which the list above shows.
func renderRestorable(all []admin.Restorable) string {
	var rows []string
	var notes sheet
	for _, r := range all {
		for _, w := range r.Windows {
			if w.Last > w.First {
				rows = append(rows, fmt.Sprintf("%s\t%d\t%d-%d\t%s\t%s", r.Cluster, r.Generation, w.First, w.Last, w.From.UTC().Format(time.RFC3339), w.Until.UTC().Format(time.RFC3339)))
			}
		}
		if lag := describeStream(r.Stream, time.Now()); lag != "" {
			notes.note("", "Stream:", r.Cluster+": "+lag)
		}
		if r.Gap != "" {
			notes.note("", "Warning:", r.Cluster+": "+r.Gap)
		}
	}
	var b strings.Builder
	for _, part := range []string{table("CLUSTER\tGENERATION\tRESTORABLE REVISIONS\tFROM\tUNTIL", rows), notes.String()} {
		if part != "" {
			b.WriteString("\n" + part)
		}
	}
	return b.String()
}

func describeStream(s decide.Stream, now time.Time) string {
	switch {
	case s.Current.IsZero():
		return ""
	case s.Revision == 0:
		return "began " + age(now.Sub(s.Current)) + " ago, and has shipped nothing yet"
	case s.Behind == 0:
		return fmt.Sprintf("up to date, at revision %d", s.Revision)
	}
	return fmt.Sprintf("at revision %d, which is %s and %s behind", s.Revision, english.Plural(int(s.Behind), "revision", ""), age(now.Sub(s.Current)))
}

// backupNotes are the lines of `status` about what could be restored.
func (s *sheet) backupNotes(c status.Cluster, now time.Time) {
	switch {
	case !c.Backups:
		s.note(yellow, "Backups:", decide.NothingOffMachine)
	case len(c.Restorable) > 1:
		s.note("", "Backups:", c.Restorable[0].String()+" can be restored; 'etcdboot snapshot list' shows earlier ones")
	case len(c.Restorable) == 1:
		s.note("", "Backups:", c.Restorable[0].String()+" can be restored")
	}
	s.note("", "Stream:", describeStream(c.Stream, now))
	// The member that failed warns of it below.
	if c.Drill.Outcome != record.DrillFailed || !slices.ContainsFunc(c.Members, func(m status.Member) bool { return m.Name == c.Drill.Member && m.Agent != nil }) {
		s.note("", "Drill:", decide.Drill{Last: c.Drill}.String())
	}
}
