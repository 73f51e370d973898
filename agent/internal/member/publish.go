package member

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// Message is what this agent tells its peers, and `status`.
func (m *Member) Message() decide.Message {
	m.mu.Lock()
	defer m.mu.Unlock()
	message := m.message
	for _, topic := range slices.Sorted(maps.Keys(m.warnings)) {
		message.Status.Warnings = append(message.Status.Warnings, m.warnings[topic])
	}
	return message
}

// warn raises a warning that lasts until its topic is given "". It is logged once.
func (m *Member) warn(topic, warning string) {
	warning = text.Plain(warning)
	m.mu.Lock()
	defer m.mu.Unlock()
	if warning == "" {
		delete(m.warnings, topic)
		return
	}
	if m.warnings[topic] != warning && m.changed != nil {
		m.log.Warn(warning)
	}
	m.warnings[topic] = warning
}

func (m *Member) warnErr(topic string, err error) {
	if err == nil {
		m.warn(topic, "")
	} else {
		m.warn(topic, err.Error())
	}
}

// announceEarly tells peers of the disk before they are asked, keeping what only asking can renew.
func (m *Member) announceEarly(v View) {
	if last := m.Message().Report; last != nil {
		v.Facts.Self.Serving, v.Facts.Self.Dead = last.Serving && (v.Facts.Self.Running || v.Facts.External), last.Dead
	} else {
		// An etcd that outlived the last agent is worth asking.
		v.Facts.Self.Serving = v.Facts.Self.Running
	}
	m.announce(v)
}

// announce offers the view's report to the peers.
func (m *Member) announce(v View) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.message.Report, m.message.Status.Member = v.report(), v.Facts.Self.Name
}

func (v View) report() *decide.Report {
	if self := v.Facts.Self; self.PeerURL != "" && !v.Facts.Unrecorded {
		return &self
	}
	return nil
}

// tellNews wakes the peers if the report has changed since they last were.
func (m *Member) tellNews(v View) {
	report := v.report()
	if report == nil || v.onItsWayIn() || reflect.DeepEqual(report, m.told) {
		return
	}
	m.told = report
	for _, t := range m.newTargets(&v, nil, m.listed) {
		if t.peerURL != report.PeerURL {
			go v.wakeAgentAt(context.Background(), hostOf(t.peerURL))
		}
	}
}

// onItsWayIn reports whether the member is entering a quorum. No peer has anything to do about that until it votes.
func (v View) onItsWayIn() bool {
	entering := slices.Contains([]decide.Action{decide.Restart, decide.Join, decide.Replace}, v.Plan.Action)
	return entering && len(v.Facts.Quorums) > 0 && !v.Voting()
}

// WakeAgent makes the agent that runs on this node look again, if there is one.
func (v View) WakeAgent(ctx context.Context) { v.wakeAgentAt(ctx, v.dialHost()) }

func (v View) wakeAgentAt(ctx context.Context, host string) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	v.agents.Wake(ctx, hostPort(host, v.Cluster.Ports.Agent))
}

// Phase says how far the member has come.
func (v View) Phase() record.Phase {
	q, hasQuorum := v.Quorum()
	me, _ := q.Member(v.Facts.Self.Record.Launch.MemberID)
	switch {
	case v.Idle:
		return record.Idle
	case v.Voting():
		return record.Voting
	case v.Plan.Action == decide.Refuse:
		return record.Refused
	case me.Learner && v.Facts.Self.Disk == decide.Intact:
		return record.Learning
	case v.Plan.Prepared, v.Plan.Rule == decide.RuleIntact && v.Facts.Self.Running && !hasQuorum:
		return record.Prepared
	}
	return record.Waiting
}

// publish makes a decision known: to peers, to `status`, in the log and to the node.
func (m *Member) publish(v View, failure string) {
	m.announce(v)
	m.tellNews(v)
	if !v.Voting() {
		m.health.votingSince = time.Time{}
	} else if m.health.votingSince.IsZero() {
		m.health.votingSince = time.Now()
	}
	m.warnErr("configuration", m.ConfigErr)

	_, hasQuorum := v.Quorum()
	status := decide.Status{
		Member: v.Facts.Self.Name, Phase: v.Phase(), Action: v.Plan.Action, Rule: v.Plan.Rule, Since: time.Now(),
		Reason: text.Plain(v.Plan.Reason), Next: text.Plain(v.Plan.Next), Failure: text.Plain(failure), Quorum: hasQuorum, Space: v.Space,
	}
	if status.Phase == record.Prepared && v.Plan.Rule == decide.RuleIntact {
		status.Reason += "; etcd runs, and waits for a quorum"
		status.Next = "bring the other members back; if they are gone for good, 'etcdboot recover' shows what can be saved"
	}
	if status.Phase == record.Refused && v.Plan.Rule != decide.RuleRequest {
		status.Fatal = status.Reason
	}
	m.publishTurn(&v, &status)
	status.CertExpiry, status.CAExpiry = m.certs.leafEnd, m.certs.caEnd

	m.mu.Lock()
	old := m.message.Status
	if old.Phase == status.Phase {
		status.Since = old.Since
	}
	status.LastSnapshot = old.LastSnapshot
	m.message.Status, m.message.Marks, m.latest = status, m.health.marks, v
	m.mu.Unlock()

	if old.Phase != status.Phase || old.Reason != status.Reason || old.Action != status.Action || old.Failure != status.Failure || old.Settling != status.Settling {
		m.logDecision(old, status)
		m.changed()
	}
}

func (m *Member) logDecision(old, status decide.Status) {
	log := m.log.With("member", status.Member)
	switch {
	case old.Action == status.Action && old.Reason == status.Reason:
	case status.Action == decide.Refuse:
		log.Error("decided", "action", status.Action, "reason", status.Reason, "next", status.Next)
	case status.Action == decide.Wait:
		log.Warn("decided", "action", status.Action, "reason", status.Reason, "next", status.Next)
	default:
		log.Info("decided", "action", status.Action, "reason", status.Reason)
	}
	if status.Phase == record.Voting && old.Phase != record.Voting {
		log.Info("voting")
	}
}
