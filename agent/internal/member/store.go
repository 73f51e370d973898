package member

import (
	"context"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/backup"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

const (
	storeTimeout = 5 * time.Second
	// storeFreshness is how long one answer serves a loop that turns many times a second.
	storeFreshness = 2 * time.Second
)

type storeMemory struct {
	facts decide.Store
	asked time.Time
}

// readStore asks the backup store, but only where a founding or a recovery is in question.
func (m *Member) readStore(ctx context.Context, v View) decide.Store {
	switch {
	case m.Cluster.Backup == nil:
		return decide.Store{Trace: decide.No}
	case m.StoreErr != nil:
		return decide.Store{Detail: m.StoreErr.Error()}
	case m.daemon() && !storeMatters(v.Facts):
		return decide.Store{Detail: "it was not asked"}
	case time.Since(m.store.asked) < storeFreshness:
		return m.store.facts
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	facts := decide.Store{Trace: decide.No}
	if trace, err := m.Store.Trace(ctx); err != nil {
		facts = decide.Store{Detail: err.Error()}
	} else if trace.Found {
		facts = decide.Store{
			Trace: decide.Yes, Detail: trace.What, Snapshots: trace.Snapshots,
			ClusterID: record.ID(trace.Origin.ClusterID), Lineage: lineageOf(trace.Origin),
		}
	}
	m.store = storeMemory{facts, time.Now()}
	return facts
}

func storeMatters(f decide.Facts) bool {
	self := f.Self
	switch {
	case f.Request.Command == record.Recover, self.Record.Order.Exists():
		return true
	case len(f.Quorums) > 0, f.External, self.Disk == decide.Unavailable:
		return false
	case self.Disk != decide.Intact, self.Record.Superseded:
		return true
	}
	// An intact member starts first, and asks only if its peers give cause.
	moved := !slices.ContainsFunc(self.Record.Members, func(m record.Member) bool { return m.PeerURL == self.PeerURL })
	return moved && self.Running || slices.ContainsFunc(f.Peers, func(p decide.Peer) bool {
		return p.Agent != nil && (p.Agent.Disk == decide.Lost || p.Agent.Disk == decide.Blank && len(p.Agent.Record.Charters) == 0) && self.Running
	})
}

// Origin is how the backup store knows the cluster of a record.
func Origin(rec record.Volume) backup.Origin {
	origin := backup.Origin{ClusterID: uint64(rec.Launch.ClusterID), Generation: rec.Lineage.Generation, Floor: rec.Lineage.Floor}
	for _, id := range rec.Lineage.Ancestors {
		origin.Ancestors = append(origin.Ancestors, uint64(id))
	}
	return origin
}

func lineageOf(origin backup.Origin) record.Lineage {
	lineage := record.Lineage{Generation: origin.Generation, Floor: origin.Floor}
	for _, id := range origin.Ancestors {
		lineage.Ancestors = append(lineage.Ancestors, record.ID(id))
	}
	return lineage
}
