package member

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/cluster"
	"github.com/etcdboot/etcdboot/agent/internal/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// suspectData finds what the files alone do not show: that they are out of date, or keep killing etcd.
func (m *Member) suspectData(ctx context.Context, v *View) record.Damage {
	mark := m.acknowledged(ctx, v)
	m.health.checked = true
	if v.disk.depth != datadir.Head && v.disk.wal.Index < mark {
		// The marks were fetched after the WAL was read, and etcd may have run meanwhile.
		if w, err := m.Dir.ReadWAL(datadir.Whole, v.disk.serial); err == nil && w.Damage == "" && w.Index < mark {
			return record.Damage{Readable: true, Reason: fmt.Sprintf("the data is out of date: its WAL ends at index %d, and this member has acknowledged %d", w.Index, mark)}
		}
	}
	// Exits count only from when another cause was last seen, or one that has just ended would condemn the data.
	exits := v.Process.Exits
	if exits > m.health.exitsWhenWell && !m.onlyDataIsToBlame(v) {
		m.health.exitsExplained = exits
	}
	if exits -= max(m.health.exitsWhenWell, m.health.exitsExplained); exits >= fatalExits && m.Runtime.Prove(ctx, v.Spec) == nil {
		return record.Damage{Reason: fmt.Sprintf("the last working etcd died on it %d times in a row: %s", exits, v.Process.LastOutput)}
	}
	return record.Damage{}
}

// acknowledged is the highest index that this member is known to have stored.
func (m *Member) acknowledged(ctx context.Context, v *View) (mark uint64) {
	id := v.memberID()
	for _, message := range v.Messages {
		mark = max(mark, message.Marks[id])
	}
	// The leader knows best, but asking costs a start some time. So it is asked only if no agent knows, or etcd fails.
	if !v.Facts.Self.Serving && (v.disk.depth == datadir.Whole || v.disk.depth == datadir.Tail && mark == 0) {
		mark = max(mark, m.askLeader(ctx, v))
	}
	if machine := v.disk.machine; machine != nil && machine.Volume.Launch.MemberID == id {
		mark = max(mark, machine.Index)
	}
	return max(mark, m.health.marks[id])
}

func (m *Member) askLeader(ctx context.Context, v *View) uint64 {
	q, _ := v.Quorum()
	i := slices.IndexFunc(v.Probes, func(p cluster.Probe) bool { return p.ClusterID == q.ClusterID && p.Leader == p.MemberID })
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

// onlyDataIsToBlame rules out every other cause of a crash loop that can be checked.
func (m *Member) onlyDataIsToBlame(v *View) bool {
	rec := v.Facts.Self.Record
	q, hasQuorum := v.Quorum()
	me, listed := q.Member(rec.Launch.MemberID)
	if !hasQuorum || !listed || me.Learner || q.CanRemove(me.ID) != nil {
		return false
	}
	// Whoever sends SIGKILL, an operator or the kernel out of memory, it is not the data.
	if v.Process.Killed || v.Space.Free < roomToStart || m.PKI.Usable() != nil {
		return false
	}
	// The ports cannot be tried while a supervisor keeps starting etcd on them.
	if strings.Contains(v.Process.LastOutput, "address already in use") || !v.Process.Active && slices.ContainsFunc(slices.Concat(v.Spec.ListenPeerURLs, v.Spec.ListenClientURLs, []string{v.Spec.MetricsURL}), portIsTaken) {
		return false
	}
	return m.programs.isLastWorking(v)
}

func portIsTaken(listenURL string) bool {
	_, address, ok := strings.Cut(listenURL, "://")
	if !ok {
		return false
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return true
	}
	_ = listener.Close()
	return false
}
