package demo

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
)

// narrator prints the demo's story.
type narrator struct {
	mu  sync.Mutex
	out io.Writer
	// lastAction keeps each member to one line per action.
	lastAction map[string]string
}

func (n *narrator) heading(text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, _ = fmt.Fprintln(n.out, text)
}

func (n *narrator) line(member, text string) { n.heading(fmt.Sprintf("   %-2s %s", member, text)) }

func (n *narrator) decided(member, action, reason string) {
	n.mu.Lock()
	if n.lastAction == nil {
		n.lastAction = map[string]string{}
	}
	repeated := n.lastAction[member] == action
	n.lastAction[member] = action
	n.mu.Unlock()
	if !repeated {
		n.line(member, fmt.Sprintf("%-8s %s", action, reason))
	}
}

// decisions is a log handler that passes one agent's decisions to the narrator.
type decisions struct {
	to     *narrator
	member string
}

func (d decisions) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (d decisions) WithAttrs([]slog.Attr) slog.Handler               { return d }
func (d decisions) WithGroup(string) slog.Handler                    { return d }

func (d decisions) Handle(_ context.Context, r slog.Record) error {
	if r.Message != "decided" {
		return nil
	}
	attrs := map[string]string{}
	r.Attrs(func(a slog.Attr) bool {
		attrs[a.Key] = a.Value.String()
		return true
	})
	d.to.decided(d.member, attrs["action"], attrs["reason"])
	return nil
}
