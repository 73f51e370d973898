package text

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/mitchellh/go-wordwrap"
)

// Width is the terminal that all output fits.
const Width = 80

// maxParagraph keeps one talkative peer from pushing everything else off the screen.
const maxParagraph = 2000

// Lines is Plain for text that has lines and tabs of its own.
func Lines(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, s)
}

// Clip cuts s to at most limit characters, and shows that it did.
func Clip(s string, limit int) string {
	if runes := []rune(s); len(runes) > limit {
		return string(runes[:limit-3]) + "..."
	}
	return s
}

var quotedCommand = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`'(etcdboot|systemctl|journalctl) [^']{1,50}'`) })

// Paragraph returns s as plain lines that fit Width, the first after label and the rest
// indented to match. Words and quoted commands stay whole, so that they can be copied.
func Paragraph(label, s string) string {
	const glue = "\u00a0"
	s = quotedCommand().ReplaceAllStringFunc(Clip(Plain(s), maxParagraph), func(command string) string {
		return strings.ReplaceAll(command, " ", glue)
	})
	s = wordwrap.WrapString(s, uint(max(Width-len(label), Width/2)))
	return label + strings.NewReplacer(glue, " ", "\n", "\n"+strings.Repeat(" ", len(label))).Replace(s) + "\n"
}

// Age writes a duration in its one largest useful unit.
func Age(d time.Duration) string {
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

// JSON escapes what encoding/json lets through and a terminal would act on. The document's value is unchanged.
func JSON(document string) string {
	var b strings.Builder
	for _, r := range document {
		if r < unicode.MaxASCII || unicode.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// ShellWord quotes s as one word of a POSIX shell.
func ShellWord(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
