package hostsfile

import (
	"strings"
	"testing"
)

func TestDiffering(t *testing.T) {
	const old = "10.0.0.1 a a.test\n10.0.0.2 b\n"
	for text, want := range map[string]string{
		old: "",
		"# note\r\n10.0.0.2\tB.\r\n10.0.0.1 a.test a a\r\nnonsense c": "",
		"10.0.0.1 a a.test\n10.0.0.3 b\n":                             "b",
		"10.0.0.1 a # a.test\n10.0.0.2 b c\n":                         "a.test c",
		old + "::2 b\n":                                               "b",
	} {
		if got := strings.Join(Differing(old, text), " "); got != want {
			t.Errorf("%q differs in %q, want %q", text, got, want)
		}
	}
}
