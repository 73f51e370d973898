package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/admin/status"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// screenWidth is the terminal that all output fits.
	screenWidth = 80
	// maxParagraph keeps one talkative peer from pushing everything else off the screen.
	maxParagraph = 2000
)

// colour is an ANSI graphic rendition.
type colour string

const red, green, yellow colour = "31", "32", "33"

// painter adds colour if it is true.
type painter bool

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func takesEscapes() bool { return isTerminal(os.Stdout) && os.Getenv("TERM") != "dumb" }

func stdoutPainter() painter { return painter(takesEscapes() && os.Getenv("NO_COLOR") == "") }

func (p painter) in(c colour, s string) string {
	if !p || c == "" {
		return s
	}
	return "\x1b[" + string(c) + "m" + s + "\x1b[0m"
}

func printf(cmd *cobra.Command, format string, values ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format, values...)
	return err
}

// table lines up rows whose cells are parted by tabs. With no rows, it has no heading either.
func table(heading string, rows []string) string {
	var b strings.Builder
	if len(rows) > 0 {
		w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
		_, _ = io.WriteString(w, heading+"\n"+strings.Join(rows, "\n")+"\n")
		_ = w.Flush() // A Builder takes everything.
	}
	return b.String()
}

// document is what a command prints for --json. A list is the one entry of a map.
type document interface {
	status.Report | admin.Plans | map[string][]admin.Decision | map[string][]admin.Quarantined | admin.Listing | map[string][]decide.DrillReport
}

func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

// show prints the document for --json, and else its text. In place of no text, the hint goes to standard error.
func show[T document](cmd *cobra.Command, d T, asText, hint string) error {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON {
		return printJSON(cmd.OutOrStdout(), d)
	} else if asText == "" && hint != "" {
		cmd.PrintErrln(hint)
	}
	return printf(cmd, "%s", asText)
}

// printJSON also escapes what encoding/json lets through and a terminal would act on. The document's value is unchanged.
func printJSON[T document](w io.Writer, d T) error {
	var plain, safe strings.Builder
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(d); err != nil {
		return err
	}
	for _, r := range plain.String() {
		if r < unicode.MaxASCII || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}

var quotedCommand = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`'(etcdboot|systemctl|journalctl) [^']{1,50}'`) })

// paragraph returns s as plain lines that fit screenWidth, the first after label and the rest
// indented to match. Words and quoted commands stay whole, so that they can be copied.
func paragraph(label, s string) string {
	const glue = "\u00a0"
	s = quotedCommand().ReplaceAllStringFunc(text.Clip(text.Plain(s), maxParagraph), func(command string) string {
		return strings.ReplaceAll(command, " ", glue)
	})
	s = wordwrap.WrapString(s, uint(max(screenWidth-len(label), screenWidth/2)))
	return label + strings.NewReplacer(glue, " ", "\n", "\n"+strings.Repeat(" ", len(label))).Replace(s) + "\n"
}

// sheet is labelled paragraphs of plain text.
type sheet struct {
	strings.Builder
	paint painter
}

// note adds nothing for an empty value.
func (s *sheet) note(tint colour, label, value string) {
	if label = fmt.Sprintf("%-11s", label); value != "" {
		s.WriteString(s.paint.in(tint, label) + paragraph(label, value)[len(label):])
	}
}

// field is a note under a heading.
func (s *sheet) field(label, value string) { s.note("", "  "+label, value) }

// age writes a duration in its one largest useful unit.
func age(d time.Duration) string {
	switch d = max(d, 0); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}
