package decide

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

const (
	// defaultQuota is etcd's own.
	defaultQuota = 2 << 30
	// leastGain is not worth a pause while the quota is far off.
	leastGain = 128 << 20
)

// Quota is the size at which an etcd with these flags raises NOSPACE. It is negative if there is none.
func Quota(flags map[string]string) int64 {
	if quota, _ := strconv.ParseInt(flags["quota-backend-bytes"], 0, 64); quota != 0 {
		return quota
	}
	return defaultQuota
}

// Database is one member's.
type Database struct {
	Member string
	// InUse is what a defragmentation would leave of Size.
	Size, InUse, Quota int64
}

// hasRoom reports whether the database is far enough below its quota for writes to go on a while.
func (d Database) hasRoom() bool { return d.Quota < 0 || d.Size <= d.Quota/10*9 }

// couldHaveRoom reports whether a defragmentation would surely make room. It leaves somewhat more than is in use.
func (d Database) couldHaveRoom() bool { return d.InUse <= d.Quota/10*8 }

// LooksFull reports whether only deleting data, or a larger quota, can make room.
func (d Database) LooksFull() bool { return !d.hasRoom() && !d.couldHaveRoom() }

// DefragPays reports whether a defragmentation is worth the member's pause.
func (d Database) DefragPays(noSpace bool) bool {
	gain := d.Size - d.InUse
	switch {
	case d.InUse <= 0:
		return false
	case gain >= leastGain && gain >= d.InUse:
		return true
	case d.Quota < 0:
		return false
	case noSpace && !d.hasRoom() && d.couldHaveRoom():
		return true
	}
	return d.Size > d.Quota/10*8 && gain >= d.Quota/4
}

// AlarmKind is the kind of an alarm, by etcd's name for it.
type AlarmKind string

// The kinds that etcd raises.
const (
	NoSpace AlarmKind = "NOSPACE"
	Corrupt AlarmKind = "CORRUPT"
)

// Alarm is one of etcd's alarms. Member is 0 if etcd could not tell which is at fault.
type Alarm struct {
	Member record.ID
	Kind   AlarmKind
}

// JudgeAlarm says why an alarm must stay and what to do about it, or "" if it may be disarmed.
// It takes a linearizable member list, and the databases of the members that answer.
func JudgeAlarm(a Alarm, members []record.Member, databases []Database) string {
	listed := slices.IndexFunc(members, func(m record.Member) bool { return m.ID == a.Member })
	switch {
	case a.Kind == NoSpace:
		// It stops writes on all members, so all must have room, whichever raised it.
		return lackOfRoom(databases)
	case a.Kind != Corrupt:
		return fmt.Sprintf("etcd has raised the alarm %s, which this agent does not know; see 'etcdboot etcdctl alarm list'", a.Kind)
	case a.Member == 0:
		return "etcd has raised a CORRUPT alarm, and cannot tell which member differs; compare 'etcdboot etcdctl endpoint hashkv --cluster', " +
			"run 'etcdboot reclone' on each bad member, then 'etcdboot etcdctl alarm disarm'; or restore with 'etcdboot recover --snapshot'"
	case listed >= 0:
		return fmt.Sprintf("etcd has raised a CORRUPT alarm for %s, whose data differs from the others'; run 'etcdboot reclone' on %[1]s, and the alarm goes with the old member", members[listed].Label())
	}
	return ""
}

func lackOfRoom(databases []Database) string {
	const alarm = "etcd has raised a NOSPACE alarm, and takes no writes: "
	for _, d := range databases {
		if d.LooksFull() {
			return fmt.Sprintf(alarm+"the data of %s fills its quota of %s; delete keys and run 'etcdboot etcdctl compact', or raise etcd.flags.quota-backend-bytes; the agents then defragment and clear the alarm",
				d.Member, text.Bytes(d.Quota))
		}
	}
	for _, d := range databases {
		if !d.hasRoom() {
			return alarm + d.Member + " has yet to be defragmented, which its agent does; without one, run 'etcdboot etcdctl defrag' on it"
		}
	}
	return ""
}
