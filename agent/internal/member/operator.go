package member

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member/history"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// remember adds a decision to the history. One made without the volume is stored once that is back.
func (m *Member) remember(v View, failure string) {
	m.history.Note(history.NewEntry(time.Now(), v.Facts.Self.Name, v.Plan, failure))
	if disk := v.Facts.Self.Disk; disk == decide.Unavailable || disk == decide.Foreign {
		return
	}
	err := m.history.Flush(m.root.Path(m.Cluster.StateDir()))
	if err != nil {
		err = fmt.Errorf("decisions are missing from the history: %w; check the data volume", err)
	}
	m.warnErr("history", err)
}

// Relay shows a warning of the whole node in this member's status, until its topic is given "".
func (m *Member) Relay(topic, warning string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if delete(m.warnings, topic); warning != "" {
		m.warnings[topic] = text.Plain(warning)
	}
}

// Endpoints returns the local member's client URL, or those of all members on a machine that is none.
// It asks no peer, so it is quick during an outage too.
func (m *Member) Endpoints(ctx context.Context) (urls []string) {
	if v := (View{tools: m.tools}); m.locate(ctx, &v) == nil {
		m.programs.stayPut(ctx, m, &v)
		return []string{"https://" + v.clientAddress()}
	}
	for _, member := range m.Cluster.Members {
		urls = append(urls, m.Cluster.ClientURL(member.Address))
	}
	return urls
}
