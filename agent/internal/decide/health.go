package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// suspectExits is how many exits in a row are worth a look at the database, which holds up the next start.
	suspectExits = 2
	// inspectPause lies between such looks.
	inspectPause = time.Minute
	// lastingExits is how many exits in a row will not end without an operator.
	lastingExits = 4
	// An etcd that exits is started again after firstRestart, and then ever later.
	firstRestart, lastRestart = 50 * time.Millisecond, 10 * time.Second
)

// healthMemory is what the loop has seen over time.
type healthMemory struct {
	// silentSince holds the listed members that have not answered while a quorum has.
	silentSince map[record.ID]time.Time
	// acknowledged are raft indexes that members' WALs have been seen to reach, and checked whether this one's has been held against them.
	acknowledged map[record.ID]uint64
	checked      bool
	// recheck asks for the whole WAL to be read on the next look; recheckedAt is when it last was.
	recheck     bool
	recheckedAt time.Time
	// exitsWhenWell is the runtime's count of exits when etcd last answered.
	exitsWhenWell int
	// delayed is the count for which the next start is put off until startAt.
	delayed int
	startAt time.Time
	// database is the last look at the database of an etcd that keeps failing.
	database               Finding
	inspected, votingSince time.Time
	nudged                 time.Time
}

func (in *interpreter) votedFor(d time.Duration) bool {
	return !in.m.health.votingSince.IsZero() && in.since(in.m.health.votingSince) > d
}

// exits are those since etcd last answered.
func (in *interpreter) exits() int { return in.Process.Exits - in.m.health.exitsWhenWell }

// judgeHealth adds the facts that take more than one look.
func (in *interpreter) judgeHealth() {
	h := &in.m.health
	if !in.DryRun {
		in.watchSilence()
		in.watchHashes()
	}
	if me, _ := in.Probe(in.MemberID()); me.Answers() || in.Self.Disk != Intact {
		h.exitsWhenWell, h.database, h.inspected = in.Process.Exits, Finding{}, time.Time{}
	}
	if in.Self.Disk == Intact && !in.Staged && !in.External {
		var damage record.Damage
		if damage, in.CannotStart = Invalidate(in.Facts, in.suspicion()); damage.Reason != "" {
			// The evidence may not outlive this agent or its peers, so the verdict is recorded.
			in.Self.Disk, in.Self.Damage, in.Self.Record.Invalidated, in.Unrecorded = Lost, damage, damage, true
			h.exitsWhenWell = in.Process.Exits
		}
	}
	// Where a supervisor keeps starting etcd, no plan waits for the obstacle, so only the warning shows it.
	in.m.warnOf("data", in.CannotStart)
	in.noteAcknowledged()

	// The kubelet reports no exits, so a crash loop under it shows only as silence.
	silent := in.Self.Disk == Intact && in.Self.Running && slices.Contains(in.Self.Dead, in.MemberID())
	if h.recheck = silent && in.since(h.recheckedAt) > in.Config.ReplaceAfter; h.recheck {
		h.recheckedAt = in.Now
	}
	in.m.warn("exits", in.exitWarning(silent))
	in.m.warn("runtime", in.Process.Warning)
	in.m.warn("hosts", staleHostsWarning(in.Process.StaleNames, in.Config.Members, in.Self.Name))
}

func (in *interpreter) exitWarning(silent bool) string {
	q, _ := in.Quorum()
	me, _ := q.Member(in.MemberID())
	exited := fmt.Sprintf("etcd has exited since it last answered (exits: %d); it said: %s", in.exits(), in.Process.LastOutput)
	switch h := in.m.health; {
	case in.seen.Read[Need{Reading: ReadWritable}] != nil:
		return "etcd does not answer, and its volume neither takes nor turns down a write; see 'dmesg' for a disk that hangs"
	case in.exits() <= 0 && !silent:
		return ""
	case in.exits() <= 0 && me.Learner:
		return "the new member does not answer until the leader has sent it the whole database; if its data directory is not growing, read etcd's log and check that the peer port is open both ways"
	case in.exits() <= 0:
		return "etcd should be running here and does not answer, although the others have quorum; read its log, and check that the peer port is open both ways and that all members trust the same CA"
	case in.exits() < lastingExits || in.CannotStart.Exists():
		return exited
	case h.database.Damage != "":
		return exited + "; its database is damaged (" + h.database.Damage + "), and it is replaced once the others have quorum without it"
	case h.database.Unread != "":
		return exited + "; its database cannot be read (" + h.database.Unread + "); mend that, or attach a blank volume"
	case h.inspected.IsZero():
		return exited + "; mend what it names"
	}
	return exited + "; no damage was found in its files, so mend what it names"
}

