package model

import (
	"math/bits"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// nodeSet has a bit for each node.
type nodeSet uint8

func (s nodeSet) has(i int) bool { return s&(1<<i) != 0 }
func (s nodeSet) size() int      { return bits.OnesCount8(uint8(s)) }

func position(list []record.Member, id record.ID) int {
	for i := range list {
		if list[i].ID == id {
			return i
		}
	}
	return -1
}

func voterIDs(list []record.Member) []record.ID {
	var ids []record.ID
	for _, m := range list {
		if !m.Learner {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// listing is the entry that a cluster's list has for the log on a node.
func (c *checker) listing(w *world, i int, k clusterRef) (record.Member, bool) {
	if log := w.nodes[i].volume.wal; log.cluster == k && log.exists() {
		list := c.lists.get(w.clusters[k].list)
		if at := position(list, c.ids.get(log.member)); at >= 0 {
			return list[at], true
		}
	}
	return record.Member{}, false
}

// following returns the nodes whose etcd follows a leader of the cluster: none without quorum.
// A leader needs the latest log and a majority. Two members can talk if they are on one
// side of the partition, and one of them is where the list says it is.
func (c *checker) following(w *world, k clusterRef) nodeSet {
	var running, voting, findable, apart nodeSet
	for i := range c.Nodes {
		if !w.nodes[i].running {
			continue
		}
		if m, ok := c.listing(w, i, k); ok {
			running |= 1 << i
			if !m.Learner {
				voting |= 1 << i
			}
			if m.PeerURL[1]-'0' == w.nodes[i].address {
				findable |= 1 << i
			}
			if w.nodes[i].apart {
				apart |= 1 << i
			}
		}
	}
	if voting == 0 {
		return 0
	}
	voters := 0
	for _, m := range c.lists.get(w.clusters[k].list) {
		if !m.Learner {
			voters++
		}
	}
	var best nodeSet
	for leader := range c.Nodes {
		if !voting.has(leader) || w.nodes[leader].volume.wal.behind != 0 {
			continue
		}
		reached := running &^ apart
		if apart.has(leader) {
			reached = apart
		}
		if !findable.has(leader) {
			reached = reached&findable | 1<<leader
		}
		if (reached&voting).size() > voters/2 && reached.size() > best.size() {
			best = reached
		}
	}
	return best
}

// settle lets every cluster with a quorum elect, replicate and acknowledge writes.
func (c *checker) settle(w *world) {
	for k := clusterRef(1); k <= maxClusters && w.clusters[k].id != 0; k++ {
		for done := nodeSet(0); ; {
			followers := c.following(w, k)
			if followers == 0 || followers == done {
				break
			}
			c.replicate(w, k, followers)
			c.checkServing(w, k)
			done = followers
		}
	}
}

func (c *checker) replicate(w *world, k clusterRef, followers nodeSet) {
	for i := range c.Nodes {
		if m, _ := c.listing(w, i, k); followers.has(i) && m.Name == "" {
			m.Name = name(i)
			c.relist(w, k, m.ID, m)
		}
	}
	var ranks uint64
	for i := range c.Nodes {
		for _, log := range w.nodes[i].volume.logs() {
			if log.cluster == k && log.behind != unfilled && !followers.has(i) {
				ranks |= 1 << log.behind
			}
		}
	}
	for i := range c.Nodes {
		for _, log := range w.nodes[i].volume.logs() {
			switch {
			case log.cluster != k:
			case followers.has(i) && log == &w.nodes[i].volume.wal:
				log.behind, log.list, log.snapshots = 0, w.clusters[k].list, w.clusters[k].snapshots
			case log.behind != unfilled:
				log.behind = uint8(1 + bits.OnesCount64(ranks&(1<<log.behind-1)))
			}
		}
	}
	for other := range w.clusters {
		if seed := &w.clusters[other]; seed.source == k && !seed.served {
			seed.lossy = true
		}
	}
}

func (v *volume) logs() [2]*wal { return [2]*wal{&v.wal, &v.staged} }

// relist takes one member out of a cluster's list, and puts others in.
func (c *checker) relist(w *world, k clusterRef, out record.ID, in ...record.Member) {
	key := listChange{list: w.clusters[k].list, out: out}
	if len(in) > 0 {
		key.in = in[0]
	}
	w.clusters[k].list = c.changed(key)
}

type listChange struct {
	list ref
	out  record.ID
	in   record.Member
}

func (c *checker) changed(change listChange) ref {
	if r, ok := c.listChanges[change]; ok {
		return r
	}
	list := slices.DeleteFunc(slices.Clone(c.lists.get(change.list)), func(m record.Member) bool { return m.ID == change.out })
	if change.in.ID != 0 {
		list = append(list, change.in)
	}
	record.SortMembers(list)
	c.listChanges[change] = c.lists.add(list)
	return c.listChanges[change]
}

func (c *checker) clusterByID(w *world, id record.ID) clusterRef {
	for k := clusterRef(1); k <= maxClusters && w.clusters[k].id != 0; k++ {
		if c.ids.get(w.clusters[k].id) == id {
			return k
		}
	}
	return 0
}

// reaches reports whether a node can talk to one of the followers.
func (w *world) reaches(i int, followers nodeSet) bool {
	return followers != 0 && w.nodes[bits.TrailingZeros8(uint8(followers))].apart == w.nodes[i].apart
}

// call is a request from a node to etcd's API. It makes the checks that etcd makes from its
// member list, but not those it makes from timing, which are known to let quorum be lost.
func (c *checker) call(w *world, from int, o op) bool {
	k := c.clusterByID(w, o.clusterID)
	followers := c.following(w, k)
	if k == 0 || !w.reaches(from, followers) {
		return false
	}
	list := c.lists.get(w.clusters[k].list)
	at := position(list, o.member.ID)
	taken := slices.ContainsFunc(list, func(m record.Member) bool { return m.PeerURL == o.member.PeerURL })
	switch o.effect {
	case decide.AddLearner:
		if taken || len(voterIDs(list)) < len(list) {
			return false
		}
		id := record.ID(0xa00 + 0x100*from + int(c.count(&w.nodes[from].learners)))
		c.relist(w, k, 0, record.Member{ID: id, PeerURL: o.member.PeerURL, Learner: true})
	case decide.Promote:
		if at < 0 || !list[at].Learner || !c.answers(w, followers, o.member.ID) {
			return false
		}
		m := list[at]
		m.Learner = false
		c.relist(w, k, m.ID, m)
	case decide.RemoveMember:
		if at < 0 || !startedMajorityWithout(list, list[at]) {
			return false
		}
		c.relist(w, k, o.member.ID)
	case decide.UpdatePeerURL:
		if at < 0 || taken {
			return false
		}
		m := list[at]
		m.PeerURL = o.member.PeerURL
		c.relist(w, k, m.ID, m)
	case decide.PutTombstone:
		w.clusters[k].left |= 1 << index(o.member.Name)
	case decide.ClearTombstone:
		w.clusters[k].left &^= 1 << index(o.member.Name)
	}
	// The old quorum commits the change, whatever becomes of the new one.
	c.replicate(w, k, followers)
	return true
}

func startedMajorityWithout(list []record.Member, gone record.Member) bool {
	voters, started := 0, 0
	for _, m := range list {
		if !m.Learner && m.ID != gone.ID {
			voters++
			if m.Name != "" {
				started++
			}
		}
	}
	return gone.Learner || started > voters/2
}

func (c *checker) answers(w *world, followers nodeSet, id record.ID) bool {
	for i := range c.Nodes {
		if followers.has(i) && c.ids.get(w.nodes[i].volume.wal.member) == id {
			return true
		}
	}
	return false
}
