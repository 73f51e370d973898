package model

import (
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// checkServing is called when a cluster acknowledges writes.
func (c *checker) checkServing(w *world, k clusterRef) {
	if k == w.current {
		return
	}
	now := &w.clusters[k]
	id := c.ids.get(now.id)
	if now.served {
		if !w.misled {
			c.breaks("law 2: cluster %s acknowledges writes although cluster %s has replaced it", id, c.ids.get(w.clusters[w.current].id))
		}
		return
	}
	c.tell("    cluster %s has quorum for the first time, and acknowledges writes", id)
	for earlier, old := range w.clusters {
		if !old.served || now.seed || (w.misled && old.seed) {
			continue
		}
		if trace := c.traceOf(w, clusterRef(earlier)); trace != "" {
			c.breaks("law 2: cluster %s was founded although %s shows that there was cluster %s", id, trace, c.ids.get(old.id))
		}
	}
	// Once every trace of a cluster is gone, the next is a new beginning.
	anew := w.current == 0 || (!w.clusters[now.source].served && c.traceOf(w, w.current) == "")
	if now.seed && !now.acceptLoss && !anew && (now.lossy || now.source != w.current) && !w.misled {
		c.breaks("lost writes: cluster %s lacks acknowledged writes, and nobody accepted that", id)
	}
	now.served, now.lossy, now.acceptLoss, now.source = true, false, false, 0
	w.current = k
}

// checkSuccessors is called when the agents have nothing more to do. A wrong --lost is no excuse here:
// a member that can hear of a cluster recovered from its own has had the time to stop.
func (c *checker) checkSuccessors(w *world) {
	for i := range c.Nodes {
		n := &w.nodes[i]
		old := c.ids.get(w.clusters[n.volume.wal.cluster].id)
		for j := range int(n.slots) {
			if n.running && slices.Contains(c.records.get(w.nodes[j].volume.record).Lineage.Ancestors, old) {
				c.breaks("law 2: %s goes on serving cluster %s although %s tells of one recovered from it", name(i), old, name(j))
			}
		}
	}
}

// checkSeed is called when a seed is built. Each generation has its own range of revisions.
func (c *checker) checkSeed(w *world, i int, seed *cluster) {
	if seed.ran != 0 {
		c.breaks("law 3: %s builds a seed with the token of one that has run", name(i))
	}
	for k, old := range w.clusters {
		if !old.served || old.generation < seed.generation || w.misled {
			continue
		}
		if trace := c.traceOf(w, clusterRef(k)); trace != "" {
			c.breaks("law 3: the seed is of no later generation than cluster %s, which %s shows, so revisions repeat", c.ids.get(old.id), trace)
		}
	}
}

// traceOf names something that still tells of a cluster.
func (c *checker) traceOf(w *world, k clusterRef) string {
	id := c.ids.get(w.clusters[k].id)
	if _, marked := c.stored(w, id); marked {
		return "the backup store"
	}
	for i := range c.Nodes {
		n := &w.nodes[i]
		if n.volume.wal.cluster == k {
			return "the data on " + name(i)
		}
		for _, rec := range []record.Volume{c.records.get(n.volume.record), c.records.get(n.root)} {
			if rec.Launch.ClusterID == id || slices.Contains(rec.Lineage.Ancestors, id) {
				return "the record of " + name(i)
			}
		}
		// Earlier bootstrap proposals count too, or an agent could excuse a founding by storing its bootstrap proposal.
		for _, bootstrap := range c.records.get(n.volume.record).Bootstraps {
			if bootstrap.ClusterID() == id {
				return "the charter on " + name(i)
			}
		}
	}
	return ""
}

func (c *checker) checkStart(w *world, i int) {
	log := w.nodes[i].volume.wal
	if log.started {
		return
	}
	k, id := &w.clusters[log.cluster], c.ids.get(log.member)
	if position(c.lists.get(k.ran), id) >= 0 {
		c.breaks("law 3: member %s starts on %s with a log that is not the one it ran on", id, name(i))
	}
	k.ran = c.changed(listChange{list: k.ran, out: id, in: record.Member{ID: id}})
}

func (c *checker) checkSetAside(w *world, i int) {
	n := &w.nodes[i]
	if !n.volume.wal.exists() {
		return
	}
	staged := n.volume.staged
	switch m, listed := c.listing(w, i, w.current); {
	case n.running:
		c.breaks("law 4: %s sets data aside under a running etcd", name(i))
	case !staged.exists() || c.ids.get(staged.member) != c.records.get(n.volume.record).Launch.MemberID:
		c.breaks("law 4: %s sets data aside with no replacement staged and recorded", name(i))
	case listed && !m.Learner && !w.clusters[staged.cluster].seed && !w.misled:
		c.breaks("law 4: %s sets aside the data of member %s, which still has a vote", name(i), m.ID)
	}
}

// checkQuorumKept is called after an agent's effect on a cluster that had quorum.
func (c *checker) checkQuorumKept(w *world, i int, o op) {
	if c.following(w, w.current) == 0 {
		c.breaks("law 5: the cluster had quorum until %s went on to %s", name(i), o.text)
	}
}

// informed are the nodes whose record has the cluster's present voters.
func (c *checker) informed(w *world, k clusterRef) (nodes nodeSet) {
	voters := func(list []record.Member) []record.Member {
		return slices.DeleteFunc(slices.Clone(list), func(m record.Member) bool { return m.Learner })
	}
	same := func(a, b record.Member) bool { return a.ID == b.ID && a.PeerURL == b.PeerURL }
	for i := range c.Nodes {
		recorded := c.records.get(w.nodes[i].volume.record).Members
		if len(recorded) == 0 || slices.EqualFunc(voters(recorded), voters(c.lists.get(w.clusters[k].list)), same) {
			nodes |= 1 << i
		}
	}
	return nodes
}

// checkBestSource holds a recovery to the latest voter's data, even where loss is accepted.
func (c *checker) checkBestSource(w *world, seed int, o op) {
	if w.misled || w.current == 0 {
		return
	}
	chosen, fromSurvivor := w.nodes[seed].volume.wal, o.fromSurvivor
	stored, _ := findSnapshot(c.stores.get(w.store), o.snapshot)
	if from := w.clusters[chosen.cluster]; fromSurvivor && from.seed && !from.served {
		return
	}
	for i := range c.Nodes {
		log := w.nodes[i].volume.wal
		rec := c.records.get(w.nodes[i].volume.record)
		_, listed := c.listing(w, i, w.current)
		if !listed || log.behind == unfilled || rec.Left || rec.Invalidated.Reason != "" && !rec.Invalidated.Readable && w.ruined || c.ids.get(log.member) != rec.Launch.MemberID ||
			!slices.Contains(voterIDs(c.lists.get(log.list)), c.ids.get(log.member)) {
			continue
		}
		if k := w.clusters[w.current]; stored.ClusterID == c.ids.get(k.id) && log.snapshots < k.snapshots {
			// The snapshot is the later.
			continue
		}
		if !fromSurvivor || chosen.cluster != w.current || log.behind < chosen.behind {
			c.breaks("lost writes: %s builds the new cluster although %s holds later data", name(seed), name(i))
		}
	}
}

// unhealthy says what keeps a quiet world from being one whole cluster.
func (c *checker) unhealthy(w *world) string {
	followers := c.following(w, w.current)
	if followers == 0 {
		return "there is no quorum"
	}
	members := 0
	for i := range c.Nodes {
		n := &w.nodes[i]
		m, _ := c.listing(w, i, w.current)
		switch {
		case n.volume.request != 0:
			return "the request on " + name(i) + " stays open"
		case n.slots == 0, c.records.get(n.volume.record).Left && !n.running, w.size > 0 && i >= int(w.size) && !n.running:
		case !followers.has(i) || m.Learner || m.PeerURL != w.peerURL(i):
			return name(i) + " is not a voter at its address"
		default:
			members++
		}
	}
	if len(c.lists.get(w.clusters[w.current].list)) != members {
		return "the cluster lists a member that does not run"
	}
	return ""
}

// mayWait reports whether agents are right to leave a cluster without quorum to the operator:
// a majority of its copies is gone, and what remains is not known to be enough.
func (c *checker) mayWait(w *world) bool {
	k := w.current
	for later := k + 1; later <= maxClusters; later++ {
		// Agents cannot know that a cluster whose disks are gone never served.
		if w.clusters[later].id != 0 {
			k = later
		}
	}
	voters := voterIDs(c.lists.get(w.clusters[k].list))
	copies, ordered, doubt := 0, false, k != w.current || c.DNS
	for i := range c.Nodes {
		n := &w.nodes[i]
		rec := c.records.get(n.volume.record)
		if m, ok := c.listing(w, i, k); ok && !m.Learner && n.volume.wal.volume == n.volumes && rec.Invalidated.Reason == "" {
			copies++
			// What it holds may not show that it is enough.
			doubt = doubt || n.volume.wal.list != w.clusters[k].list
		}
		// A blank disk at another address does not show that the old one is gone.
		ordered = ordered || rec.Proposal.Exists()
		doubt = doubt || ordered || (n.address > 0 && n.volume.wal.cluster != k)
	}
	snapshot, undisputed := c.onlyOwnHistory(w)
	switch {
	case !undisputed && (ordered || copies <= len(voters)/2 || w.moved()):
		return true
	case k == 0:
		// Nothing was ever launched, but a bootstrap proposal whose disks are gone might have been.
		return slices.ContainsFunc(w.nodes[:], func(n node) bool { return n.disks > 1 })
	case copies > len(voters)/2:
		return ordered && (w.stoppedOnPurpose || !c.AutoRecover)
	case c.informed(w, k).size() < c.Nodes && !ordered:
		return true
	case c.AutoRecover && !c.DNS && !w.moved():
		// No snapshot holds the data of a cluster that the operator restored from a file, and that never served.
		return copies == 0 && (!snapshot || k != w.current && w.lossAccepted)
	}
	return doubt || copies <= len(voters)-(len(voters)/2+1)
}
