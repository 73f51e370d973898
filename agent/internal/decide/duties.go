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
	// storeRetry paces calls to a store that fails.
	storeRetry = 10 * time.Second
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
		in.m.warn("alarms", fmt.Sprintf("etcd reports an alarm, but does not list it: %v; run 'etcdctl alarm list'", in.read(ReadAlarms)))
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
		warnings = append(warnings, err.Error()+"; run 'etcdctl alarm disarm'")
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

// backupMemory keeps the snapshot schedule, which lives in the store's own listing and so survives a change of leader.
type backupMemory struct {
	// of is the store and the cluster that the rest is about, and marked whether the one knows of the other.
	of     string
	marked bool
	// last is when the newest snapshot was taken, and due when the store is next worth a look.
	last, due time.Time
	// revision is that of the best snapshot, or 0.
	revision int64
	// listed is true from a listing until the look that acts on it.
	listed, failed bool
}

func (in *interpreter) backedUp(r Result) {
	b, every := &in.m.backup, in.Config.BackupEvery
	in.m.hashes.alerted = in.m.hashes.alerted || r.Differs
	if r.Kind == SaveSnapshot {
		in.m.warnErr("prune", r.Warning)
	}
	if r.Key != b.of {
		return
	}
	if b.failed = r.Err != nil; b.failed {
		in.m.warn("backup", "backups are failing: "+r.Err.Error())
		return
	}
	b.marked, b.listed, b.last, b.revision = true, r.Kind == CheckStore, time.Time{}, r.Revision
	for _, taken := range r.Snapshots {
		// A snapshot from a clock that was fast must not put off the next.
		if taken.After(b.last) && taken.Sub(in.Now) < every {
			b.last = taken
		}
	}
	if b.due = b.last.Add(every); !b.due.After(in.Now) {
		b.due = in.Now.Add(min(storeRetry, every))
	}
	if !b.listed {
		in.m.warn("backup", "")
	}
}

// planBackup writes the store's marker, and on the leader keeps the schedule.
func (in *interpreter) planBackup() {
	b, c := &in.m.backup, in.Config
	if !in.Voting() || in.DryRun {
		return
	}
	if of := fmt.Sprint(c.Backup, in.ClusterID()); b.of != of {
		*b = backupMemory{of: of}
	}
	listed := b.listed
	switch b.listed = false; {
	case c.BackupEvery == 0 || c.StoreErr != nil:
		in.m.warnErr("backup", c.StoreErr)
	case b.failed:
		b.failed, b.due = false, in.Now.Add(in.snapshotPause())
	case listed && in.leads() && (in.since(b.last) >= c.BackupEvery || in.streamLacksBase()):
		in.begin(Task{Kind: SaveSnapshot, Key: b.of})
	case listed:
		in.m.warn("backup", "")
	case in.busy(SaveSnapshot):
	case in.streamLacksBase() && in.since(in.m.stream.rooted) >= in.snapshotPause():
		in.m.stream.rooted = in.Now
		fallthrough
	case !in.Now.Before(b.due):
		in.begin(Task{Kind: CheckStore, Key: b.of, Mark: !b.marked})
	}
}

// snapshotPause lies between tries at a snapshot. Each may hash every member's database.
func (in *interpreter) snapshotPause() time.Duration {
	return min(storeRetry*time.Duration(1+in.databaseInUse()>>26), in.Config.BackupEvery)
}
