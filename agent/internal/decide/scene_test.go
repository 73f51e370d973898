package decide

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// The tests are about a cluster of a, b and c, founded under this bootstrap proposal.
var bootstrap = record.BootstrapProposal{Token: "founding", Slots: slotsOnDisks("a", "b", "c")}

const (
	recoveredID record.ID = 0x2ec
	strangerID  record.ID = 0x57a
	learnerID   record.ID = 0x1ea
)

func url(name string) string { return "https://" + name + ":2380" }

func slots(names ...string) (slots []record.Slot) {
	for _, name := range names {
		slots = append(slots, record.Slot{Name: name, PeerURL: url(name)})
	}
	return slots
}

func slotsOnDisks(names ...string) []record.Slot {
	all := slots(names...)
	for i := range all {
		all[i].Disk = record.DiskID("disk-" + all[i].Name)
	}
	return all
}

func founders(names ...string) []record.Member {
	return record.BootstrapProposal{Token: bootstrap.Token, Slots: slots(names...)}.Members()
}

// trait is one way in which a member differs from the usual.
type trait func(*Report)

func (r Report) but(traits ...trait) Report {
	for _, apply := range traits {
		apply(&r)
	}
	return r
}

func silent(name string) Report { return Report{Name: name, PeerURL: url(name)} }

func blank(name string, traits ...trait) Report {
	r := silent(name)
	r.Disk, r.Slots = Blank, slots("a", "b", "c")
	r.Record = record.Volume{Format: record.Format, Cluster: "main", Member: name, Disk: record.DiskID("disk-" + name)}
	return r.but(traits...)
}

// founder is intact, and its etcd runs.
func founder(name string, traits ...trait) Report {
	r := blank(name, holding(bootstrap), knowing("a", "b", "c"))
	r.Disk, r.Running, r.Serving = Intact, true, true
	r.Record.Launch = record.Launch{ClusterID: bootstrap.ClusterID(), MemberID: bootstrap.MemberID(name), Token: bootstrap.Token}
	return r.but(traits...)
}

func wiped(name string, traits ...trait) Report {
	r := founder(name, stopped, newDisk)
	r.Disk, r.Damage.Reason = Lost, "its WAL is gone"
	return r.but(traits...)
}

func stopped(r *Report)   { r.Running, r.Serving = false, false }
func newDisk(r *Report)   { r.Record.Disk, r.Record.Bootstraps = r.Record.Disk+"-2", nil }
func moved(r *Report)     { r.PeerURL = url("new-" + r.Name) }
func left(r *Report)      { r.Record.Left = true }
func foreign(r *Report)   { r.Disk, r.Damage.Reason = Foreign, "it came with the image" }
func fromImage(r *Report) { r.Damage.FromImage = true }
func copyOfIt(r *Report)  { r.Disk, r.Damage, r.Running, r.Serving = Lost, copied, false, false }
func joining(r *Report) {
	r.Record.Joining = record.Joining{ClusterID: bootstrap.ClusterID(), PeerURL: r.PeerURL}
}

// seed makes the member the only one of a cluster recovered from the first.
func seed(r *Report) {
	r.Record.Launch = record.Launch{ClusterID: recoveredID, MemberID: 0x5eed, Token: "seeded"}
	r.Record.Lineage = record.Lineage{}.Next(bootstrap.ClusterID())
	r.Record.Members = []record.Member{{ID: 0x5eed, Name: r.Name, PeerURL: r.PeerURL}}
}

func stranger(r *Report) {
	r.Record.Launch.ClusterID, r.Record.Launch.MemberID = strangerID, r.Record.Launch.MemberID+1
}

func holding(bootstraps ...record.BootstrapProposal) trait {
	return func(r *Report) { r.Record.Bootstraps = bootstraps }
}

func knowing(names ...string) trait { return func(r *Report) { r.Record.Members = founders(names...) } }

func seesDead(id record.ID) trait { return func(r *Report) { r.Dead = []record.ID{id} } }

// accepted has the member stopped under a proposal, with a WAL that ends at index and in these voters.
func accepted(o record.RecoveryProposal, index uint64, voters ...string) trait {
	return func(r *Report) {
		stopped(r)
		r.Record.Proposal, r.Position = o, Position{Known: index > 0, Term: 2, Index: index}
		for _, name := range voters {
			r.Position.Voters = append(r.Position.Voters, bootstrap.MemberID(name))
		}
	}
}

