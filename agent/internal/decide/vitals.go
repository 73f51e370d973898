package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// firstCheckup keeps these readings out of the way of a start. checkupPause lies between them.
	firstCheckup, checkupPause = 10 * time.Second, 30 * time.Second
	// recheckPause takes its place while there is a warning, so that it goes soon after its cause.
	recheckPause = 3 * time.Second
	// longMaintenance is more than a reboot takes, so the maintenance may have been forgotten.
	longMaintenance = time.Hour
)

// Vitals are the figures behind the early warnings. A zero field is unknown, or nothing to tell.
type Vitals struct {
	// Size, InUse and Quota are the database's. Quota is negative if there is none.
	Size    int64 `json:"size,omitempty"`
	InUse   int64 `json:"sizeInUse,omitempty"`
	Quota   int64 `json:"quota,omitempty"`
	NoSpace bool  `json:"noSpace,omitempty"`
	// Voters is 0 without quorum, and the next three then mean nothing.
	Voters       int `json:"voters,omitempty"`
	Tolerance    int `json:"tolerance,omitempty"`
	DeadMachines int `json:"deadMachines,omitempty"`
	Differing    int `json:"differingSettings,omitempty"`

	Latency   Latency `json:"latency,omitzero"`
	LockedOut Answer  `json:"lockedOut,omitempty"`
	// Quarantined is a size, which counts only with QuarantineKnown.
	Quarantined     int64 `json:"quarantined,omitempty"`
	QuarantineKnown bool  `json:"quarantineKnown,omitempty"`
}

// Checkup is what the tasks AskAccess, MeasureQuarantine and SampleMetrics find, each its own fields.
type Checkup struct {
	Access Access
	// User is the common name of the agent's certificate.
	User        string
	Quarantined int64
	Sample      Sample
}

type vitalsMemory struct {
	// running is since when etcd has been. The others are when each task was last begun.
	running, asked, measured, sampled time.Time
	latency                           latencyMemory
	settings                          Settings
	figures                           Vitals
}

// watchVitals has the figures read beside the loop, and warns of those that are this member's own matter.
func (in *interpreter) watchVitals() {
	if in.DryRun {
		return
	}
	m := &in.m.vitals
	me, answers := in.Probe(in.MemberID())
	if m.running = cmp.Or(m.running, in.Now); !in.Self.Running && !answers {
		m.running = time.Time{}
		delete(in.m.jobs, AskAccess)
	}
	m.settings, m.figures = in.settings(), Vitals{}
	in.watchAccess()
	in.watchQuarantine()
	in.watchLatency()

	f := &m.figures
	if answers {
		f.Size, f.InUse, f.Quota, f.NoSpace = me.Size, me.SizeInUse, cmp.Or(me.Quota, in.ownQuota(), m.latency.quota()), me.noSpace()
	}
	if q, ok := in.Quorum(); ok {
		f.Voters, f.Tolerance, f.DeadMachines = len(q.Voters()), q.Tolerance(), len(in.deadMachines(q))
		f.Differing = len(differences(in.settingsByMember(q, m.settings)))
	}
}

// checkUp begins a task if it is due.
func (in *interpreter) checkUp(kind TaskKind, last *time.Time, warned bool) {
	pause, running := checkupPause, in.m.vitals.running
	if warned {
		pause = recheckPause
	}
	settled := !running.IsZero() && in.since(running) >= firstCheckup
	if (settled || warned) && in.since(*last) >= pause {
		*last = in.Now
		in.begin(Task{Kind: kind, Routine: true})
	}
}

// watchAccess does not wait for the member to vote: some releases of etcd 3.6 tell their status only to the root role.
func (in *interpreter) watchAccess() {
	m, warning := &in.m.vitals, ""
	if asked, known := in.m.jobs[AskAccess]; known && asked.Err == nil {
		m.figures.LockedOut = No
		if warning = LockOutWarning(asked.Checkup.Access, asked.Checkup.User); warning != "" {
			m.figures.LockedOut = Yes
		}
	} else if _, denied := Denial(in.m.pace.failure); denied {
		// A joiner has no etcd of its own to ask.
		m.figures.LockedOut = Yes
	}
	in.m.warn("authentication", warning)
	in.checkUp(AskAccess, &m.asked, warning != "")
}

func (in *interpreter) watchQuarantine() {
	m, warning := &in.m.vitals, ""
	if measured, known := in.m.jobs[MeasureQuarantine]; known && measured.Err == nil && in.Self.Disk != Unavailable {
		m.figures.Quarantined, m.figures.QuarantineKnown = measured.Checkup.Quarantined, true
		warning = QuarantineWarning(m.figures.Quarantined, in.Space)
	}
	in.m.warn("quarantine", warning)
	in.checkUp(MeasureQuarantine, &m.measured, warning != "")
}

