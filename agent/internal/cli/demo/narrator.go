package demo

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"sync/atomic"
)

// narrator prints the demo's story. Its logger keeps the agents' lines whole.
type narrator struct{ *log.Logger }

func (n narrator) line(member, text string) { n.Printf("   %-2s %s", member, text) }

// decisions is a log handler that tells the narrator of each new action of one agent.
type decisions struct {
	to     narrator
	member string
	last   atomic.Value
}

func (d *decisions) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (d *decisions) WithAttrs([]slog.Attr) slog.Handler               { return d }
func (d *decisions) WithGroup(string) slog.Handler                    { return d }

func (d *decisions) Handle(_ context.Context, r slog.Record) error {
	if r.Message != "decided" {
		return nil
	}
	attrs := map[string]string{}
	r.Attrs(func(a slog.Attr) bool {
		attrs[a.Key] = a.Value.String()
		return true
	})
	if action := attrs["action"]; d.last.Swap(action) != action {
		d.to.line(d.member, fmt.Sprintf("%-8s %s", action, attrs["reason"]))
	}
	return nil
}
