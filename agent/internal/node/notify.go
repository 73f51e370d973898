package node

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// watchdogEvery is well within the unit's WatchdogSec.
const watchdogEvery = 5 * time.Second

// notifier talks to systemd, and does nothing without it.
type notifier struct {
	last string
	fed  time.Time
}

// newNotifier reports readiness at once: no boot may wait for quorum.
func newNotifier() *notifier {
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	return &notifier{}
}

func (n *notifier) status(messages []decide.Message, waiting error) {
	var parts []string
	if waiting != nil {
		parts = append(parts, "wait: "+waiting.Error())
	}
	for _, m := range messages {
		switch s := m.Status; {
		case s.Phase == record.Voting:
			parts = append(parts, fmt.Sprintf("%s: %s is voting", m.Cluster, s.Member))
		case s.Next != "":
			parts = append(parts, fmt.Sprintf("%s: %s: %s. Next: %s", m.Cluster, s.Action, s.Reason, s.Next))
		case s.Action != "":
			parts = append(parts, fmt.Sprintf("%s: %s: %s", m.Cluster, s.Action, s.Reason))
		}
	}
	// A loop that has stopped turning starves the watchdog, and systemd starts the agent again.
	n.say(strings.Join(parts, " | "), !decide.ReadinessOf(messages).Stuck)
}

func (n *notifier) say(status string, alive bool) {
	if status != n.last {
		n.last = status
		_, _ = daemon.SdNotify(false, "STATUS="+text.Plain(status))
	}
	if alive && time.Since(n.fed) > watchdogEvery {
		n.fed = time.Now()
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
	}
}

func (n *notifier) stopping() { _, _ = daemon.SdNotify(false, daemon.SdNotifyStopping) }

// Rest returns at once, except as a systemd service, which would only be started again.
func Rest(ctx context.Context, why string) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return
	}
	for n := newNotifier(); ; {
		n.say(why, true)
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchdogEvery + tick):
		}
	}
}
