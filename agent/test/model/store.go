package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// The clusters that share the store, and run on machines outside the model.
const (
	drillID     record.ID = 0xd1211
	neighbourID record.ID = 0x0e16b
)

// revision stands for the data of a cluster that has taken so many snapshots.
func revision(generation int, snapshots uint8) int64 {
	return int64(generation)*1000 + int64(snapshots)
}

func (c *checker) stored(w *world, id record.ID) (decide.StoredCluster, bool) {
	for _, s := range c.stores.get(w.store).Clusters {
		if s.ClusterID == id {
			return s, true
		}
	}
	return decide.StoredCluster{}, false
}

// put replaces what the store holds of a cluster. Retention keeps only its latest snapshot.
func (c *checker) put(w *world, s decide.StoredCluster) {
	all := slices.DeleteFunc(slices.Clone(c.stores.get(w.store).Clusters), func(o decide.StoredCluster) bool { return o.ClusterID == s.ClusterID })
	next := decide.Store{Trace: decide.Yes, Detail: "a marker", Clusters: append(all, s)}
	slices.SortFunc(next.Clusters, func(a, b decide.StoredCluster) int { return cmp.Compare(a.ClusterID, b.ClusterID) })
	for _, s := range next.Clusters {
		next.Snapshots += len(s.Snapshots)
	}
	w.store = c.stores.add(next)
}

func withSnapshot(s decide.StoredCluster, count uint8) decide.StoredCluster {
	s.Snapshots = []decide.Snapshot{{Name: fmt.Sprintf("%s-%d", s.ClusterID, count), Revision: revision(s.Lineage.Generation, count)}}
	return s
}

func (c *checker) mayMark(w *world, i int) bool {
	n := &w.nodes[i]
	if !c.Store || !n.up || !n.running {
		return false
	}
	if _, marked := c.stored(w, c.ids.get(w.clusters[n.volume.wal.cluster].id)); marked {
		return false
	}
	m, listed := c.listing(w, i, n.volume.wal.cluster)
	return listed && !m.Learner && c.following(w, n.volume.wal.cluster).has(i)
}

// marking is all that the store's next contents follow from, so that they are worked out once.
type marking struct {
	store, record ref
	addresses     [maxNodes]uint8
}

func (c *checker) mark(w *world, i int) {
	c.tell("%s writes the marker to the backup store", name(i))
	key := marking{store: w.store, record: w.nodes[i].volume.record}
	for j := range c.Nodes {
		key.addresses[j] = w.nodes[j].address
	}
	if store, ok := c.markings[key]; ok {
		w.store = store
		return
	}
	rec := c.records.get(key.record)
	s := decide.StoredCluster{ClusterID: rec.Launch.ClusterID, Lineage: rec.Lineage}
	for j := range c.Nodes {
		s.PeerURLs = append(s.PeerURLs, w.peerURL(j))
	}
	c.put(w, s)
	c.markings[key] = w.store
}

// snapshot saves the serving cluster. A member that is away holds less than the snapshot does.
func (c *checker) snapshot(w *world) bool {
	k := &w.clusters[w.current]
	s, marked := c.stored(w, c.ids.get(k.id))
	followers := c.following(w, w.current)
	if !marked || followers == 0 {
		return false
	}
	k.snapshots++
	c.replicate(w, w.current, followers)
	s = withSnapshot(s, k.snapshots)
	c.put(w, s)
	c.tell("snapshot %s is saved", s.Snapshots[0].Name)
	return true
}

// share has a cluster on other machines write to the store: a restored copy of this one, or a stranger.
func (c *checker) share(w *world, fault Fault) bool {
	own, _ := c.stored(w, c.ids.get(w.clusters[w.current].id))
	if len(own.Snapshots) == 0 {
		return false
	}
	other := decide.StoredCluster{ClusterID: neighbourID, Lineage: record.Lineage{Generation: own.Lineage.Generation + 2}, PeerURLs: []string{"y0"}}
	story := "a cluster of the same name, %s, saves a snapshot to the same store"
	if fault == Drill {
		other = decide.StoredCluster{ClusterID: drillID, Lineage: own.Lineage.Next(own.ClusterID), PeerURLs: []string{"x0"}}
		other.Lineage.Start = record.Start{Proposal: "drill", ClusterID: own.ClusterID, Revision: own.Snapshots[0].Revision}
		story = "a spare machine restores the latest snapshot as cluster %s, and saves one of its own"
	}
	if _, again := c.stored(w, other.ClusterID); again {
		return false
	}
	c.put(w, withSnapshot(other, 1))
	c.tell("FAULT: "+story, other.ClusterID)
	return true
}

func findSnapshot(s decide.Store, name string) (decide.StoredCluster, bool) {
	for _, cluster := range s.Clusters {
		if len(cluster.Snapshots) > 0 && cluster.Snapshots[0].Name == name {
			return cluster, true
		}
	}
	return decide.StoredCluster{}, false
}

// onlyOwnHistory reports whether a snapshot of the serving cluster is there, and nothing that would make the agents ask.
func (c *checker) onlyOwnHistory(w *world) (snapshot, undisputed bool) {
	own, _ := c.stored(w, c.ids.get(w.clusters[w.current].id))
	for _, s := range c.stores.get(w.store).Clusters {
		remembered := func(n node) bool {
			rec := c.records.get(n.volume.record)
			return rec.Launch.ClusterID == s.ClusterID || slices.Contains(rec.Lineage.Ancestors, s.ClusterID)
		}
		anyMemory := slices.ContainsFunc(w.nodes[:], func(n node) bool { return c.records.get(n.volume.record).Launched() })
		if s.ClusterID != neighbourID && (anyMemory || s.ClusterID == drillID) && !slices.ContainsFunc(w.nodes[:], remembered) {
			return len(own.Snapshots) > 0, false
		}
	}
	return len(own.Snapshots) > 0, true
}

// checkSource holds a seed to its own history, and to what the operator was shown.
func (c *checker) checkSource(w *world, i int, o op) {
	from := "the data on " + name(i)
	if o.snapshot != "" {
		from = "snapshot " + o.snapshot
	}
	asked := false
	for _, n := range w.nodes {
		req := c.requests.get(n.shown)
		if n.shown == 0 || req.Token != o.proposal {
			continue
		}
		asked = true
		switch {
		case o.fromSurvivor && slices.Contains(req.Shown.Holders, name(i)):
		case o.snapshot != "" && (o.snapshot == req.Source.Snapshot || o.snapshot == req.Shown.Fallback.Name):
		case o.named && req.Source.File != "":
		default:
			c.breaks("law 12: %s builds the new cluster from %s, which the operator was not shown", name(i), from)
		}
	}
	if s, _ := findSnapshot(c.stores.get(w.store), o.snapshot); s.ClusterID == drillID || s.ClusterID == neighbourID {
		c.breaks("own history: %s builds the new cluster from %s, which another cluster took", name(i), from)
	}
	log := w.nodes[i].volume.wal
	if k := w.clusters[log.cluster]; o.fromSurvivor && !asked && !w.misled && log.snapshots < k.snapshots {
		c.breaks("lost writes: %s builds the new cluster from its own data although the store holds a later snapshot", name(i))
	}
}
