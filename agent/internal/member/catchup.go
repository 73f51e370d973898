package member

import (
	"context"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// restartPays reports whether a second start would bring a stalled learner up sooner than etcd's
// time-out. It takes no longer than the first has so far, except through the kubelet.
func (m *Member) restartPays() bool {
	timeout := m.programs.rec.Started.Etcd.RequestTimeout()
	return m.newLearner && m.Cluster.Etcd.Runtime != config.RuntimeStaticPod && time.Since(m.started) < timeout/2
}

// awaitStall reports whether the new learner stalls before ctx ends. etcd announces its name through the log,
// and serves once it has applied that entry. If it knows the name and has no such entry, it never will.
func (m *Member) awaitStall(ctx context.Context, v *View) bool {
	noEntry := func() bool { return m.Dir.SnapshotWithout(v.Spec.ClientURL) }
	named := func(member record.Member) bool { return member.ID == v.memberID() && member.Name != "" }
	for sleep(ctx, knockPause) == nil {
		// The first look spares a TLS handshake. The second counts, since the entry may have come meanwhile.
		if noEntry() && slices.ContainsFunc(m.appliedMembers(ctx, v), named) && noEntry() {
			return true
		}
	}
	return false
}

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

// installReceived comes before every start. A failure is no reason to keep an intact member down.
func (m *Member) installReceived() {
	installed, err := m.Dir.InstallReceived()
	if installed {
		m.log.Warn("finished installing the leader's snapshot, which etcd had received before it was cut off")
	} else if err != nil {
		m.log.Warn("cannot check for a snapshot that etcd left half installed", "error", err)
	}
}
