package model

import (
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// sight is all that a look has gathered so far. What Interpret makes of it follows from it alone.
type sight struct {
	self   int
	memory *decide.Memory
	machine
	began, now time.Duration
	results    *[]decide.Result
	tasks      *[]decide.Task
	defrag     bool

	// asked counts the agents, and then the etcds, that have been.
	asked   int
	answers [maxNodes]answer
	// shared are the other readings of the cluster, in the order of sharedReadings.
	shared [len(sharedReadings)]sharedReading
}

// answer is what a node's agent and etcd said. Without an id no etcd answered, and without a list it had no quorum.
type answer struct {
	message              *decide.Message
	id, leader           record.ID
	list                 *[]record.Member
	version              etcd.Version
	storage, downgradeTo int
	learner, bloated     bool
}

var sharedReadings = [...]decide.Reading{decide.ReadLock, decide.ReadClusterVersion, decide.ReadTombstones}

type sharedReading struct {
	made, known bool
	holder      record.ID
	heldFor     decide.PauseReason
	version     int
	left        nodeSet
}

// insight is where Interpret gets with a sight: to a reading that it needs, or to a turn.
type insight struct {
	need decide.Reading
	// report is what the peers are told before they are asked.
	report *decide.Report
	turn   *turn
}

// beginLook reads the agent's own machine.
func (c *roller) beginLook(w *rollWorld, i int) {
	m := &w.members[i]
	if m.memory == nil {
		c.tell("the agent of %s starts", name(i))
		m.memory, m.message = keep(c.pool, decide.Memory{}), keep(c.pool, decide.Message{Protocol: decide.Protocol})
	}
	m.look = sight{self: i, memory: m.memory, machine: m.machine, began: w.now, now: w.now, results: m.results, tasks: m.tasks, defrag: m.defrag.of != nil}
	m.results, m.rested = nil, true
	if next := c.interpret(m.look); next.need == decide.ReadPeers {
		offer := *m.message
		offer.Report = next.report
		c.publish(w, i, keep(c.pool, offer))
	}
}

// lookOn makes the next reading, or begins the turn that the look has come to.
func (c *roller) lookOn(w *rollWorld, i int) {
	s := &w.members[i].look
	if s.asked%(2*c.Nodes) != 0 {
		c.ask(w, s)
		return
	}
	switch next := c.interpret(*s); next.need {
	case "":
		*s = sight{}
		c.beginTurn(w, i, next.turn)
	case decide.ReadPeers:
		c.ask(w, s)
	default:
		r := sharedReading{made: true, known: w.reaches(&turn{answers: s.answers}, 0)}
		switch next.need {
		case decide.ReadLock:
			r.holder, r.heldFor = w.lock.holder, w.lock.maintenance
		case decide.ReadClusterVersion:
			r.version = w.version
		default:
			r.left = w.left
		}
		s.shared[slices.Index(sharedReadings[:], next.need)], s.now = r, w.now
	}
}

// ask hears the next agent or etcd.
func (c *roller) ask(w *rollWorld, s *sight) {
	j := s.asked % c.Nodes
	a, peer := &s.answers[j], &w.members[j]
	// As in the real reading, an etcd is not asked if its agent says that it does not serve.
	switch said := valueOf(a.message).Report; {
	case s.asked < c.Nodes:
		if j != s.self && !peer.mute && !w.members[s.self].mute {
			a.message = peer.message
		}
	case peer.phase == up && (said == nil || said.Serving):
		a.id, a.learner, a.bloated = peer.wal, !w.votes(j), peer.bloated
		a.version, a.storage, a.downgradeTo = peer.program.version, peer.data, w.downgradeTo
		if w.serves(j) {
			a.list, a.leader = w.list, w.members[w.leader].wal
		}
	}
	s.asked, s.now = s.asked+1, w.now
}

// interpret runs decide.Interpret as the loop does, until it needs a reading of the cluster that the sight lacks.
func (c *roller) interpret(s sight) insight {
	if known, ok := c.insights[s]; ok {
		return known
	}
	seen := c.seen(&s)
	for {
		if c.Doctor != nil {
			c.Doctor(seen)
		}
		view, memory, need := decide.Interpret(*s.memory, seen)
		next := insight{need: need.Reading}
		switch need.Reading {
		case "":
			next.turn = c.newTurn(decide.Begin(view, memory), &s)
		case decide.ReadPeers:
			next.report = view.Inquiry.Report
		case decide.ReadLock, decide.ReadClusterVersion, decide.ReadTombstones:
		default:
			seen.Read[need] = c.read(&s, need, &view, seen)
			continue
		}
		c.insights[s] = next
		return next
	}
}

// everyLook are the readings that are made before Interpret asks for them, because it nearly always does.
var everyLook = []decide.Need{
	{Reading: decide.ReadRootDisk}, {Reading: decide.ReadConfig}, {Reading: decide.ReadAddresses}, {Reading: decide.ReadMounts},
	{Reading: decide.ReadProcess}, {Reading: decide.ReadRecords}, {Reading: decide.ReadWAL}, {Reading: decide.ReadWAL, Depth: decide.Tail},
	{Reading: decide.ReadEtcdState}, {Reading: decide.ReadCertificates}, {Reading: decide.ReadBinaries}, {Reading: decide.ReadRendered},
	{Reading: decide.ReadWritable}, {Reading: decide.ReadLocalMembers},
}

// logEnd is the index of every log: no data is ever out of date here.
const logEnd = 10

func (c *roller) seen(s *sight) *decide.Seen {
	files := etcd.TLSFiles{CA: "/pki/ca.crt", Cert: "/pki/member.crt", Key: "/pki/member.key"}
	seen := &decide.Seen{
		Read: make(map[decide.Need]error, 2*len(everyLook)), Began: epoch.Add(s.began), Now: epoch.Add(s.now), Results: valueOf(s.results),
		Config: s.setting.config(c.Nodes), Root: *s.root, EtcdState: *s.state, Mounts: decide.Mounts{Mounted: map[string]bool{"/": true}},
		Process:      decide.Process{Active: s.phase != down, Exits: s.exits},
		Certificates: decide.Certificates{Server: files, Peer: files, Client: files, Trust: s.setting.program().trust},
		Records:      decide.Records{Record: s.record, Request: s.request, Maintenance: s.maintenance, Staged: launchOf(s.staged), Mount: "/", Space: decide.Space{Free: 1 << 36, Total: 1 << 37}},
		Addresses:    map[string]decide.Locality{address(s.self): {Answer: decide.Yes, Own: []netip.Addr{netip.MustParseAddr(address(s.self))}}},
	}
	for _, need := range everyLook {
		seen.Read[need] = nil
	}
	for depth := range seen.WAL {
		seen.WAL[depth] = decide.WAL{Identity: launchOf(s.wal), Index: logEnd}
	}
	seen.Binaries = decide.Binaries{Dir: dataDir + "/bin", Stamps: map[string]record.Stamp{seen.Config.Etcd.Binary: {Size: binarySize, Modified: 1}}}
	for _, e := range valueOf(s.copies) {
		seen.Binaries.Stamps[seen.Binaries.CopyPath(e)] = record.Stamp{Size: binarySize}
	}
	for _, task := range valueOf(s.tasks) {
		seen.Busy = append(seen.Busy, task.Kind)
	}
	if s.defrag {
		seen.Busy = append(seen.Busy, decide.Defragment)
	}
	if c.exhaustive {
		// Comparisons would multiply the states, and find nothing.
		seen.Busy = append(seen.Busy, decide.HashData)
	}
	if s.asked > 0 {
		c.addCluster(s, seen)
	}
	return seen
}

func launchOf(id record.ID) record.Launch {
	if id == 0 {
		return record.Launch{}
	}
	return record.Launch{ClusterID: rolledCluster, MemberID: id}
}

func (c *roller) addCluster(s *sight, seen *decide.Seen) {
	seen.Read[decide.Need{Reading: decide.ReadPeers}] = nil
	for j, a := range s.answers[:c.Nodes] {
		answered := decide.Answered{Target: decide.Target{Name: name(j), PeerURL: listedURL(j), Self: j == s.self}, Message: valueOf(a.message), Probe: a.probe(j)}
		if a.message == nil && j != s.self {
			answered.Silence = errNoAnswer
		}
		seen.Answers = append(seen.Answers, answered)
	}
	for at, r := range s.shared {
		need := decide.Need{Reading: sharedReadings[at], Of: rolledCluster.String()}
		if need.Reading == decide.ReadTombstones {
			need.Of = ""
		}
		if !r.made {
			continue
		} else if seen.Read[need] = nil; !r.known {
			seen.Read[need] = errNoAnswer
			continue
		}
		switch need.Reading {
		case decide.ReadLock:
			seen.Holder, seen.HeldFor = r.holder, r.heldFor
		case decide.ReadClusterVersion:
			seen.ClusterVersions = map[record.ID]etcd.Version{rolledCluster: release(r.version, 0)}
		default:
			seen.Tombstones = map[record.ID][]string{}
			for j := range c.Nodes {
				if r.left.has(j) {
					seen.Tombstones[rolledCluster] = append(seen.Tombstones[rolledCluster], name(j))
				}
			}
		}
	}
}

func (a answer) probe(j int) *decide.Probe {
	if a.id == 0 {
		return nil
	}
	p := &decide.Probe{
		Address: address(j) + ":2379", ClusterID: rolledCluster, MemberID: a.id, Leader: a.leader, Learner: a.learner, Members: valueOf(a.list),
		Version: a.version, Storage: release(a.storage, 0), Size: 1 << 20, SizeInUse: 1 << 20, Index: logEnd, Revision: 1,
	}
	if a.downgradeTo != 0 {
		p.DowngradeTo = release(a.downgradeTo, 0)
	}
	if a.bloated {
		p.Size = 512 << 20
	}
	return p
}

// read makes a reading of the agent's own machine that few looks need.
func (c *roller) read(s *sight, need decide.Need, v *decide.View, seen *decide.Seen) error {
	switch need.Reading {
	case decide.ReadConfiguredEtcd:
		seen.ConfiguredEtcd = settings[s.setting].version
	case decide.ReadDataVersion:
		seen.DataVersion = release(s.data, 0)
	case decide.ReadLoggedVersion:
		seen.LoggedVersion = release(s.data, 0)
	case decide.AwaitTask:
		seen.Results = append(slices.Clip(seen.Results), hashes(v, v.Tasks[len(v.Tasks)-1]))
	case decide.ReadWAL, decide.ReadLeader, decide.ReadDatabase, decide.ReadFreePort:
		// These find nothing wrong.
	default:
		c.breaks("the model of rolls cannot read %s", need.Reading)
	}
	return nil
}

// hashes finds the data of all voters that answer alike.
func hashes(v *decide.View, t decide.Task) decide.Result {
	r := decide.Result{Kind: t.Kind, Key: t.Key}
	for _, voter := range v.VotersToHash(t.ClusterID) {
		h := decide.Hash{Member: voter, Failure: errNoAnswer.Error()}
		if _, answers := v.Probe(voter.ID); answers {
			h = decide.Hash{Member: voter, Reached: true, Digest: decide.Digest{Revision: 1}}
		}
		r.Hashes = append(r.Hashes, h)
	}
	return r
}
