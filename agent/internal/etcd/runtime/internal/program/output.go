package program

import (
	"encoding/json"
	"slices"
	"strings"
	"sync"
)

// tailSize has room for a panic with its stack, or for etcd's usage text after a bad flag.
const tailSize = 32 << 10

// Tail is a writer that keeps the end of what was written.
type Tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	if excess := len(t.data) - tailSize; excess > 0 {
		t.data = t.data[:copy(t.data, t.data[excess:])]
	}
	return len(p), nil
}

func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ToValidUTF8(string(t.data), "")
}

// Complaint picks from etcd's output the line most likely to say why it exited.
// It is for people to read: no decision rests on it.
func Complaint(output string) string {
	const limit = 600
	lines := strings.Split(strings.TrimSpace(output), "\n")
	best, bestRank := "it printed nothing", -1
	for _, line := range slices.Backward(lines) {
		if text, rank := rankLine(line); text != "" && rank > bestRank {
			best, bestRank = text, rank
		}
	}
	if len(best) > limit {
		best = strings.ToValidUTF8(best[:limit], "") + "..."
	}
	return best
}

// rankLine returns a log line as plain text, and how likely it is to be the cause of an exit.
func rankLine(line string) (text string, rank int) {
	const routine, warning, fatal = 0, 1, 2
	// Go's runtime says this before its stacks.
	if cause, ok := strings.CutPrefix(line, "fatal error: "); ok {
		return cause, fatal
	}
	var entry struct{ Level, Msg, Error string }
	if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg != "" {
		text = entry.Msg
		if entry.Error != "" {
			text += ": " + entry.Error
		}
		switch {
		case entry.Level == "fatal" || entry.Level == "panic":
			// etcd calls every failure to start "discovery failed".
			return strings.TrimPrefix(text, "discovery failed: "), fatal
		case entry.Error != "":
			return text, warning
		}
		return text, routine
	}
	// Go indents a panic that was raised while handling another. The first one is the cause.
	if strings.HasPrefix(line, "\tpanic: ") {
		return "", routine
	}
	for _, sign := range []string{"flag provided but not defined", "invalid value", "invalid boolean", "panic: ", " C | ", "error verifying flags", "Failed at step"} {
		if strings.Contains(line, sign) {
			return line, fatal
		}
	}
	return strings.TrimSpace(line), routine
}
