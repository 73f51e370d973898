package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// defragRest lies between a member's defragmentations; under NOSPACE, where writes wait for it, urgentRest does.
	defragRest, urgentRest = time.Hour, 30 * time.Second
	// alarmPause paces the listing of alarms, since each is an entry in etcd's log.
	alarmPause = 2 * time.Second
)

type upkeepMemory struct {
	noSpace bool
	// listed is when the alarms last were, and due since when a defragmentation has been.
	listed, due, defragmented, putOff time.Time
	compaction                        Compaction
}

func (v *View) database(m record.Member) (Database, bool) {
	probe, answers := v.Probe(m.ID)
	// Before 3.6 etcd does not say its quota. Outside a roll, all members have the same flags.
	flags := v.Spec.Program.Flags
	if v.External {
		flags = v.Config.Etcd.Flags
	}
	return Database{Member: m.Label(), Size: probe.Size, InUse: probe.SizeInUse, Quota: cmp.Or(probe.Quota, Quota(flags))}, answers
}

// planUpkeep clears the alarms that may go, and finds whether defragmenting this member pays. It makes no call unless one is due.
func (in *interpreter) planUpkeep() {
	if !in.Voting() || in.DryRun || in.busy(Defragment) {
		return
	}
	own, _ := in.database(record.Member{ID: in.MemberID(), Name: in.Self.Name})
	in.tendAlarms(own)
	u, rest := &in.m.upkeep, defragRest
	if u.noSpace {
		rest = urgentRest
	}
	due := cmp.Or(u.due, in.Now)
	switch need := own.InUse + roomToStart; {
	case u.compaction.UnderWay(own, in.Began) || !own.DefragPays(u.noSpace):
		due = time.Time{}
		in.m.warn("defragmentation", "")
	case in.Space.Free < need:
		// etcd writes a second database beside the first, and some versions do not survive running out of room.
		due = time.Time{}
		in.m.warn("defragmentation", fmt.Sprintf("a defragmentation is due, and needs %s free in %s; enlarge the volume or free space on it", text.Bytes(need), in.Place.DataDir))
	case in.since(u.defragmented) <= rest:
		due = time.Time{}
	}
	u.due = due
}

func (in *interpreter) tendAlarms(own Database) {
	u := &in.m.upkeep
	if me, _ := in.Probe(in.MemberID()); len(me.Errors) == 0 {
		u.noSpace = false
		delete(in.m.jobs, ClearAlarms)
		in.m.warn("alarms", "")
		return
	}
	if in.since(u.listed) < alarmPause {
		return
	}
	if u.listed = in.Now; in.read(ReadAlarms) != nil {
		in.m.warn("alarms", fmt.Sprintf("etcd reports an alarm, but does not list it: %v; run 'etcdboot etcdctl alarm list'", in.read(ReadAlarms)))
		return
	}
	q, _ := in.Quorum()
	var databases []Database
	for _, listed := range q.Members {
		if d, answers := in.database(listed.Member); answers {
			databases = append(databases, d)
		}
	}
	var warnings []string
	if err := in.m.jobs[ClearAlarms].Err; err != nil {
		warnings = append(warnings, err.Error()+"; run 'etcdboot etcdctl alarm disarm'")
	}
	clear := Task{Kind: ClearAlarms, ClusterID: q.ClusterID}
	u.noSpace = false
	for _, alarm := range in.seen.Alarms {
		u.noSpace = u.noSpace || alarm.Kind == NoSpace
		if why := JudgeAlarm(alarm, q.List(), databases); why != "" {
			warnings = append(warnings, why)
		} else {
			clear.Alarms = append(clear.Alarms, alarm)
		}
	}
	// While members restart or are defragmented, their sizes and quotas are not known.
	if len(clear.Alarms) > 0 && !in.changing() && !slices.ContainsFunc(in.turns(), func(t PeerTurn) bool { return t.Busy != "" || t.Queued }) {
		in.begin(clear)
	}
	if u.noSpace && own.LooksFull() {
		in.begin(Task{Kind: Recount, Routine: true})
	}
	slices.Sort(warnings)
	in.m.warn("alarms", strings.Join(slices.Compact(warnings), "; "))
}

// changing reports whether this member is about to restart, or may be.
func (v *View) changing() bool { return v.Change.UnderWay() || v.Upgrade.next != nil }

// mayDefragment lets a roll and the followers go first.
func (in *interpreter) mayDefragment() bool {
	u, turns := in.m.upkeep, in.turns()
	ahead := func(t PeerTurn) bool { return t.Queued || in.leads() && (t.DefragDue || in.since(u.due) < leaderDelay) }
	return in.Voting() && !u.due.IsZero() && in.since(u.putOff) >= alarmPause && !in.changing() && in.Upgrade.State != Unlocking && !slices.ContainsFunc(turns, ahead)
}

func (in *interpreter) defragmented(r Result) {
	u := &in.m.upkeep
	// The claim is spent: another defragmentation needs a look of its own.
	in.m.claim, in.m.peers.news = Pause{}, true
	switch {
	case r.PutOff:
		u.putOff = in.Now
		in.m.warn("defragmentation", "a defragmentation is due, and is put off: "+r.Err.Error()+"; the agent tries again")
	case r.Err != nil:
		u.defragmented, u.due = in.Now, time.Time{}
		in.m.warn("defragmentation", fmt.Sprintf("a defragmentation failed: %v; the agent tries again within an hour", r.Err))
	default:
		u.defragmented, u.due = in.Now, time.Time{}
		in.m.warn("defragmentation", "")
	}
}
