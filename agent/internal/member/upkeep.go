package member

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// defragRest lies between a member's defragmentations; under NOSPACE, where writes wait for it, urgentRest does.
	defragRest, urgentRest = time.Hour, 30 * time.Second
	defragTimeout          = 15 * time.Minute
	// claimPatience is how long a claim waits for the view that grants it.
	claimPatience = 10 * time.Second
	// alarmPause paces the listing of alarms, since each is an entry in etcd's log.
	alarmPause = 2 * time.Second
)

// upkeepDuty clears the alarms that may go, and defragments this member when that pays. It makes no call unless one is due.
type upkeepDuty struct {
	noSpace bool
	// listed is when the alarms last were, and due since when a defragmentation has been.
	listed, due, defragmented time.Time
	compaction                decide.Compaction
}

func (v View) database(id record.ID, name string) (decide.Database, bool) {
	probe, answers := v.Probe(id)
	d := decide.Database{Member: name, Size: probe.Size, InUse: probe.SizeInUse, Quota: probe.Quota}
	if d.Quota == 0 {
		// Before 3.6 etcd does not say. Outside a roll, all members have the same flags.
		if d.Quota = decide.Quota(v.Spec.Program.Flags); v.Facts.External {
			d.Quota = decide.Quota(v.Cluster.Etcd.Flags)
		}
	}
	return d, answers
}

func (u *upkeepDuty) tendAlarms(ctx context.Context, m *Member, v View) {
	me, _ := v.Probe(v.memberID())
	if len(me.Errors) == 0 {
		u.noSpace = false
		m.warn("alarms", "")
		return
	}
	if time.Since(u.listed) < alarmPause {
		return
	}
	u.listed = time.Now()
	q, _ := v.Quorum()
	voters := v.Etcd.Voters(q.ClusterID, v.Probes)
	alarms, err := voters.Alarms(ctx)
	if err != nil {
		m.warn("alarms", fmt.Sprintf("etcd reports an alarm, but does not list it: %v; run 'etcdctl alarm list'", err))
		return
	}
	var members []record.Member
	var databases []decide.Database
	for _, listed := range q.Members {
		members = append(members, listed.Member)
		if d, answers := v.database(listed.ID, listed.Label()); answers {
			databases = append(databases, d)
		}
	}
	// While members restart or are defragmented, their sizes and quotas are not known.
	settled := !v.Change.UnderWay() && !slices.ContainsFunc(v.peerTurns(), func(t peerTurn) bool { return t.Busy != "" || t.Queued })
	var warnings []string
	u.noSpace = false
	for _, alarm := range alarms {
		u.noSpace = u.noSpace || alarm.Kind == decide.NoSpace
		why := decide.JudgeAlarm(alarm, members, databases)
		if why == "" && settled {
			if err := voters.Disarm(ctx, alarm); err != nil {
				why = fmt.Sprintf("cannot clear the %s alarm: %v; run 'etcdctl alarm disarm'", alarm.Kind, err)
			} else {
				m.log.Info("cleared an alarm", "alarm", alarm.Kind, "of", alarm.Member)
			}
		}
		if why != "" {
			warnings = append(warnings, why)
		}
	}
	if own, _ := v.database(me.MemberID, ""); u.noSpace && own.LooksFull() {
		if err := v.Etcd.Recount(ctx, me.Address); err != nil {
			m.log.Debug("etcd did not recount its free pages", "error", err)
		}
	}
	slices.Sort(warnings)
	m.warn("alarms", strings.Join(slices.Compact(warnings), "; "))
}

// defragIsDue reports whether this member should be defragmented once it is its turn.
func (u *upkeepDuty) defragIsDue(m *Member, v View) bool {
	d, _ := v.database(v.memberID(), v.Facts.Self.Name)
	rest := defragRest
	if u.noSpace {
		rest = urgentRest
	}
	if u.compaction.UnderWay(d, v.began) || !d.DefragPays(u.noSpace) {
		m.warn("defragmentation", "")
		return false
	}
	// etcd writes a second database beside the first, and some versions do not survive running out of room.
	if need := d.InUse + roomToStart; v.Space.Free < need {
		m.warn("defragmentation", fmt.Sprintf("a defragmentation is due, and needs %s free in %s; enlarge the volume or free space on it", text.Bytes(need), v.Cluster.DataDir))
		return false
	}
	return time.Since(u.defragmented) > rest
}

// mayDefragment applies law 5, and lets a roll and the followers go first.
func (v View) mayDefragment() bool {
	q, _ := v.Quorum()
	ahead := func(t peerTurn) bool { return t.Queued || t.DefragDue && v.leads() }
	return !v.Change.UnderWay() && q.CanPause(v.memberID()) == nil && !slices.ContainsFunc(v.peerTurns(), ahead)
}

// defragment takes the views that it needs to claim its turn.
func (u *upkeepDuty) defragment(ctx context.Context, m *Member, v View, views <-chan View) {
	due := u.defragIsDue(m, v)
	m.mu.Lock()
	wasDue := m.message.Turn.DefragDue
	m.message.Turn.DefragDue = due
	m.mu.Unlock()
	if !wasDue {
		u.due = time.Now()
	}
	if !due || v.leads() && len(v.peerTurns()) > 0 && time.Since(u.due) < leaderDelay {
		return
	}
	defer m.release(decide.Defragmenting)
	for patience := time.After(claimPatience); ; {
		if !v.mayDefragment() {
			return
		}
		if m.claim(&v, decide.Defragmenting) {
			break
		}
		if m.Message().Turn.Busy != decide.Defragmenting {
			return
		}
		select {
		case v = <-views:
		case <-patience:
			return
		case <-ctx.Done():
			return
		}
	}

	ctx, cancel := context.WithTimeout(ctx, defragTimeout)
	defer cancel()
	release, err := v.clearToPause(ctx)
	if err != nil {
		m.warn("defragmentation", "a defragmentation is due, and is put off: "+err.Error()+"; the agent tries again")
		return
	}
	m.warn("defragmentation", "")
	me, _ := v.Probe(v.memberID())
	began := time.Now()
	m.log.Info("defragmenting", "size", text.Bytes(me.Size), "inUse", text.Bytes(me.SizeInUse))
	err = v.Etcd.Defragment(ctx, me.Address)
	release()
	u.defragmented = time.Now()
	if err != nil {
		m.warn("defragmentation", fmt.Sprintf("a defragmentation failed: %v; the agent tries again within an hour", err))
		return
	}
	m.log.Info("defragmented", "took", time.Since(began).Round(time.Millisecond))
	m.release(decide.Defragmenting)
	m.Wake()
	v.wakePeers()
}
