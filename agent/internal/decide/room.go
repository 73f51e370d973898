package decide

const (
	// walSegment is the size to which etcd preallocates each file of its log.
	walSegment = 64 << 20
	// walToRun is for the next two files, and a little more.
	walToRun = 2*walSegment + 16<<20
	// walToGrow takes a new member's two files to the five that etcd keeps and the one that it prepares.
	walToGrow = 4 * walSegment
)

// Room is a filesystem that the agent wants to write to.
type Room struct {
	Free, Total int64
	// Tenants are the members whose data may lie on it.
	Tenants []Tenant
}

// Tenant is the size of a member's database, and the quota up to which it may grow. A negative quota is none.
type Tenant struct{ Database, Quota int64 }

// Stay is how long a file of the agent's takes room.
type Stay int

// The stays.
const (
	// Lasting files pile up, as a store's snapshots do.
	Lasting Stay = iota
	// Replaced files give way to the next of their kind, as a kept binary does.
	Replaced
)

// Reserve is how much must stay free for etcd. It always needs more of its log, and a second copy of its database:
// for a defragmentation, or from the leader. Files that pile up also leave it room to reach its quota,
// which counts for a quarter of the filesystem at most, or a small disk could hold no backup at all.
func (r Room) Reserve(stay Stay) (reserve int64) {
	var copies, quotas int64
	for _, t := range r.Tenants {
		if t.Quota < 0 {
			t.Quota = r.Total
		}
		copies, quotas = copies+t.Database, quotas+min(t.Quota, r.Total)
	}
	members := int64(len(r.Tenants))
	if stay == Replaced {
		return members*walToRun + copies
	}
	return members*walToGrow + max(copies, min(quotas, r.Total/4))
}

// Spare is how much the agent may write.
func (r Room) Spare(stay Stay) int64 { return max(0, r.Free-r.Reserve(stay)) }

// HoldsScratch reports whether a snapshot may be unpacked here to be checked.
// It gets half of what is spare, since the snapshot itself may be on its way to the same filesystem.
func (r Room) HoldsScratch(size int64) bool { return size <= r.Spare(Lasting)/2 }
