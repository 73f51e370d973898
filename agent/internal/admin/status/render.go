package status

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	none       = "-"
	gap        = "  "
	roleColumn = 2
)

// Render returns the cluster as a table with notes, within text.Width. Every string that
// another machine may have chosen passes through text.Plain or text.Paragraph.
func (c Cluster) Render(now time.Time, paint text.Painter) string {
	var b strings.Builder
	verdict := paint.Paint(text.Green, "healthy")
	switch {
	case c.Unseen:
		verdict = paint.Paint(text.Yellow, "UNKNOWN")
	case !c.Quorum:
		verdict = paint.Paint(text.Red, "NO QUORUM")
	case !c.Healthy:
		verdict = paint.Paint(text.Yellow, "NOT HEALTHY")
	}
	fmt.Fprintf(&b, "Cluster %s: %s", c.Name, verdict)
	if c.Revision > 0 {
		fmt.Fprintf(&b, " (%s, revision %d)", c.ID, c.Revision)
	}
	b.WriteString("\n")
	if c.Unseen {
		c.Members = nil
	} else {
		b.WriteString("\n" + c.table(now, paint))
	}

	note := func(colour text.Colour, label, s string) {
		if label = fmt.Sprintf("%-11s", label); s != "" {
			b.WriteString(paint.Paint(colour, label) + text.Paragraph(label, s)[len(label):])
		}
	}
	if summary := c.Hashes.summary(now); summary != "" {
		b.WriteString("\n")
		note("", "Hashes:", summary)
	}
	for _, p := range c.Problems {
		b.WriteString("\n")
		note(text.Red, "Problem:", p.Reason)
		note("", "Next:", p.Next)
	}
	for _, warning := range c.Warnings {
		b.WriteString("\n")
		note(text.Yellow, "Warning:", warning)
	}
	for _, m := range c.Members {
		heading, details := c.heading(m, now)
		if heading == "" {
			continue
		}
		b.WriteString("\n" + text.Paragraph("Member ", heading))
		if details {
			note("", "  Reason:", m.Agent.Reason)
			note("", "  Next:", m.Agent.Next)
		}
		if m.Agent != nil {
			note(text.Red, "  Failure:", m.Agent.Failure)
			for _, warning := range m.Agent.Warnings[:min(len(m.Agent.Warnings), maxWarnings)] {
				note(text.Yellow, "  Warning:", warning)
			}
		}
	}
	return b.String()
}

// maxWarnings is above the number of topics that a real agent has.
const maxWarnings = 20

// heading opens a member's notes, and is empty if it has none.
func (c Cluster) heading(m Member, now time.Time) (heading string, withReason bool) {
	switch a, self := m.Agent, m.Name == c.Self; {
	case a == nil && m.Role == Left:
		return m.label() + " has left; take it out of 'members'", false
	case a == nil && self && c.agentRuns:
		return m.label() + ": its agent runs here, and does not answer on its port; see 'journalctl -u etcdboot'", false
	case a == nil && self:
		return m.label() + ": no agent answers here; start it with 'systemctl start etcdboot'", false
	case a == nil:
		return fmt.Sprintf("%s: no agent answers at %s (%s)", m.label(), hostOf(m.PeerURL), m.Silence), false
	case a.Phase == "":
		return m.label() + ": its agent is starting", false
	case a.Phase == record.Prepared:
		return fmt.Sprintf("%s: waiting for its peers for %s (%s, rule %s)", m.label(), text.Age(now.Sub(a.Since)), a.Action, a.Rule), true
	case a.Phase != record.Voting || a.Next != "" || a.Change.Exists():
		return fmt.Sprintf("%s: %s for %s (%s, rule %s)", m.label(), a.Phase, text.Age(now.Sub(a.Since)), a.Action, a.Rule), true
	case a.Failure != "" || len(a.Warnings) > 0:
		return m.label() + ": voting", false
	}
	return "", false
}

// table gives a name too long for its column a line of its own, so that none is cut.
func (c Cluster) table(now time.Time, paint text.Painter) string {
	rows := [][]string{{"MEMBER", "ID", "ROLE", "VERSION", "SIZE", "LAG", "CERT", "SNAPSHOT"}}
	colours := []text.Colour{""}
	for _, m := range c.Members {
		rows, colours = append(rows, c.row(m, now)), append(colours, m.colour())
	}
	widths, room := make([]int, len(rows[0])), text.Width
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
		row[roleColumn] = paint.Paint(colours[i], row[roleColumn])
		b.WriteString(strings.Join(row, gap) + "\n")
	}
	return b.String()
}

func (c Cluster) row(m Member, now time.Time) []string {
	name := text.Clip(text.Plain(m.label()), text.Width-1)
	if m.Name == c.Self && m.Name != "" {
		name += "*"
	}
	id, role, version, size, lag, cert, snapshot := none, string(m.Role), none, none, none, none, none
	if m.ID != 0 {
		id = m.ID.String()
	}
	if m.Reachable {
		version, size, lag = text.Clip(m.Version, len("VERSION")), text.Bytes(m.Size), count(*m.Lag)
	} else if m.Role != Absent && m.Role != Left {
		role = "silent"
	}
	if !m.CertExpiry.IsZero() {
		cert = fmt.Sprintf("%.0fd", max(-999, min(9999, math.Floor(m.CertExpiry.Sub(now).Hours()/24))))
	}
	switch last := m.LastSnapshot; {
	case !c.Backups:
		snapshot = "off"
	case !c.LastSnapshot.IsZero() && (m.Healthy || !last.IsZero()):
		snapshot = text.Age(now.Sub(c.LastSnapshot)) + " ago"
	case m.Healthy:
		snapshot = "none"
	}
	return []string{name, id, role, version, size, lag, cert, snapshot}
}

func (m Member) colour() text.Colour {
	switch {
	case m.Healthy:
		return text.Green
	case m.Reachable, m.Role == Left:
		return text.Yellow
	}
	return text.Red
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
