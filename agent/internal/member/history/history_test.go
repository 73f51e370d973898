package history

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

func entry(reason, failure string, effects ...decide.Effect) Entry {
	plan := decide.Plan{Action: decide.Restart, Rule: decide.RuleIntact, Reason: reason}
	for _, effect := range effects {
		plan.Steps = append(plan.Steps, decide.Step{Effect: effect, Text: string(effect)})
	}
	return NewEntry(time.Now(), "a", plan, failure)
}

func store(t *testing.T, l *Log, dir string, entries ...Entry) {
	t.Helper()
	for _, e := range entries {
		l.Note(e)
		if err := l.Flush(dir); err != nil {
			t.Fatal(err)
		}
	}
}

func expectReasons(t *testing.T, dir string, wantSkipped int, want ...string) {
	t.Helper()
	entries, skipped, err := Read(dir)
	var got []string
	for _, e := range entries {
		got = append(got, e.Reason)
	}
	if err != nil || skipped != wantSkipped || !slices.Equal(got, want) {
		t.Fatalf("read %q, skipping %d, %v; want %q, skipping %d", got, skipped, err, want, wantSkipped)
	}
}

func TestOnlyNewsIsStoredEvenByTheNextAgent(t *testing.T) {
	dir := t.TempDir()
	store(t, &Log{}, dir, entry("x", ""), entry("x", ""), entry("y", "", decide.Promote), entry("y", "not yet", decide.Promote),
		entry("y", "", decide.Promote), entry("y", "not yet", decide.Promote), entry("y", ""))
	store(t, &Log{}, dir, entry("y", "", decide.StartEtcd, decide.SaveRecord), entry("y", ""))
	expectReasons(t, dir, 0, "x", "y", "y")
}

func TestDecisionsWaitForTheirDirectory(t *testing.T) {
	dir, l := filepath.Join(t.TempDir(), "state"), &Log{}
	var want []string
	for i := range maxPending + 5 {
		want = append(want, fmt.Sprint(i))
		store(t, l, dir, entry(want[i], ""))
	}
	// This also fails if the log has made the directory.
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	store(t, l, dir, entry(want[len(want)-1], ""))
	expectReasons(t, dir, 0, want[5:]...)
}

func TestTornAndLaterLinesAreSkipped(t *testing.T) {
	dir := t.TempDir()
	store(t, &Log{}, dir, entry("x", ""))
	if err := appendTo(filepath.Join(dir, currentFile), []byte("{\"format\":2}\n{\"format\":1,\"rea\x00\x00")); err != nil {
		t.Fatal(err)
	}
	store(t, &Log{}, dir, entry("y", ""))
	expectReasons(t, dir, 2, "x", "y")
}

func TestSizeIsBoundedAndTheNewestAreKept(t *testing.T) {
	const total = 600
	dir, l := t.TempDir(), &Log{}
	for i := range total {
		store(t, l, dir, entry(fmt.Sprint(i), strings.Repeat("x", 10*maxText)))
	}
	for _, name := range []string{currentFile, olderFile} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Size() > maxSize {
			t.Errorf("%s: %+v, %v", name, info, err)
		}
	}
	entries, _, _ := Read(dir)
	var want []string
	for i := total - max(len(entries), 100); i < total; i++ {
		want = append(want, fmt.Sprint(i))
	}
	expectReasons(t, dir, 0, want...)
}
