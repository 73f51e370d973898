package member

import (
	"context"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
)

const (
	// suspectExits is how many exits in a row are worth a look at the database, which holds up the next start.
	suspectExits = 2
	// inspectPause lies between such looks.
	inspectPause = time.Minute
)

// inspection is a look at the whole database.
type inspection struct {
	decide.Finding
	at time.Time
}

func (i inspection) advice() string {
	switch {
	case i.Damage != "":
		return "its database is damaged (" + i.Damage + "), and it is replaced once the others have quorum without it"
	case i.Unread != "":
		return "its database cannot be read (" + i.Unread + "); mend that, or attach a blank volume"
	case i.at.IsZero():
		return "mend what it names"
	}
	return "no damage was found in its files, so mend what it names; only if that is its data, run 'etcdboot reclone'"
}

// suspectData gathers what the WAL's identity does not show: that the data is out of date, damaged, or cannot be written.
func (m *Member) suspectData(ctx context.Context, v *View) decide.Suspicion {
	s := decide.Suspicion{Acknowledged: m.acknowledged(ctx, v), Hashes: m.health.hashes.last, PeerHashes: v.peerHashes()}
	if s.Behind = v.disk.depth != decide.Head && v.disk.wal.Index < s.Acknowledged; s.Behind {
		// The marks were fetched after the WAL was read, and etcd may have run meanwhile.
		w, err := m.readWAL(decide.Whole, v.disk.serial)
		s.End, s.WAL = w.Index, finding(w.Damage, err)
	}
	m.health.checked = s.WAL.Unread == ""
	if v.Facts.Self.Serving {
		return s
	}
	if m.Dir.ReadOnly() {
		s.ReadOnly = m.Cluster.DataDir
	}
	last := &m.health.inspected
	failing := v.Process.Exits-m.health.exitsWhenWell >= suspectExits || m.health.recheck
	if failing && time.Since(last.at) > inspectPause {
		if damage, inUse, err := m.Dir.InspectDatabase(v.Spec.Program.Version); !inUse {
			*last = inspection{finding(damage, err), time.Now()}
		}
	}
	s.Database = last.Finding
	return s
}

func finding(damage string, err error) decide.Finding {
	if err != nil {
		return decide.Finding{Unread: err.Error()}
	}
	return decide.Finding{Damage: damage}
}

// acknowledged is the highest index that this member is known to have stored.
func (m *Member) acknowledged(ctx context.Context, v *View) (mark uint64) {
	id := v.memberID()
	for _, message := range v.Messages {
		mark = max(mark, message.Marks[id])
	}
	// The leader knows best, but asking costs a start some time. So it is asked only if no agent knows, or etcd fails.
	if !v.Facts.Self.Serving && (v.disk.depth == decide.Whole || v.disk.depth == decide.Tail && mark == 0) {
		mark = max(mark, m.askLeader(ctx, v))
	}
	if machine := v.disk.machine; machine != nil && machine.Volume.Launch.MemberID == id {
		mark = max(mark, machine.Index)
	}
	return max(mark, m.health.marks[id])
}

func (m *Member) askLeader(ctx context.Context, v *View) uint64 {
	q, _ := v.Quorum()
	i := slices.IndexFunc(v.Probes, func(p decide.Probe) bool { return p.ClusterID == q.ClusterID && p.Leader == p.MemberID })
	if i < 0 {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	index, err := m.Etcd.Acknowledged(ctx, v.Probes[i], v.memberID())
	if err != nil {
		m.log.Debug("the leader does not say how far this member was", "error", err)
		return 0
	}
	return index
}
