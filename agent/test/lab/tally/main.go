// Command tally reads `go test -json`. It prints each result, the output of what
// failed, the reason for each skip and the totals, and fails if the tests did.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
)

func main() {
	if !tally(os.Stdin, os.Stdout, os.Getenv("CI") == "true") {
		os.Exit(1)
	}
}

type testName struct{ Package, Test string }

type event struct {
	testName
	Action, Output string
	Elapsed        float64
}

type totals struct {
	passed          int
	failed, skipped []string
	// output holds what each unfinished test has printed.
	output      map[testName]string
	hasFailures map[string]bool
}

func tally(events io.Reader, out io.Writer, skipFails bool) bool {
	t := totals{output: map[testName]string{}, hasFailures: map[string]bool{}}
	reader := bufio.NewReader(events)
	for {
		line, err := reader.ReadString('\n')
		var e event
		if json.Unmarshal([]byte(line), &e) == nil {
			line = t.add(e)
		}
		_, _ = io.WriteString(out, line)
		if err != nil {
			break
		}
	}
	_, _ = fmt.Fprintf(out, "%s%s\n%d passed, %d failed, %d skipped\n",
		section("Skipped", t.skipped), section("Failed", t.failed), t.passed, len(t.failed), len(t.skipped))
	return t.passed > 0 && len(t.failed) == 0 && (!skipFails || len(t.skipped) == 0)
}

// add counts an event and returns what to print for it.
func (t *totals) add(e event) string {
	if e.Test == "" {
		return t.addPackageEvent(e)
	}
	output := t.output[e.testName]
	switch e.Action {
	case "output":
		if !strings.HasPrefix(e.Output, "=== ") {
			t.output[e.testName] += e.Output
		}
		return ""
	case "run":
		t.output[e.testName] = ""
		return ""
	case "pass":
		t.passed++
		output = fmt.Sprintf("--- PASS: %s (%.2fs)\n", e.Test, e.Elapsed)
	case "fail":
		t.failed = append(t.failed, e.Package+" "+e.Test+firstLines(output))
		t.hasFailures[e.Package] = true
	case "skip":
		reason, _, _ := strings.Cut(output, "--- SKIP")
		t.skipped = append(t.skipped, e.Test+": "+strings.TrimSpace(reason))
	default:
		return ""
	}
	delete(t.output, e.testName)
	return output
}

func (t *totals) addPackageEvent(e event) string {
	if e.Action != "fail" {
		return e.Output
	}
	// A panic, a time-out or a build error fails the package without finishing any test.
	if !t.hasFailures[e.Package] {
		t.failed = append(t.failed, e.Package)
	}
	var unfinished strings.Builder
	for name, output := range t.output {
		if name.Package == e.Package {
			unfinished.WriteString(output)
		}
	}
	return unfinished.String()
}

// firstLines repeats the start of a failure in the summary, because a CI system may keep only the end of a long log.
func firstLines(output string) string {
	const count, width = 12, 300
	lines := strings.Split(strings.TrimRight(output, "\n"), "\n")
	var start strings.Builder
	for _, line := range lines[:min(len(lines), count)] {
		start.WriteString("\n" + line[:min(len(line), width)])
	}
	return start.String()
}

func section(title string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\n" + title + ":\n  " + strings.Join(lines, "\n  ") + "\n"
}
