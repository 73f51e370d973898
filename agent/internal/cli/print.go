package cli

import (
	"cmp"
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

// printTable lines up rows whose cells are parted by tabs.
func printTable(cmd *cobra.Command, rows []string) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, strings.Join(rows, "\n")+"\n")
	return cmp.Or(err, table.Flush())
}

// printJSON also escapes what encoding/json lets through and a terminal would act on. The document's value is unchanged.
func printJSON[T status.Report | admin.Plans | historyOutput | quarantineOutput | snapshotsOutput](w io.Writer, document T) error {
	var plain, safe strings.Builder
	encoder := json.NewEncoder(&plain)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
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
