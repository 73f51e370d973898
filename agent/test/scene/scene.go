// Package scene is one machine in memory, for tests of decide and of the loop. It stands in for member/observe,
// member/apply and member/task, which the end-to-end tests run for real.
package scene

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Bootstrap is the agreement that founded the cluster of a, b and c. The machine is a.
var Bootstrap = record.BootstrapProposal{Token: "founding", Slots: []record.Slot{
	{Name: "a", PeerURL: "https://10.0.0.1:2380", Disk: "disk-a"},
	{Name: "b", PeerURL: "https://10.0.0.2:2380", Disk: "disk-b"},
	{Name: "c", PeerURL: "https://10.0.0.3:2380", Disk: "disk-c"},
}}

// Machine is not safe for concurrent use.
type Machine struct {
	// Seen holds what every reading finds.
	Seen decide.Seen
	// Unreadable, Failing and Broken are the errors of readings, steps and tasks.
	Unreadable map[decide.Reading]error
	Failing    map[decide.Effect]error
	Broken     map[decide.TaskKind]error
	// Down are the members whose etcd does not answer, and Turns what the other agents say.
	Down   []string
	Turns  map[string]decide.Turn
	Leader string
	// Removed is a member that the cluster no longer lists, and whose agent is joining again.
	Removed string
	// Agent is what the agent on this machine tells a command.
	Agent decide.Message
	// Checkup is what the readings behind the early warnings find.
	Checkup decide.Checkup
	// Own changes what the local etcd says of itself.
	Own func(*decide.Probe)

	// Asked, Taken and Done are the readings, steps and tasks so far.
	Asked []decide.Reading
	Taken []decide.Effect
	Done  []decide.TaskKind
}

func volumeRecord(slot record.Slot) record.Volume {
	return record.Volume{
		Format: record.Format, Cluster: "main", Member: slot.Name, Disk: slot.Disk, Address: etcd.HostOf(slot.PeerURL), Members: Bootstrap.Members(),
		Launch: record.Launch{ClusterID: Bootstrap.ClusterID(), MemberID: Bootstrap.MemberID(slot.Name), Token: Bootstrap.Token},
	}
}

// Rebooted returns an intact member whose volume is not mounted yet, beside two that vote.
func Rebooted() *Machine {
	place := record.Place{DataDir: "/data/main", Device: record.Device{Serial: "vol", MountPoint: "/data"}, Runner: record.Runner{Runtime: "process"}}
	rec := volumeRecord(Bootstrap.Slots[0])
	wal := decide.WAL{Identity: rec.Launch, Term: 2, Index: 100}
	m := &Machine{Leader: "b", Turns: map[string]decide.Turn{}, Own: func(*decide.Probe) {},
		Unreadable: map[decide.Reading]error{}, Failing: map[decide.Effect]error{}, Broken: map[decide.TaskKind]error{},
	}
	m.Seen = decide.Seen{
		Fresh: "fresh", FreshDisk: "fresh-disk",
		Config: decide.Config{
			Name: "main", Ports: decide.Ports{Client: 2379, Peer: 2380, Agent: 2378}, Place: place, Configured: place,
			Etcd: decide.EtcdConfig{Runtime: "process"}, ReplaceAfter: 5 * time.Minute,
		},
		Addresses: map[string]decide.Locality{}, Volume: decide.Volume{Device: "/dev/vdb"}, UUID: "uuid",
		Records: decide.Records{Record: &rec, Mount: "/data", Space: decide.Space{Free: 10 << 30, Total: 20 << 30}, Database: 1, DatabaseKnown: true},
		WAL:     [3]decide.WAL{wal, wal, wal}, WALAgain: wal,
		Binaries: decide.Binaries{Dir: "/data/main/etcdboot/bin", Stamps: map[string]record.Stamp{}},
		Certificates: decide.Certificates{
			Trust: "trust", Server: etcd.TLSFiles{CA: "/ca", Cert: "/cert", Key: "/key"}, Peer: etcd.TLSFiles{CA: "/ca", Cert: "/cert", Key: "/key"},
		},
	}
	for _, slot := range Bootstrap.Slots {
		address := etcd.HostOf(slot.PeerURL)
		m.Seen.Config.Members = append(m.Seen.Config.Members, decide.ConfiguredMember{Name: slot.Name, Address: address})
		m.Seen.Addresses[address] = decide.Locality{Answer: decide.No}
	}
	m.Seen.Addresses[rec.Address] = decide.Locality{Answer: decide.Yes, Own: []netip.Addr{netip.MustParseAddr(rec.Address)}}
	return m
}

// Wipe gives the machine a blank volume.
func (m *Machine) Wipe() {
	m.Seen.Volume.Blank, m.Seen.Records.Record, m.Seen.WAL = true, nil, [3]decide.WAL{}
}

