package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Without a store, each member keeps VolumeSnapshots of them on its own data volume.
const (
	VolumeSnapshots     = 4
	volumeSnapshotEvery = time.Hour
	// volumeSnapshotStep lies between the members' first snapshots, since each hashes all of them.
	volumeSnapshotStep = time.Minute
)

// NothingOffMachine is what `status` says of a cluster that has no store.
const NothingOffMachine = "nothing is off the machine: each member keeps a few hourly snapshots on its own data volume, and they are lost with it; set backup.store"

type volumeSnapshotMemory struct {
	// of is the cluster that the rest is about.
	of string
	// last is when the newest was taken, listed when the volume was last looked at, and tried when a save last ended.
	last, listed, tried time.Time
	// voted is when the member was first seen to vote. A stall does not reset it, or one that often stalls would save none.
	voted time.Time
}

func (in *interpreter) savedOnVolume(r Result) {
	m := &in.m.onVolume
	if r.Key != m.of {
		return
	}
	in.m.hashes.alerted = in.m.hashes.alerted || r.Differs
	m.last, m.listed = latestOf(r.Snapshots, in.Now, volumeSnapshotEvery), in.Now
	if r.Kind == SaveOnVolume {
		// Even one that succeeded may have had to go again at once.
		m.tried = in.Now
	}
	if r.Err != nil {
		in.m.warn("volume snapshots", "no snapshot can be kept on the data volume: "+r.Err.Error()+"; the agent tries again within 15 minutes")
	} else if r.Kind == SaveOnVolume {
		in.m.warn("volume snapshots", "")
	}
}

// latestOf leaves out a snapshot from a clock that was fast, which must not put off the next.
func latestOf(all []time.Time, now time.Time, every time.Duration) (last time.Time) {
	for _, taken := range all {
		if taken.After(last) && taken.Sub(now) < every {
			last = taken
		}
	}
	return last
}

// planVolumeSnapshots keeps the schedule, and gives etcd back the room that it has come to need.
func (in *interpreter) planVolumeSnapshots() {
	m := &in.m.onVolume
	if in.Config.BackupEvery > 0 {
		*m = volumeSnapshotMemory{}
		in.m.warn("volume snapshots", "")
	}
	if in.DryRun || in.Self.Disk != Intact || in.busy(SaveOnVolume) {
		return
	}
	if of := fmt.Sprint(in.ClusterID()); m.of != of && in.Config.BackupEvery == 0 {
		*m = volumeSnapshotMemory{of: of}
	}
	if in.Voting() {
		m.voted = cmp.Or(m.voted, in.Now)
	}
	q, _ := in.Quorum()
	turn := slices.IndexFunc(q.Members, func(listed Member) bool { return listed.ID == in.MemberID() })
	mine := in.Config.BackupEvery == 0 && in.Voting() && in.since(m.voted) > time.Duration(1+turn)*volumeSnapshotStep && !in.changing()
	switch crowded := in.Space.Total > 0 && in.SpareRoom() == 0; {
	case crowded && in.since(in.m.trimmed) >= volumeSnapshotStep, mine && m.listed.IsZero():
		// Those from before a store was configured take room too.
		in.m.trimmed = in.Now
		in.begin(Task{Kind: TrimVolume, Key: m.of})
	case mine && in.since(m.last) >= volumeSnapshotEvery && in.since(m.tried) >= volumeSnapshotEvery/4:
		in.begin(Task{Kind: SaveOnVolume, Key: m.of})
	}
}

// DropsVolumeSnapshot reports whether the oldest of so many snapshots on a data volume must go.
// The last one stays until etcd needs its room now, and not only once the database has grown.
func (r Room) DropsVolumeSnapshot(count int) bool {
	return count > VolumeSnapshots || count > 1 && r.Spare(Lasting) == 0 || count == 1 && r.Spare(Replaced) == 0
}
