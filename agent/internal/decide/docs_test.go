package decide

import (
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestTheManualListsEveryRuleInOrder(t *testing.T) {
	matches := func(path, pattern string) (names []string) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			names = append(names, string(match[1]))
		}
		return names
	}
	want := matches("plan.go", `Rule\w+ +Rule = "(.+)"`)
	if got := matches("../../../docs/reference/decisions.md", "(?m)^\\| `([a-z-]+)` \\|"); !slices.Equal(got, want) {
		t.Errorf("docs/reference/decisions.md has the rules\n%v, want\n%v", got, want)
	}
}
