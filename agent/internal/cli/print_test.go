package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
)

func TestParagraphFitsAndKeepsCommandsWhole(t *testing.T) {
	const command = "'etcdboot recover --lost b,c'"
	for words := range 40 {
		got := paragraph("Next: ", strings.Repeat("a ", words)+"run "+command+" now")
		for line := range strings.Lines(got) {
			if len(line) > screenWidth+1 || !strings.Contains(got, command) {
				t.Fatalf("got\n%s", got)
			}
		}
	}
}

func TestAnyStringStaysTextInParagraphsAndJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.String().Draw(t, "s") + "\x1b[2J\u009b\x7f\u202e\U000e0001"
		var document bytes.Buffer
		var back admin.Plans
		if err := errors.Join(printJSON(&document, admin.Plans{Reason: s}), json.Unmarshal(document.Bytes(), &back)); err != nil || back.Reason != s {
			t.Fatalf("%s reads as %q, %v", &document, back.Reason, err)
		}
		if out := paragraph("x: ", s) + document.String(); strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Fatalf("got %q", out)
		}
	})
}