func proposalAmong(members ...Report) record.RecoveryProposal {
	o := record.RecoveryProposal{Token: "recovery", Sequence: 1, Proposer: members[0].Name, Lineage: record.Lineage{}.Next(bootstrap.ClusterID())}
	for _, r := range members {
		o.Slots = append(o.Slots, record.Slot{Name: r.Name, PeerURL: r.PeerURL, Disk: r.Record.Disk})
		if r.holdsData() {
			o.Holders = append(o.Holders, r.Record.Disk)
		}
	}
	return o
}

// circumstance is a fact other than a report.
type circumstance func(*Facts)

// among is what the first member sees. All those given are configured.
func among(self Report, peers ...Report) Facts {
	f := Facts{Self: self, AddressIsLocal: Yes, FixedAddress: true, Store: Store{Trace: No}, Fresh: "fresh"}
	names := []string{self.Name}
	for _, r := range peers {
		names = append(names, r.Name)
	}
	slices.Sort(names)
	f.Self.Slots = slots(names...)
	for _, r := range peers {
		p := Peer{Name: r.Name, PeerURL: r.PeerURL, FixedAddress: true, Silence: "it timed out"}
		if r.Disk != "" {
			r.Slots = f.Self.Slots
			p.Agent, p.Silence = &r, ""
		}
		f.Peers = append(f.Peers, p)
	}
	return f
}

func (f Facts) and(circumstances ...circumstance) Facts {
	for _, apply := range circumstances {
		apply(&f)
	}
	return f
}

// quorum lists founders, as in "a b -c". One with a minus does not answer.
func quorum(list string, more ...Member) circumstance {
	q := Quorum{ClusterID: bootstrap.ClusterID(), Members: more}
	for word := range strings.FieldsSeq(list) {
		name, down := strings.CutPrefix(word, "-")
		q.Members = append(q.Members, Member{Member: founders(name)[0], Answers: !down})
	}
	return func(f *Facts) { f.Quorums = append(f.Quorums, q) }
}

func quorumIn(clusterID record.ID, names ...string) circumstance {
	q := Quorum{ClusterID: clusterID}
	for i, name := range names {
		q.Members = append(q.Members, Member{Member: record.Member{ID: record.ID(0x5eed + i), Name: name, PeerURL: url(name)}, Answers: true})
	}
	return func(f *Facts) { f.Quorums = append(f.Quorums, q) }
}

func unnamedFounder(name string) Member {
	return Member{Member: record.Member{ID: bootstrap.MemberID(name), PeerURL: url(name)}}
}

func unstartedLearner(name string) Member {
	return Member{Member: record.Member{ID: learnerID, PeerURL: url(name), Learner: true}}
}

func startedLearner(name string) Member {
	return Member{Member: record.Member{ID: learnerID, Name: name, PeerURL: url(name), Learner: true}, Answers: true}
}

func tombstone(name string) circumstance {
	return func(f *Facts) { f.Quorums[0].Left = []string{name} }
}

func request(r record.Request) circumstance { return func(f *Facts) { f.Request = r } }

func auto(f *Facts)         { f.AutoRecover = true }
func staged(f *Facts)       { f.Staged = true }
func storeUnknown(f *Facts) { f.Store = Store{Detail: "403 Forbidden"} }
func snapshots(f *Facts) {
	f.Store = Store{Trace: Yes, Detail: "2 snapshots", Snapshots: 2, Clusters: []StoredCluster{inStore(bootstrap.ClusterID(), record.Lineage{}, "a", 20, 10)}}
}

func byDNS(f *Facts) {
	f.FixedAddress = false
	for i := range f.Peers {
		f.Peers[i].FixedAddress = false
	}
}

type decision struct {
	name  string
	facts Facts
	// want is the action, the rule and the effects; says is part of the reason.
	want, says string
}

func summary(p Plan) string {
	text := string(p.Action) + " " + string(p.Rule) + ":"
	for _, s := range p.Steps {
		text += " " + string(s.Effect)
	}
	return text
}

func check(t *testing.T, decisions []decision) {
	t.Helper()
	for _, d := range decisions {
		t.Run(d.name, func(t *testing.T) {
			plan := Membership(d.facts)
			if got := summary(plan); got != d.want || !strings.Contains(plan.Reason, d.says) {
				t.Errorf("\n got %s (%s)\nwant %s (...%s...)", got, plan.Reason, d.want, d.says)
			}
		})
	}
}
