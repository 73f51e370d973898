package member

import (
	"context"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

// nudge adds an entry to the cluster's log while this member's etcd runs and does not answer.
// An etcd that has caught up from a snapshot takes itself for far behind until it has applied one
// more entry, and so cannot finish starting in a cluster that nobody writes to.
func (m *Member) nudge(ctx context.Context, v View) {
	q, hasQuorum := v.Quorum()
	self := v.Facts.Self
	starting := hasQuorum && v.Plan.Rule == decide.RuleIntact && self.Running && !self.Serving
	if !starting || time.Since(m.started) < alarmPause || time.Since(m.nudged) < alarmPause {
		return
	}
	m.nudged = time.Now()
	// Listing the alarms goes through the log, changes nothing, and works under any alarm.
	if _, err := m.Etcd.Voters(q.ClusterID, v.Probes).Alarms(ctx); err != nil {
		m.log.Debug("the cluster's log took no entry", "error", err)
	}
}
