package model

import (
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// view is all that an agent has read in one turn. The facts follow from it alone, so a
// decision is made once for each view and then remembered.
type view struct {
	self             uint8
	agents           [maxNodes]agentView
	addresses        [maxNodes]uint8
	quorums          [2]quorumView
	etcdSeen         nodeSet
	store            ref
	request, failure ref
	// snapshots is that of its own log.
	snapshots uint8
	local     ref
	// disks and tokens are the node's counts.
	disks, tokens uint8
	size          uint8
	storeUnknown  bool
	// patient is set if every grace period has run out.
	patient bool
	// command is set for a command's view, which always asks the store.
	command bool
}

// agentView is what one agent's report follows from. It is zero for a silent one.
type agentView struct {
	record, root            ref
	wal, staged             logView
	voters                  ref
	dead                    ref
	behind                  uint8
	slots, volumes          uint8
	running, serving, heard bool
}

type logView struct {
	cluster, member ref
}

type quorumView struct {
	cluster, list ref
	// answering has a bit for each entry of the list.
	answering, left uint8
}

// reading is part of a view, read earlier than the rest.
type reading struct {
	of      source
	agent   agentView
	quorums [2]quorumView
	store   ref
}

// source is a peer's index, or one of the constants.
type source uint8

const (
	fromEtcd source = maxNodes + iota
	fromStore
	fromNothing
)

func (s source) String() string {
	switch s {
	case fromEtcd:
		return "etcd"
	case fromStore:
		return "the backup store"
	}
	return "the agent of " + name(int(s))
}

// look gathers a node's view. One source may fail to answer.
func (c *checker) look(w *world, i int, patient bool, silent source) view {
	n := &w.nodes[i]
	v := view{self: uint8(i), request: n.volume.request, disks: n.disks, tokens: n.tokens, store: w.store, size: w.size, patient: patient}
	v.failure, v.snapshots = n.failure, n.volume.wal.snapshots
	var followers [maxClusters + 1]nodeSet
	for k := clusterRef(1); k <= maxClusters && w.clusters[k].id != 0; k++ {
		followers[k] = c.following(w, k)
	}
	v.quorums = c.quorums(w, i, &followers)
	for j := range c.Nodes {
		peer := &w.nodes[j]
		v.addresses[j] = peer.address
		switch {
		case j == i:
			v.agents[j] = c.agentView(w, j, patient, &followers)
		case peer.apart != n.apart || !c.knowsOf(w, i, j, v.quorums):
		default:
			if peer.running {
				v.etcdSeen |= 1 << j
			}
			if peer.stale != 0 {
				v.agents[j] = c.readings.get(peer.stale).agent
			} else if peer.up {
				v.agents[j] = c.agentView(w, j, patient, &followers)
			}
		}
	}
	if v.agents[i].serving {
		v.local = n.volume.wal.list
	}
	if n.early != 0 {
		v.use(c.readings.get(n.early))
	}
	v.use(reading{of: silent})
	switch silent {
	case fromEtcd:
		v.etcdSeen = 0
	case fromStore:
		// It may well answer the step that fetches a snapshot.
		v.store, v.storeUnknown = w.store, true
	}
	return v
}

func (v *view) use(r reading) {
	switch r.of {
	case fromEtcd:
		v.quorums = r.quorums
	case fromStore:
		v.store = r.store
	case fromNothing:
	default:
		v.agents[r.of] = r.agent
	}
}

func (v *view) part(of source) reading {
	switch of {
	case fromEtcd:
		return reading{of: of, quorums: v.quorums}
	case fromStore:
		return reading{of: of, store: v.store}
	}
	return reading{of: of, agent: v.agents[of]}
}

// knowsOf reports whether one node has another in its configuration or in a member list.
func (c *checker) knowsOf(w *world, i, j int, quorums [2]quorumView) bool {
	if j < int(w.nodes[i].slots) {
		return true
	}
	for _, list := range [][]record.Member{c.records.get(w.nodes[i].volume.record).Members, c.lists.get(quorums[0].list)} {
		for _, m := range list {
			if index(m.PeerURL) == j {
				return true
			}
		}
	}
	return false
}

func (c *checker) quorums(w *world, i int, followers *[maxClusters + 1]nodeSet) (seen [2]quorumView) {
	count := 0
	for k, following := range followers {
		if count == len(seen) || !w.reaches(i, following) {
			continue
		}
		q := quorumView{cluster: w.clusters[k].id, list: w.clusters[k].list, left: w.clusters[k].left}
		for at, m := range c.lists.get(q.list) {
			if c.answers(w, following, m.ID) {
				q.answering |= 1 << at
			}
		}
		seen[count] = q
		count++
	}
	return seen
}

func (c *checker) agentView(w *world, i int, patient bool, followers *[maxClusters + 1]nodeSet) agentView {
	n := &w.nodes[i]
	log := n.volume.wal
	a := agentView{heard: true, record: n.volume.record, root: n.root, slots: n.slots, volumes: n.volumes, running: n.running}
	a.wal = logView{w.clusters[log.cluster].id, log.member}
	a.staged = logView{w.clusters[n.volume.staged.cluster].id, n.volume.staged.member}
	if n.running {
		// A removed member exits as soon as it hears of it.
		_, listed := c.listing(w, i, log.cluster)
		a.serving = listed || !w.reaches(i, followers[log.cluster])
	} else if a.record != 0 && c.records.values[a.record].Proposal.Exists() {
		if n.volume.staged.exists() && c.ids.get(n.volume.staged.member) == c.records.values[a.record].Launch.MemberID {
			log = n.volume.staged
		}
		a.behind, a.voters = log.behind, log.list
	}
	for k, following := range followers {
		if !w.reaches(i, following) {
			continue
		}
		for _, m := range c.lists.get(w.clusters[k].list) {
			// The grace period outlasts the steps of a healthy machine, unless the turn is patient.
			owner := &w.nodes[index(m.PeerURL)]
			if (patient || !owner.up || owner.apart != n.apart) && !c.answers(w, following, m.ID) {
				a.dead = c.changed(listChange{list: a.dead, in: record.Member{ID: m.ID}})
			}
		}
	}
	return a
}

// facts turns a view into what the agent hands to Decide.
func (c *checker) facts(v view) decide.Facts {
	self := int(v.self)
	report, disk := c.report(v, self)
	f := decide.Facts{
		Self: report, Unrecorded: disk.Unrecorded, Staged: disk.Staged,
		AddressIsLocal: decide.Yes, FixedAddress: !c.DNS, LocalMembers: c.lists.get(v.local),
		Settled: v.patient, Overdue: v.patient, AutoRecover: c.AutoRecover, Size: int(v.size),
		Request: c.requests.get(v.request), Fresh: token(self, v.tokens), Store: decide.Store{Trace: decide.No},
	}
	f.Peers = make([]decide.Peer, 0, c.Nodes-1)
	for j := range c.Nodes {
		if j == self {
			continue
		}
		peer := decide.Peer{Name: name(j), PeerURL: peerURL(j, v.addresses[j]), FixedAddress: !c.DNS}
		if v.agents[j].heard {
			if report, disk := c.report(v, j); !disk.Unrecorded {
				peer.Agent = &report
			}
		}
		if peer.Agent != nil || j < len(report.Slots) {
			f.Peers = append(f.Peers, peer)
		}
		if v.etcdSeen.has(j) {
			f.EtcdSeen = append(f.EtcdSeen, peer.PeerURL)
		}
	}
	for _, q := range v.quorums {
		if q.cluster != 0 {
			f.Quorums = append(f.Quorums, c.quorum(q))
		}
	}
	f.SeedFailure = c.failures.get(v.failure)
	if v.storeUnknown || c.Store && !v.command && !decide.NeedsStore(f) {
		f.Store = decide.Store{Detail: "it timed out, or was not asked"}
	} else if v.store != 0 {
		f.Store = c.stores.get(v.store)
	}
	if c.Doctor != nil {
		c.Doctor(&f)
	}
	return f
}

func (c *checker) quorum(v quorumView) decide.Quorum {
	q := decide.Quorum{ClusterID: c.ids.get(v.cluster)}
	for at, m := range c.lists.get(v.list) {
		q.Members = append(q.Members, decide.Member{Member: m, Answers: v.answering&(1<<at) != 0})
	}
	for i := range c.Nodes {
		if nodeSet(v.left).has(i) {
			q.Left = append(q.Left, name(i))
		}
	}
	return q
}

func (c *checker) report(v view, i int) (decide.Report, decide.Disk) {
	a := v.agents[i]
	launch := func(log logView) record.Launch {
		if log.member == 0 {
			return record.Launch{}
		}
		return record.Launch{ClusterID: c.ids.get(log.cluster), MemberID: c.ids.get(log.member), Fingerprint: volumeFingerprint(i, a.volumes)}
	}
	e := decide.Evidence{
		OwnVolume: true, Fingerprint: volumeFingerprint(i, a.volumes), WAL: launch(a.wal), Staged: launch(a.staged),
		Blank: record.Volume{Format: record.Format, Cluster: "main", Member: name(i), Disk: diskID(i, v.disks)},
	}
	if a.record != 0 {
		rec := c.records.get(a.record)
		e.Record = &rec
	}
	if a.root != 0 {
		e.Machine = &record.Machine{Volume: c.records.get(a.root)}
	}
	disk := decide.Classify(e)
	r := decide.Report{
		Name: name(i), PeerURL: peerURL(i, v.addresses[i]), Disk: disk.State, Damage: disk.Damage, Record: disk.Record,
		Running: a.running, Serving: a.serving,
	}
	r.Slots = make([]record.Slot, 0, a.slots)
	for j := range int(a.slots) {
		r.Slots = append(r.Slots, record.Slot{Name: name(j), PeerURL: peerURL(j, v.addresses[j])})
	}
	if a.voters != 0 {
		r.Position = decide.Position{Known: true, Term: 1, Index: unfilled + 1 - uint64(a.behind), Voters: voterIDs(c.lists.get(a.voters))}
	}
	for _, m := range c.lists.get(a.dead) {
		r.Dead = append(r.Dead, m.ID)
	}
	return r, disk
}
