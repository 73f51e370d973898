package loop

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// grace is added to the time that anything may take, before the loop counts as stuck.
const grace = 10 * time.Second

// board is where the loop posts what others may read: peers, the metrics, the node and the log.
type board struct {
	log     *slog.Logger
	changed func()

	mu       sync.Mutex
	message  decide.Message
	activity decide.Activity
	// overdue logs an activity that outlasts its time. It is nil for a loop that only looks.
	overdue *time.Timer
	view    decide.View
	plan    decide.Plan
	// relayed are warnings of the whole node, by topic.
	relayed map[string]string
}

func newBoard(cluster string, log *slog.Logger) *board {
	b := &board{log: log, message: decide.Message{Protocol: decide.Protocol, Cluster: cluster}, relayed: map[string]string{}}
	b.busy("starting", 0)
	return b
}

// Message is what this agent tells its peers, and `status`.
func (b *board) Message() decide.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	message := b.message
	message.Status.Warnings = slices.Concat(message.Status.Warnings, slices.Sorted(maps.Values(b.relayed)))
	message.Status = message.Status.Aged(b.activity, time.Now())
	return message
}

// Last returns the last complete view, and its plan.
func (b *board) Last() (decide.View, decide.Plan) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.view, b.plan
}

// Relay shows a warning of the whole node in this member's status, until its topic is given "".
func (b *board) Relay(topic, warning string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.relayed, topic); warning != "" {
		b.relayed[topic] = text.Plain(warning)
	}
}

// busy says what the loop does next, and how long that may take.
func (b *board) busy(what string, limit time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.activity = decide.Activity{What: what, Due: time.Now().Add(limit + grace)}
	if b.overdue != nil {
		b.overdue.Reset(limit + grace)
	}
}

func (b *board) logStuck() {
	b.mu.Lock()
	stuck := b.activity.Stuck()
	b.mu.Unlock()
	b.log.Error(stuck)
}

func (b *board) offer(member string, report *decide.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.message.Status.Member, b.message.Report = member, report
}

func (b *board) keep(view decide.View, plan decide.Plan) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.view, b.plan = view, plan
}

// publish posts the round as it stands, and logs what is new in it.
func (b *board) publish(round *decide.Round) {
	b.mu.Lock()
	old := b.message.Status
	b.message = round.Message(b.message)
	now := b.message.Status
	b.mu.Unlock()

	for _, warning := range now.Warnings {
		if !slices.Contains(old.Warnings, warning) {
			b.log.Warn(warning)
		}
	}
	decided := old.Action != now.Action || old.Reason != now.Reason
	switch {
	case !decided:
	case now.Rule == decide.RuleLeft:
		b.log.Info(now.Reason, "member", now.Member, "next", now.Next)
	case now.Action == decide.Refuse:
		b.log.Error("decided", "member", now.Member, "action", now.Action, "reason", now.Reason, "next", now.Next)
	case now.Action == decide.Wait:
		b.log.Warn("decided", "member", now.Member, "action", now.Action, "reason", now.Reason, "next", now.Next)
	default:
		b.log.Info("decided", "member", now.Member, "action", now.Action, "reason", now.Reason)
	}
	if now.Phase == record.Voting && old.Phase != record.Voting {
		b.log.Info("voting", "member", now.Member)
	}
	if decided || old.Phase != now.Phase || old.Failure != now.Failure || old.Settling != now.Settling {
		b.changed()
	}
}
