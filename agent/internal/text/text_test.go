package text

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func drivesTerminal(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsPrint(r) }

func TestAnyStringStaysText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := rapid.String().Draw(t, "s") + "\x1b[2J\u009b\x7f\u202e\U000e0001"
		if out := Plain(s) + Lines(s); strings.ContainsFunc(out, drivesTerminal) {
			t.Fatalf("got %q", out)
		}
	})
}

func TestShellWordSurvivesAShell(t *testing.T) {
	const word = "it's $HOME `id` \"q\" \\ \n;*"
	if out, err := exec.Command("sh", "-c", "printf %s "+ShellWord(word)).Output(); err != nil || string(out) != word {
		t.Errorf("got %q, %v", out, err)
	}
}
