package member

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	// lastingExits is how many exits in a row will not end without an operator.
	lastingExits = 4
	// listSettleTime is how long etcd's own list must stand still before it is believed without quorum.
	listSettleTime = 500 * time.Millisecond
)

// healthMemory is what the loop has seen over time.
type healthMemory struct {
	// silentSince holds the listed members that have not answered while a quorum has.
	silentSince map[record.ID]time.Time
	// marks are raft indexes that members' WALs have been seen to reach.
	marks map[record.ID]uint64
	// checked is true once the WAL has been held against the marks.
	checked bool
	// recheck asks for the whole WAL to be read on the next turn; recheckedAt is when it last was.
	recheck     bool
	recheckedAt time.Time
	// exitsWhenWell is the runtime's count of exits when etcd last answered.
	exitsWhenWell int
	// inspected is the last look at the database of an etcd that keeps failing.
	inspected    inspection
	hashes       hashWatch
	votingSince  time.Time
	localMembers listSeen
}

func (h *healthMemory) votedFor(d time.Duration) bool {
	return !h.votingSince.IsZero() && time.Since(h.votingSince) > d
}

type listSeen struct {
	members []record.Member
	since   time.Time
}

// judgeHealth adds the facts that take more than one look.
func (m *Member) judgeHealth(ctx context.Context, v *View) {
	f := &v.Facts
	if m.daemon() {
		f.Self.Dead = m.watchSilence(v)
		m.watchHashes(ctx, v)
	}
	if probe, ok := v.Probe(v.memberID()); (ok && probe.Answers()) || f.Self.Disk != decide.Intact {
		m.health.exitsWhenWell, m.health.inspected = v.Process.Exits, inspection{}
	}
	var obstacle decide.Obstacle
	if f.Self.Disk == decide.Intact && !f.Staged && !f.External {
		var damage record.Damage
		if damage, obstacle = decide.Condemn(*f, m.suspectData(ctx, v)); damage.Reason != "" {
			// The evidence may not outlive this agent or its peers, so the verdict is recorded.
			v.disk.State, v.disk.Damage, v.disk.Record.Condemned, v.disk.Unrecorded = decide.Lost, damage, damage, true
			running := f.Self.Running
			v.adoptDisk()
			f.Self.Running, m.health.exitsWhenWell = running, v.Process.Exits
		}
	}
	// Where a supervisor keeps starting etcd, no plan waits for the obstacle, so only the warning shows it.
	if f.CannotStart = obstacle; obstacle.Exists() {
		m.warn("data", obstacle.Reason+"; "+obstacle.Next)
	} else {
		m.warn("data", "")
	}
	m.noteMarks(v)
	warning := ""
	if exits := v.Process.Exits - m.health.exitsWhenWell; exits > 0 {
		warning = fmt.Sprintf("etcd has exited %d times since it last answered; it said: %s", exits, v.Process.LastOutput)
		if exits >= lastingExits && !obstacle.Exists() {
			warning += "; " + m.health.inspected.advice()
		}
	}
	// The kubelet reports no exits, so a crash loop under it shows only as silence.
	silent := f.Self.Disk == decide.Intact && f.Self.Running && slices.Contains(f.Self.Dead, f.Self.Record.Launch.MemberID)
	if m.health.recheck = silent && time.Since(m.health.recheckedAt) > m.Cluster.ReplaceAfter; m.health.recheck {
		m.health.recheckedAt = time.Now()
	}
	q, _ := v.Quorum()
	switch me, _ := q.Member(v.memberID()); {
	case !silent || warning != "":
	case me.Learner:
		warning = "the new member does not answer until the leader has sent it the whole database; if its data directory is not growing, read etcd's log and check that the peer port is open both ways"
	default:
		warning = "etcd is meant to run here and does not answer, although the others have quorum; read its log, and if its data is at fault run 'etcdboot reclone'"
	}
	m.warn("exits", warning)
	m.warn("runtime", v.Process.Warning)
}

func (m *Member) watchSilence(v *View) (dead []record.ID) {
	silent := map[record.ID]time.Time{}
	for _, q := range v.Facts.Quorums {
		for _, member := range q.Members {
			if _, answered := v.Probe(member.ID); answered || v.Messages[member.Name].Turn.Busy == decide.Defragmenting {
				continue
			}
			since, known := m.health.silentSince[member.ID]
			if !known {
				since = time.Now()
			}
			silent[member.ID] = since
			if time.Since(since) >= m.Cluster.ReplaceAfter {
				dead = append(dead, member.ID)
			}
		}
	}
	m.health.silentSince = silent
	return dead
}

func (m *Member) noteMarks(v *View) {
	if len(v.Facts.Quorums) == 0 {
		return
	}
	marks := map[record.ID]uint64{}
	for _, q := range v.Facts.Quorums {
		for _, member := range q.Members {
			if mark := m.health.marks[member.ID]; mark > 0 {
				marks[member.ID] = mark
			}
			if probe, ok := v.Probe(member.ID); ok && probe.Members != nil {
				marks[member.ID] = max(marks[member.ID], probe.Index)
			}
		}
	}
	m.health.marks = marks
}
