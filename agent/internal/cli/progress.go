package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const stepsAnnotation = "steps"

// withSteps marks a long command: each g.log.Info of it is shown as a numbered step.
func withSteps(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{stepsAnnotation: "numbered"}
	return cmd
}

// commandLog is what a command tells a person on standard error. With --verbose it is the log itself.
func (g *globals) commandLog(cmd *cobra.Command) *slog.Logger {
	if g.verbose {
		return g.logTo(cmd.ErrOrStderr())
	}
	return slog.New(progress{screen: &screen{w: cmd.ErrOrStderr(), numbered: cmd.Annotations[stepsAnnotation] != ""}})
}

// progress writes log records as sentences, one to a line. A line is not repeated, so a wait may say its reason at every poll.
type progress struct {
	*screen
	attrs []slog.Attr
}

type screen struct {
	mu       sync.Mutex
	w        io.Writer
	numbered bool
	steps    int
	last     string
}

func (progress) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (p progress) WithAttrs(attrs []slog.Attr) slog.Handler {
	return progress{p.screen, slices.Concat(p.attrs, attrs)}
}

func (p progress) WithGroup(string) slog.Handler { return p }

func (p progress) Handle(_ context.Context, r slog.Record) error {
	r = r.Clone()
	r.AddAttrs(p.attrs...)
	line := sentence(r)
	p.mu.Lock()
	defer p.mu.Unlock()
	if line == p.last {
		return nil
	}
	p.last = line
	if r.Level >= slog.LevelWarn {
		line = "Warning: " + line
	} else if p.numbered {
		p.steps++
		line = fmt.Sprintf("%2d. %s", p.steps, line)
	}
	_, err := fmt.Fprintln(p.w, line)
	return err
}

// sentence puts a record's particulars in brackets, and its cause and advice after them.
func sentence(r slog.Record) string {
	var particulars []string
	var cause, advice string
	r.Attrs(func(a slog.Attr) bool {
		switch value := a.Value.String(); {
		case value == "":
		case a.Key == "error", a.Key == "problem", a.Key == "because":
			cause += ": " + value
		case a.Key == "next":
			advice = "; " + value
		default:
			particulars = append(particulars, a.Key+" "+value)
		}
		return true
	})
	line := r.Message
	if len(particulars) > 0 {
		line += " (" + strings.Join(particulars, ", ") + ")"
	}
	return text.Plain(line + cause + advice)
}
