package decide

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Surroundings is what a machine with a blank disk has found outside its data directory.
type Surroundings struct {
	// Neighbours are the node's other configured clusters.
	Neighbours []string
	Slots      []record.Slot
	// Remains are the records and the etcd logs that lie elsewhere on this machine.
	Remains []Remains
	// ClientPort and PeerPort are addresses of this member at which something listens already.
	ClientPort, PeerPort string
	Callers              []Caller
	// Remembered is a trace that an earlier look has stored in File.
	Remembered, File string
	// Listened is true once this agent could be called for long enough that any peer has.
	Listened bool
	// Unknown says what could not be looked at.
	Unknown string
}

// Remains is a directory with a member's record or log.
type Remains struct {
	Dir string
	// Cluster is empty unless an agent wrote there.
	Cluster string
	Left    bool
}

// Caller is someone who has called with a peer's certificate.
type Caller struct {
	From string
	// Member is empty if it gave no name. ClusterID is zero if it has no cluster, or if that is Unknown.
	Member    string
	ClusterID record.ID
	Unknown   bool
}

// Lone reports whether a founding would rest on this machine's word alone.
func Lone(slots []record.Slot) bool { return len(slots) == 1 }

// FindTrace says why a blank disk does not show that there never was a cluster.
// A trace that could go away while its cluster lives on is also to be remembered.
func FindTrace(s Surroundings) (trace Obstacle, remember bool) {
	const adopt = "take that etcd over with 'etcdboot adopt', or give its data directory as dataDir"
	forget := "; if that cluster is gone for good, remove " + s.File
	if s.ClientPort != "" && s.PeerPort != "" {
		return Obstacle{Reason: fmt.Sprintf("another etcd has been listening at %s and %s", s.ClientPort, s.PeerPort), Next: adopt + forget, Permanent: true}, true
	}
	for _, r := range s.Remains {
		const spare = "; to start a new cluster all the same, move that directory elsewhere, or run 'etcdboot recover --empty'"
		switch {
		case r.Left || slices.Contains(s.Neighbours, r.Cluster):
		case r.Cluster == "":
			return Obstacle{Reason: r.Dir + " holds the data of an etcd", Next: adopt + spare, Permanent: true}, false
		default:
			return Obstacle{
				Reason: fmt.Sprintf("%s shows a member of cluster %q", r.Dir, r.Cluster),
				Next:   "put that cluster's name and dataDir back in the configuration" + spare, Permanent: true,
			}, false
		}
	}
	for _, c := range s.Callers {
		// A configured member is asked, and its answer is always up to date.
		asked := !Lone(s.Slots) && slices.ContainsFunc(s.Slots, func(slot record.Slot) bool { return slot.Name == c.Member })
		if c.ClusterID != 0 && !asked {
			who := strings.TrimSpace(c.Member + " at " + c.From)
			if c.Member == "" {
				who = "the etcd " + who
			}
			return Obstacle{Reason: fmt.Sprintf("%s has connected as a member of cluster %s, and is not in 'members' here", who, c.ClusterID), Next: "give this machine the cluster's 'members'" + forget}, true
		}
	}
	unsure := slices.IndexFunc(s.Callers, func(c Caller) bool { return c.Unknown })
	switch port := cmp.Or(s.ClientPort, s.PeerPort); {
	case s.Remembered != "":
		return Obstacle{Reason: s.Remembered, Next: "give this machine that cluster's 'members', or take it over with 'etcdboot adopt'" + forget}, false
	case port != "":
		return Obstacle{Reason: "something else listens at " + port, Next: "see what with 'ss -ltnp'; if it is an etcd, " + adopt}, false
	case s.Unknown != "":
		return Obstacle{Reason: s.Unknown, Next: "mend that; the agent keeps looking"}, false
	case Lone(s.Slots) && unsure >= 0:
		return Obstacle{Reason: s.Callers[unsure].From + " keeps connecting with a peer's certificate, and does not say whether it has a cluster", Next: "add it to 'members', or stop its agent"}, false
	case Lone(s.Slots) && !s.Listened:
		return Obstacle{Reason: "it is the only member listed, and first listens for others", Next: "none needed: it takes a few seconds once the agent's port is open"}, false
	}
	return Obstacle{}, false
}

// traced keeps blank disks from making a cluster of their own accord, by a founding or a recovery,
// while any of them has found a trace of one that none of the configured members knows.
func traced(f Facts) (Plan, bool) {
	if slices.ContainsFunc(f.reports(), func(r Report) bool { return r.Record.Launched() }) {
		return Plan{}, false
	}
	r, found := find(f.reports(), func(r Report) bool { return r.Disk == Blank && r.Trace.Exists() })
	if !found {
		return Plan{}, false
	}
	o := r.Trace
	if r.Name != f.Self.Name {
		o = Obstacle{Reason: fmt.Sprintf("on %s %s", r.Name, o.Reason), Next: "run 'etcdboot plan' on " + r.Name}
	}
	if o.Reason = "the disk is blank, and no cluster is made yet, because " + o.Reason; o.Permanent {
		return blocked(o), true
	}
	// With no address or no certificates, nobody could call.
	return blocked(cmp.Or(f.installObstacle(), o)), true
}

// foundersDiffer compares the minor versions of etcd. An agent that names none is left out.
func (f Facts) foundersDiffer(slots []record.Slot) Obstacle {
	var first Report
	for _, slot := range slots {
		switch r, _ := f.report(slot.Name); {
		case r.Etcd.IsZero():
		case first.Etcd.IsZero():
			first = r
		case r.Etcd.Series() != first.Etcd.Series():
			return Obstacle{
				Reason: fmt.Sprintf("the members of a new cluster need one minor version of etcd, and %s has %s while %s has %s", first.Name, first.Etcd, r.Name, r.Etcd),
				Next:   "give every member the same etcd.version, and the etcd.binary or etcd.image to match",
			}
		}
	}
	return Obstacle{}
}
