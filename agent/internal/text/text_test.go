package text

import (
	"encoding/json"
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
		document, _ := json.Marshal(s)
		escaped, back := JSON(string(document)), ""
		if err := json.Unmarshal([]byte(escaped), &back); err != nil || back != s {
			t.Fatalf("%s reads as %q, %v", escaped, back, err)
		}
		if out := Plain(s) + Lines(s) + Paragraph("x: ", s) + escaped; strings.ContainsFunc(out, drivesTerminal) {
			t.Fatalf("got %q", out)
		}
	})
}

func TestParagraphFitsAndKeepsCommandsWhole(t *testing.T) {
	const command = "'etcdboot recover --lost b,c'"
	for words := range 40 {
		got := Paragraph("Next: ", strings.Repeat("a ", words)+"run "+command+" now")
		for line := range strings.Lines(got) {
			if len(line) > Width+1 || !strings.Contains(got, command) {
				t.Fatalf("got\n%s", got)
			}
		}
	}
}

func TestShellWordSurvivesAShell(t *testing.T) {
	const word = "it's $HOME `id` \"q\" \\ \n;*"
	if out, err := exec.Command("sh", "-c", "printf %s "+ShellWord(word)).Output(); err != nil || string(out) != word {
		t.Errorf("got %q, %v", out, err)
	}
}