// QuarantineWarning is "" unless the data that was set aside takes more than is free, or a gibibyte and a tenth of the volume.
func QuarantineWarning(size int64, space Space) string {
	if space.Total == 0 || size <= space.Free && size < max(1<<30, space.Total/10) {
		return ""
	}
	return fmt.Sprintf("old data that was set aside takes %s of the volume's %s; see 'etcdboot quarantine list', and delete what you no longer need with 'etcdboot quarantine purge'",
		text.Bytes(size), text.Bytes(space.Total))
}

// ownQuota is 0 where the agent does not know etcd's flags.
func (v *View) ownQuota() int64 {
	if v.External || v.Spec.Name == "" {
		return 0
	}
	return Quota(v.Spec.Program.Flags)
}

func (p Probe) noSpace() bool {
	return slices.ContainsFunc(p.Errors, func(e string) bool { return strings.Contains(e, string(NoSpace)) })
}

// ClusterWarnings are about the cluster as a whole, so `status` gives them once, and no agent does. The holder is that of LockKey.
func (v *View) ClusterWarnings(q Quorum, holder Pause) []string {
	warnings := []string{v.quotaWarning(q), q.ToleranceWarning()}
	for _, m := range v.deadMachines(q) {
		warnings = append(warnings, v.deadWarning(m, holder))
	}
	for _, m := range q.Members {
		if since := v.Messages[m.Name].Status.Maintenance.Since; !since.IsZero() && v.Now.Sub(since) > longMaintenance {
			warnings = append(warnings, fmt.Sprintf("%s has been in maintenance since %s, and no other member can restart or reboot meanwhile; "+
				"if the work is done, run 'etcdboot maintenance end' on %[1]s", m.word(), stamp(since)))
		}
	}
	warnings = append(warnings, settingsWarning(differences(v.settingsByMember(q, nil))))
	return slices.DeleteFunc(warnings, func(w string) bool { return w == "" })
}

// quotaWarning tells of the fullest database. Under NOSPACE it is too late, and the alarm says more.
func (v *View) quotaWarning(q Quorum) string {
	var fullest Database
	for _, m := range q.Members {
		p, _ := v.Probe(m.ID)
		if p.noSpace() {
			return ""
		}
		// Before 3.6 etcd does not say its quota.
		d := Database{m.Label(), p.Size, p.SizeInUse, cmp.Or(p.Quota, v.Messages[m.Name].Status.Vitals.Quota, v.ownQuota())}
		if d.percent() > fullest.percent() {
			fullest = d
		}
	}
	return fullest.QuotaWarning()
}

func (d Database) percent() int64 {
	if d.Quota <= 0 {
		return 0
	}
	return d.Size * 100 / d.Quota
}

// QuotaWarning is "" below four fifths of the quota.
func (d Database) QuotaWarning() string {
	if d.percent() < 80 {
		return ""
	}
	found := fmt.Sprintf("the database of %s is at %d%% of its quota (%s of %s, %s in use), and at 100%% etcd takes no writes; ",
		d.Member, d.percent(), text.Bytes(d.Size), text.Bytes(d.Quota), text.Bytes(d.InUse))
	if d.DefragPays(false) {
		return found + "its agent defragments it, at most once an hour; to do it now, run 'etcdboot etcdctl defrag' there"
	}
	return found + "delete keys and run 'etcdboot etcdctl compact REVISION', or raise etcd.flags.quota-backend-bytes on every node"
}

// deadMachines are the voters whose etcd an agent has missed for replaceAfter, and whose own agent is silent too.
func (v *View) deadMachines(q Quorum) []Member {
	reports := v.reports()
	return slices.DeleteFunc(q.Voters(), func(m Member) bool {
		_, etcdAnswers := v.Probe(m.ID)
		_, agentAnswers := v.Messages[m.Name]
		return etcdAnswers || agentAnswers ||
			slices.ContainsFunc(reports, func(r Report) bool { return r.PeerURL == m.PeerURL || r.Record.Launch.MemberID == m.ID }) ||
			!slices.ContainsFunc(reports, func(r Report) bool { return slices.Contains(r.Dead, m.ID) })
	})
}

func (v *View) deadWarning(m Member, holder Pause) string {
	name := m.word()
	found := fmt.Sprintf("the machine of %s seems dead: its etcd has not answered for over %s, and no agent answers there; ", name, v.Config.ReplaceAfter)
	switch {
	case m.ID == holder.Member && holder.Reason.IsMaintenance():
		return found + "it holds the lock, so no other member can restart or reboot; if it is not coming back, run 'etcdboot maintenance end " + name + "', then replace the machine"
	case v.Config.Kops != nil:
		return found + "delete its instance, whose successor takes the volume"
	case v.External:
		return found + "start it again, or remove the member with the tool that added it"
	}
	return found + "start it again, boot a new machine under its name, or run 'etcdboot leave " + name + "'"
}
