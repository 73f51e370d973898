package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	none       = "-"
	gap        = "  "
	roleColumn = 2
)

// renderCluster returns the cluster as a table with notes, within screenWidth. Every string that
// another machine may have chosen passes through text.Plain or paragraph.
func renderCluster(c status.Cluster, now time.Time, paint painter) string {
	s := sheet{paint: paint}
	verdict := paint.in(green, "healthy")
	switch {
	case c.Unseen:
		verdict = paint.in(yellow, "UNKNOWN")
	case !c.Quorum:
		verdict = paint.in(red, "NO QUORUM")
	case !c.Healthy:
		verdict = paint.in(yellow, "NOT HEALTHY")
	}
	fmt.Fprintf(&s.Builder, "Cluster %s: %s", c.Name, verdict)
	if c.Revision > 0 {
		fmt.Fprintf(&s.Builder, " (%s, revision %d)", c.ID, c.Revision)
	}
	s.WriteString("\n")
	if c.Unseen {
		c.Members = nil
	} else {
		s.WriteString("\n" + memberTable(c, now, paint))
	}

	notes := sheet{paint: paint}
	if notes.note("", "Hashes:", hashSummary(c.Hashes, now)); !c.Unseen {
		notes.backupNotes(c, now)
	}
	if notes.Len() > 0 {
		s.WriteString("\n" + notes.String())
	}
	for _, p := range c.Problems {
		s.WriteString("\n")
		s.note(red, "Problem:", p.Reason)
		s.note("", "Next:", p.Next)
	}
	for _, warning := range c.Warnings {
		s.WriteString("\n")
		s.note(yellow, "Warning:", warning)
	}
	for _, m := range c.Members {
		heading, details := memberHeading(c, m, now)
		if heading == "" {
			continue
		}
		s.WriteString("\n" + paragraph("Member ", heading))
		if details {
			s.field("Reason:", m.Agent.Reason)
			s.field("Next:", m.Agent.Next)
		}
		if m.Agent != nil {
			s.note(red, "  Failure:", m.Agent.Failure)
			for _, warning := range m.Agent.Warnings[:min(len(m.Agent.Warnings), maxWarnings)] {
				s.note(yellow, "  Warning:", warning)
			}
		}
	}
	return s.String()
}

// maxWarnings is above the number of topics that a real agent has.
const maxWarnings = 30

// memberHeading opens a member's notes, and is empty if it has none.
func memberHeading(c status.Cluster, m status.Member, now time.Time) (heading string, withReason bool) {
	switch a, self := m.Agent, m.Name == c.Self; {
	case m.Role == status.Left && (a == nil || a.Rule == decide.RuleLeft):
		return m.Label() + " has left; take it out of 'members'", false
	case a == nil && self && c.AgentRuns == decide.Yes:
		return m.Label() + ": its agent runs here, and does not answer on its port; see 'journalctl -u etcdboot'", false
	case a == nil && self && c.AgentRuns == decide.No:
		return m.Label() + ": no agent answers here; start it with 'systemctl start etcdboot'", false
	case a == nil:
		return fmt.Sprintf("%s: no agent answers at %s (%s)", m.Label(), cmp.Or(etcd.HostOf(m.PeerURL), m.PeerURL), m.Silence), false
	case a.Phase == "":
		return m.Label() + ": its agent is starting", false
	case a.Phase == record.Prepared:
		return fmt.Sprintf("%s: waiting for its peers for %s (%s, rule %s)", m.Label(), age(now.Sub(a.Since)), a.Action, a.Rule), true
	case a.Phase != record.Voting || a.Next != "" || a.Change.Exists():
		return fmt.Sprintf("%s: %s for %s (%s, rule %s)", m.Label(), a.Phase, age(now.Sub(a.Since)), a.Action, a.Rule), true
	case !a.Maintenance.Since.IsZero():
		return fmt.Sprintf("%s: voting, and in maintenance for %s", m.Label(), age(now.Sub(a.Maintenance.Since))), false
	case a.Failure != "" || len(a.Warnings) > 0:
		return m.Label() + ": voting", false
	}
	return "", false
}

// memberTable gives a name too long for its column a line of its own, so that none is cut.
func memberTable(c status.Cluster, now time.Time, paint painter) string {
	rows := [][]string{{"MEMBER", "ID", "ROLE", "VERSION", "SIZE", "LAG", "CERT", "SNAPSHOT"}}
	colours := []colour{""}
	for _, m := range c.Members {
		rows, colours = append(rows, memberRow(c, m, now)), append(colours, memberColour(m))
	}
	widths, room := make([]int, len(rows[0])), screenWidth
	for column := range slices.Backward(widths) {
		for _, row := range rows {
			if width := utf8.RuneCountInString(row[column]); column > 0 || width <= room {
				widths[column] = max(widths[column], width)
			}
		}
		room -= widths[column] + len(gap)
	}
	var b strings.Builder
	for i, row := range rows {
		if utf8.RuneCountInString(row[0]) > widths[0] {
			b.WriteString(row[0] + "\n")
			row[0] = ""
		}
		for column := range len(row) - 1 {
			row[column] = fmt.Sprintf("%-*s", widths[column], row[column])
		}
		row[roleColumn] = paint.in(colours[i], row[roleColumn])
		b.WriteString(strings.Join(row, gap) + "\n")
	}
	return b.String()
}

func memberRow(c status.Cluster, m status.Member, now time.Time) []string {
	name := text.Clip(text.Plain(m.Label()), screenWidth-1)
	if m.Name == c.Self && m.Name != "" {
		name += "*"
	}
	id, role, version, size, lag, cert, snapshot := none, string(m.Role), none, none, none, none, none
	if m.ID != 0 {
		id = m.ID.String()
	}
	if m.Reachable {
		version, size, lag = text.Clip(m.Version, len("VERSION")), text.Bytes(m.Size), count(*m.Lag)
	} else if m.Role != status.Absent && m.Role != status.Left {
		role = "silent"
	}
	if !m.CertExpiry.IsZero() {
		cert = fmt.Sprintf("%.0fd", max(-999, min(9999, math.Floor(m.CertExpiry.Sub(now).Hours()/24))))
	}
	switch last := m.LastSnapshot; {
	case !c.Backups && last.IsZero():
		snapshot = "off"
	case !c.Backups:
		snapshot = age(now.Sub(last)) + " ago"
	case !c.LastSnapshot.IsZero() && (m.Healthy || !last.IsZero()):
		snapshot = age(now.Sub(c.LastSnapshot)) + " ago"
	case m.Healthy:
		snapshot = "none"
	}
	return []string{name, id, role, version, size, lag, cert, snapshot}
}

func memberColour(m status.Member) colour {
	switch {
	case m.Healthy:
		return green
	case m.Reachable, m.Role == status.Left:
		return yellow
	}
	return red
}

// count writes a number in at most five characters.
func count(n uint64) string {
	switch {
	case n < 100_000:
		return fmt.Sprint(n)
	case n < 10_000_000:
		return fmt.Sprintf("%dk", n/1000)
	}
	return ">10M"
}

// hashSummary is empty where a problem says more, or there is nobody to compare with.
func hashSummary(h *status.Hashes, now time.Time) string {
	switch {
	case h == nil:
		return ""
	case h.Outcome == decide.Agreed:
		return strings.Join(h.Sound, ", ") + " agreed " + age(now.Sub(h.At)) + " ago"
	case h.Outcome == decide.Uncompared:
		return "not compared (" + h.Detail + ")"
	}
	return ""
}
