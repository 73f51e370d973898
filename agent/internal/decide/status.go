package decide

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Protocol is the version of Message. Fields may be added within one version.
const Protocol = 1

func (r *Round) phase() record.Phase {
	v := &r.View
	q, hasQuorum := v.Quorum()
	me, _ := q.Member(v.MemberID())
	switch {
	case v.Idle:
		return record.Idle
	case v.Voting():
		return record.Voting
	case r.Plan.Action == Refuse:
		return record.Refused
	case me.Learner && v.Self.Disk == Intact:
		return record.Learning
	case r.Plan.Prepared, r.Plan.Rule == RuleIntact && v.Self.Running && !hasQuorum:
		return record.Prepared
	}
	return record.Waiting
}

// fixStatus sums a complete view up, before any step has changed it.
func (r *Round) fixStatus() {
	v, m, plan := &r.View, &r.Memory, r.Plan
	_, hasQuorum := v.Quorum()
	s := Status{
		Member: v.Self.Name, Phase: r.phase(), Action: plan.Action, Rule: plan.Rule, Reason: text.Plain(plan.Reason), Next: text.Plain(plan.Next),
		Observed: v.Began, Since: v.Now, Quorum: hasQuorum, Space: v.Space, Change: v.Change, Maintenance: v.Maintenance.Maintenance, Settling: v.Upgrade.queued || v.Upgrade.settling,
		CertExpiry: m.certs.LeafEnd, CAExpiry: m.certs.CAEnd, LastSnapshot: cmp.Or(m.backup.last, m.onVolume.last), Stream: m.stream.status, Drill: m.drill.status,
		Vitals: m.vitals.figures,
	}
	switch {
	case m.claim.Reason == Defragmenting && s.Phase != record.Voting && v.Self.Running:
		s.Reason, s.Next = "etcd is being defragmented, and answers again when that is done", ""
	case plan.Rule == RuleIntact && v.Process.Pending && !v.Self.Serving:
		s.Reason += "; the kubelet has not started etcd, or etcd has exited"
		s.Next = "allow two minutes, as the kubelet first waits for an API server that has no etcd; then see 'journalctl -u kubelet' and 'crictl ps -a --name etcd'"
	case s.Phase == record.Prepared && plan.Rule == RuleIntact && v.Process.Exits-m.health.exitsWhenWell >= FailingExits:
		s.Reason, s.Next = s.Reason+"; etcd has exited, and is started again", "mend what its warning names; if etcd then stays up, bring the other members back"
	case s.Phase == record.Prepared && plan.Rule == RuleIntact:
		s.Reason += "; etcd runs, and waits for a quorum"
		s.Next = "bring the other members back; if they are gone for good, 'etcdboot recover' shows what can be saved"
	}
	if s.Phase == record.Refused && plan.Rule != RuleRequest {
		s.Fatal = s.Reason
	} else if v.Change.Fatal() {
		s.Fatal = v.Change.String()
	}
	if s.Phase == m.status.Phase {
		s.Since = m.status.Since
	}
	m.status = s
}

// Message is what the agent says now. Of an incomplete view, only its warnings are news.
func (r *Round) Message(last Message) Message {
	v, m := &r.View, &r.Memory
	if v.Complete() {
		m.peers.offered = v.Report()
		last = Message{
			Protocol: Protocol, Cluster: v.Config.Name, Key: v.Choice.key, Report: m.peers.offered, Acknowledged: m.health.acknowledged, Status: m.status, Hashes: m.hashes.last[0],
			Turn: Turn{Busy: m.claim.Reason, Queued: v.Upgrade.queued || v.Maintenance.State == MaintenanceQueued, DefragDue: !m.upkeep.due.IsZero(), Wants: v.Upgrade.wants},
		}
		last.Settings = m.vitals.settings
		if last.Hashes.Borrowed = m.hashes.borrowed; v.failure() != nil {
			last.Turn.Halted = text.Plain(v.failure().Reason)
		}
		last.Booted = m.etcd.booted
		if m.etcd.proof.Reason != "" {
			last.FailedProof = m.etcd.proof
		}
	}
	last.Status.Failure, last.Status.Warnings = text.Plain(m.pace.failure), nil
	for _, topic := range slices.Sorted(maps.Keys(m.warnings)) {
		last.Status.Warnings = append(last.Status.Warnings, m.warnings[topic])
	}
	return last
}

// News returns the hosts whose agents should look again now: all others, if this one has something new to say.
func (r *Round) News() (hosts []string) {
	v, p := &r.View, &r.Memory.peers
	report := v.Report()
	// No peer has anything to do about a member that is entering a quorum, until it votes.
	joining := slices.Contains([]Action{Restart, Join, Replace}, r.Plan.Action) && len(v.Quorums) > 0 && !v.Voting()
	if !v.Complete() || report == nil || !p.news && (joining || reflect.DeepEqual(report, p.told)) {
		return nil
	}
	p.told, p.news = report, false
	for _, t := range v.Targets(nil, p.listed) {
		if t.PeerURL != report.PeerURL {
			hosts = append(hosts, etcd.HostOf(t.PeerURL))
		}
	}
	return hosts
}

// StatusLife is how long a status may say that its member votes, or has quorum.
const StatusLife = 30 * time.Second

// Activity is what the loop is doing, and by when it must have moved on.
type Activity struct {
	What string
	Due  time.Time
}

// Stuck is what an activity that is overdue is told as.
func (a Activity) Stuck() string {
	return "the agent is stuck: " + a.What + "; see 'dmesg' for a disk that hangs"
}

// Aged is law 10: no status outlives the look that it came from.
func (s Status) Aged(a Activity, now time.Time) Status {
	s.Stuck = now.After(a.Due)
	if !s.Stuck && (s.Observed.IsZero() || now.Sub(s.Observed) <= StatusLife) {
		return s
	}
	if s.Stuck {
		s.Warnings = append(slices.Clip(s.Warnings), a.Stuck())
	}
	s.Vitals = Vitals{}
	if s.Quorum = false; s.Phase == record.Voting || s.Phase == record.Learning {
		s.Phase, s.Action, s.Since = record.Waiting, Wait, s.Observed.Add(StatusLife)
		s.Reason, s.Next = "the member has not been looked at lately, because the agent is busy: "+a.What, "see 'dmesg' for a disk that hangs, and run 'etcdboot plan'"
	}
	return s
}
