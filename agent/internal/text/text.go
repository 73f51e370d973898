// Package text keeps other machines' words from acting on a terminal, a shell or a protocol.
package text

import (
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
)

// Plain returns s as one line with no control characters, so that it cannot drive a
// terminal or add a line to a protocol.
func Plain(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return '?'
		}
		return r
	}, s)
}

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

// ShellWord quotes s as one word of a POSIX shell.
func ShellWord(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// Bytes writes a size with a binary prefix.
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
