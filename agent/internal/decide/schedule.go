package decide

import (
	"fmt"
	"time"
)

// storeRetry paces calls to a store that fails.
const storeRetry = 10 * time.Second

// storeRecheck is how soon the leader notices that the latest snapshot has gone.
const storeRecheck = time.Minute

// backupMemory keeps the snapshot schedule, which lives in the store's own listing and so survives a change of leader.
type backupMemory struct {
	// of is the store and the cluster that the rest is about, and marked whether the one knows of the other.
	of     string
	marked bool
	// last is when the newest snapshot was taken, and due when the store is next worth a look.
	last, due time.Time
	// checked is when the store last answered.
	checked time.Time
	// revision is that of the best snapshot, or 0.
	revision int64
	// listed is true from a listing until the look that acts on it.
	listed, failed bool
	// otherKeys makes a snapshot due: the old key may be lost, and with it every change since the last one.
	otherKeys bool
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
	b.marked, b.listed, b.last, b.revision = true, r.Kind == CheckStore, latestOf(r.Snapshots, in.Now, every), r.Revision
	b.checked, b.otherKeys = in.Now, r.OtherKeys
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
	case listed && in.leads() && (in.since(b.last) >= c.BackupEvery || in.streamLacksBase() || b.otherKeys):
		in.begin(Task{Kind: SaveSnapshot, Key: b.of})
	case listed:
		in.m.warn("backup", "")
	case in.busy(SaveSnapshot):
	case in.streamLacksBase() && in.since(in.m.stream.rooted) >= in.snapshotPause():
		in.m.stream.rooted = in.Now
		fallthrough
	case !in.Now.Before(b.due), in.leads() && b.due.Equal(b.last.Add(c.BackupEvery)) && in.since(b.checked) >= storeRecheck:
		in.begin(Task{Kind: CheckStore, Key: b.of, Mark: !b.marked})
	}
}

// snapshotPause lies between tries at a snapshot. Each may hash every member's database.
func (in *interpreter) snapshotPause() time.Duration {
	return min(storeRetry*time.Duration(1+in.databaseInUse()>>26), in.Config.BackupEvery)
}