func (in *interpreter) watchSilence() {
	silent := map[record.ID]time.Time{}
	for _, q := range in.Quorums {
		for _, member := range q.Members {
			busy := in.Messages[member.Name].Turn.Busy == Defragmenting || member.ID == in.MemberID() && in.busy(Defragment)
			if _, answered := in.Probe(member.ID); answered || busy {
				continue
			}
			silent[member.ID] = cmp.Or(in.m.health.silentSince[member.ID], in.Now)
			if in.since(silent[member.ID]) >= in.Config.ReplaceAfter {
				in.Self.Dead = append(in.Self.Dead, member.ID)
			}
		}
	}
	in.m.health.silentSince = silent
}

func (in *interpreter) noteAcknowledged() {
	if len(in.Quorums) == 0 {
		return
	}
	indexes := map[record.ID]uint64{}
	for _, q := range in.Quorums {
		for _, member := range q.Members {
			index := in.m.health.acknowledged[member.ID]
			if probe, _ := in.Probe(member.ID); probe.Members != nil {
				index = max(index, probe.Index)
			}
			if index > 0 {
				indexes[member.ID] = index
			}
		}
	}
	in.m.health.acknowledged = indexes
}

// suspicion gathers what the WAL's identity does not show: that the data is out of date, damaged, or cannot be written.
func (in *interpreter) suspicion() Suspicion {
	h, seen := &in.m.health, in.seen
	s := Suspicion{Acknowledged: in.acknowledged(), Hashes: in.m.hashes.last, PeerHashes: in.peerHashes()}
	if s.Behind = in.disk.depth != Head && in.disk.wal.Index < s.Acknowledged; s.Behind {
		// The indexes were fetched after the WAL was read, and etcd may have run meanwhile.
		s.End, s.WAL = seen.WALAgain.Index, finding(seen.WALAgain.Damage, in.read(ReadWALAgain))
	}
	if h.checked = s.WAL.Unread == ""; in.Self.Serving {
		return s
	}
	if in.read(ReadWritable) == nil && seen.ReadOnly {
		s.ReadOnly = in.Place.DataDir
	}
	if (in.exits() >= suspectExits || h.recheck) && in.since(h.inspected) > inspectPause {
		if err := in.read(ReadDatabase); !seen.DatabaseInUse {
			h.database, h.inspected = finding(seen.Database, err), in.Now
		}
	}
	s.Database = h.database
	return s
}

func finding(damage string, err error) Finding {
	if err != nil {
		return Finding{Unread: err.Error()}
	}
	return Finding{Damage: damage}
}

// acknowledged is the highest index that this member is known to have stored.
func (in *interpreter) acknowledged() (index uint64) {
	id := in.MemberID()
	for _, message := range in.Messages {
		index = max(index, message.Acknowledged[id])
	}
	// The leader knows best, but asking costs a start some time. So it is asked only if no agent knows, or etcd fails.
	if depth := in.disk.depth; !in.Self.Serving && (depth == Whole || depth == Tail && index == 0) && in.read(ReadLeader) == nil {
		index = max(index, in.seen.Acknowledged)
	}
	if machine := in.disk.machine; machine != nil && machine.Volume.Launch.MemberID == id {
		index = max(index, machine.Index)
	}
	return max(index, in.m.health.acknowledged[id])
}

// delayStart keeps an etcd that exits from being started in a hot loop.
func (in *interpreter) delayStart() {
	h := &in.m.health
	if in.exits() <= 1 || !in.Base.has(StartEtcd) {
		return
	}
	if h.delayed != in.Process.Exits {
		h.delayed, h.startAt = in.Process.Exits, in.Now.Add(min(firstRestart<<min(in.exits()-1, 10), lastRestart))
	}
	in.startAt = h.startAt
}

// nudge adds an entry to the cluster's log while this member's etcd runs and does not answer.
// An etcd that has caught up from a snapshot takes itself for far behind until it has applied one
// more entry, and so cannot finish starting in a cluster that nobody writes to.
func (in *interpreter) nudge() {
	q, hasQuorum := in.Quorum()
	starting := hasQuorum && in.Base.Rule == RuleIntact && in.Self.Running && !in.Self.Serving
	if starting && in.since(in.m.etcd.started) >= alarmPause && in.since(in.m.health.nudged) >= alarmPause {
		in.m.health.nudged = in.Now
		in.begin(Task{Kind: Nudge, Routine: true, ClusterID: q.ClusterID})
	}
}