// Crash ends etcd.
func (m *Machine) Crash() {
	m.Seen.Process = decide.Process{Exits: m.Seen.Process.Exits + 1, LastOutput: "it crashed"}
}

// Begin is loop.World's.
func (m *Machine) Begin() decide.Seen {
	seen := m.Seen
	seen.Binaries.Stamps = maps.Clone(seen.Binaries.Stamps)
	return seen
}

// Read is loop.World's. All but the members' answers are as Begin found them.
func (m *Machine) Read(need decide.Need, seen *decide.Seen) error {
	if m.Asked = append(m.Asked, need.Reading); need.Reading == decide.ReadPeers && m.Unreadable[need.Reading] == nil {
		seen.Answers = m.answers()
	}
	return m.Unreadable[need.Reading]
}

func (m *Machine) answers() (all []decide.Answered) {
	up := func(name string) bool {
		return !slices.Contains(m.Down, name) && name != m.Removed && (name != "a" || m.Seen.Process.Active)
	}
	quorum := len(slices.DeleteFunc([]string{"a", "b", "c"}, up)) < 2
	for _, slot := range Bootstrap.Slots {
		a := decide.Answered{Target: decide.Target{Name: slot.Name, PeerURL: slot.PeerURL, Self: slot.Name == "a"}}
		if a.Message = m.Agent; !a.Self {
			report := decide.Report{Name: slot.Name, PeerURL: slot.PeerURL, Disk: decide.Intact, Record: volumeRecord(slot), Running: true}
			a.Message = decide.Message{Protocol: decide.Protocol, Report: &report, Turn: m.Turns[slot.Name], Status: decide.Status{Phase: record.Voting}}
		}
		if up(slot.Name) {
			a.Probe = &decide.Probe{
				Address: etcd.HostPort(etcd.HostOf(slot.PeerURL), 2379), ClusterID: Bootstrap.ClusterID(), MemberID: Bootstrap.MemberID(slot.Name),
				Version: etcd.BuiltInVersion(), Size: 1 << 20, SizeInUse: 1 << 20, Index: 100,
			}
			if quorum {
				a.Probe.Leader, a.Probe.Members = Bootstrap.MemberID(m.Leader), slices.DeleteFunc(Bootstrap.Members(), func(listed record.Member) bool { return listed.Name == m.Removed })
			}
			if a.Self {
				m.Own(a.Probe)
			}
		}
		all = append(all, a)
	}
	return all
}

// Apply is loop.World's.
func (m *Machine) Apply(v *decide.View, step decide.Step) (o decide.Outcome) {
	if m.Taken, o.Err = append(m.Taken, step.Effect), m.Failing[step.Effect]; o.Err != nil {
		return o
	}
	switch s := &m.Seen; step.Effect {
	case decide.FormatVolume, decide.MountVolume:
		s.Volume.Mounted, s.Volume.Blank = true, false
	case decide.SaveRecord:
		s.Records.Record, o.Record = &step.Record, &step.Record
	case decide.SaveEtcdState:
		s.EtcdState, o.EtcdState = step.State, &step.State
	case decide.StartEtcd:
		state, err := v.Starting()
		s.EtcdState, s.Process.Active, o.EtcdState, o.Err = state, err == nil, &state, err
	case decide.StopEtcd:
		s.Process.Active = false
	case decide.TakeLock:
		if s.Holder, s.HeldFor = step.Lock.Member, ""; step.Lock.Reason.IsMaintenance() {
			s.HeldFor = step.Lock.Reason
		}
	case decide.ReleaseLock:
		s.Holder, s.HeldFor = 0, ""
	case decide.HandOver:
		if m.Leader == step.Member.Name {
			m.Leader = "c"
		}
	case decide.CloseRequest:
		s.Records.Request = nil
	}
	return o
}

// Work is loop.World's.
func (m *Machine) Work(t decide.Task) decide.Result {
	r := decide.Result{Kind: t.Kind, Key: t.Key, Etcd: t.Etcd, Err: m.Broken[t.Kind]}
	if m.Done = append(m.Done, t.Kind); r.Err != nil {
		return r
	}
	switch s := &m.Seen; t.Kind {
	case decide.Mirror:
		s.Root.Machine, s.Root.Place = &t.Machine, &t.Place
	case decide.CacheEtcd:
		r.Etcd.CopySize = 1
		s.Binaries.Stamps[s.Binaries.CopyPath(r.Etcd)] = record.Stamp{Size: 1}
	case decide.HashData:
		for _, member := range Bootstrap.Members() {
			r.Hashes = append(r.Hashes, decide.Hash{Member: member, Reached: true, Digest: decide.Digest{Revision: 1, Sum: 1}})
		}
	case decide.AskAccess, decide.MeasureQuarantine, decide.SampleMetrics:
		r.Checkup = m.Checkup
	case decide.Defragment:
		m.Own = func(*decide.Probe) {}
	}
	return r
}
