package decide

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Store is what the backup store holds. A cluster without one has the trace No.
type Store struct {
	Trace Answer `json:"trace"`
	// Detail names the trace, or why it is unknown.
	Detail string `json:"detail,omitempty"`
	// Snapshots counts those that may be restorable, whoever took them.
	Snapshots int             `json:"snapshots"`
	Clusters  []StoredCluster `json:"clusters,omitempty"`
	// Foreign are another tool's backups, newest first. They do not say whose they are.
	Foreign []Snapshot `json:"foreign,omitempty"`
}

// StoredCluster is a cluster that has written to the store under this name.
type StoredCluster struct {
	ClusterID record.ID      `json:"clusterID"`
	Lineage   record.Lineage `json:"lineage"`
	// PeerURLs are where its members have been. Empty is unknown.
	PeerURLs []string `json:"peerURLs,omitempty"`
	// Snapshots are those not known to be damaged, latest first.
	Snapshots []Snapshot `json:"snapshots,omitempty"`
	// Changes are listed only where a recovery is in question. damagedUntil is the last revision of those that proved damaged.
	Changes      Changes `json:"-"`
	damagedUntil int64
}

// Snapshot is one in the store, or a record.Point. Another tool's has no revision.
type Snapshot struct {
	Name     string    `json:"name"`
	Revision int64     `json:"revision,omitempty"`
	Taken    time.Time `json:"taken"`
}

// Without leaves out snapshots and segments that have turned out to be damaged.
func (s Store) Without(damaged []string) Store {
	good := func(all []Snapshot) []Snapshot {
		kept := slices.DeleteFunc(slices.Clone(all), func(x Snapshot) bool { return slices.Contains(damaged, x.Name) })
		s.Snapshots -= len(all) - len(kept)
		return kept
	}
	s.Clusters = slices.Clone(s.Clusters)
	for i := range s.Clusters {
		c := &s.Clusters[i]
		if c.Snapshots = good(c.Snapshots); len(damaged) == 0 {
			continue
		}
		c.Changes = slices.DeleteFunc(slices.Clone(c.Changes), func(x Segment) bool {
			bad := slices.Contains(damaged, x.Name)
			if bad {
				c.damagedUntil = max(c.damagedUntil, x.Last)
			}
			return bad
		})
	}
	s.Foreign = good(s.Foreign)
	return s
}

func (s Store) cluster(id record.ID) (StoredCluster, bool) {
	if i := slices.IndexFunc(s.Clusters, func(c StoredCluster) bool { return c.ClusterID == id }); i >= 0 {
		return s.Clusters[i], true
	}
	return StoredCluster{ClusterID: id}, false
}

// Kinship is how another cluster stands to this one.
type Kinship string

// The kinships.
const (
	// Own is the cluster itself, or one that it went on from.
	Own Kinship = "own"
	// Branch began from the same data, and went its own way, as a restore drill does.
	Branch    Kinship = "branch"
	Unrelated Kinship = "unrelated"
)

// KinshipOf places another cluster by the ancestors that the two share.
func (c StoredCluster) KinshipOf(other StoredCluster) Kinship {
	switch {
	case slices.Contains(c.Lineage.PassedOver(), other.ClusterID):
		return Branch
	case c.replaces(other.ClusterID):
		return Own
	case slices.ContainsFunc(other.Lineage.Ancestors, c.replaces):
		return Branch
	}
	return Unrelated
}

// replaces reports whether another cluster is this one, or has given way to it.
func (c StoredCluster) replaces(id record.ID) bool {
	return id == c.ClusterID || slices.Contains(c.Lineage.Ancestors, id)
}

// ClusterOf is the cluster that a record names, with what the store adds to it.
func (s Store) ClusterOf(rec record.Volume) StoredCluster {
	c, _ := s.cluster(rec.Launch.ClusterID)
	c.Lineage = c.Lineage.Merge(rec.Lineage)
	return c
}

// String tells a person which cluster this is, and the latest that the store has of it.
func (c StoredCluster) String() string {
	text := fmt.Sprintf("cluster %s, generation %d", c.ClusterID, c.Lineage.Generation)
	if len(c.PeerURLs) > 0 {
		text += ", at " + strings.Join(c.PeerURLs, " ")
	}
	if len(c.Snapshots) == 0 {
		return text + ", with no snapshot"
	}
	return text + ", whose latest snapshot is " + c.Snapshots[0].Name
}

// StoreWarnings names the clusters that share the store with this member's, and are not of its own history.
func (f Facts) StoreWarnings() (warnings []string) {
	if f.Store.Trace != Yes || !f.Self.Record.Launched() || f.Self.Disk == Foreign || f.superseded(f.Self.Record.Launch.ClusterID) {
		return nil
	}
	own := f.Store.ClusterOf(f.Self.Record)
	for _, c := range f.Store.Clusters {
		next := fmt.Sprintf("if it is not needed, delete its snapshots and generation-%d-%s.json, as docs/operate/backups.md shows", c.Lineage.Generation, c.ClusterID)
		switch own.KinshipOf(c) {
		case Branch:
			cost := "so every recovery will wait for 'etcdboot recover'"
			if own.replaces(c.ClusterID) {
				cost = "which a recovery has passed over"
			} else if c.replaces(own.ClusterID) {
				next = "it was recovered from this cluster, so if clients use it, delete nothing and follow 'Split brain' in docs/operate/runbooks.md; " + next
			}
			warnings = append(warnings, fmt.Sprintf("the backup store holds another branch of this cluster's history (%s), %s; %s", c, cost, next))
		case Unrelated:
			warnings = append(warnings, fmt.Sprintf("the backup store holds an unrelated cluster of this name (%s); give each cluster a store of its own, and %s", c, next))
		case Own:
		}
	}
	return warnings
}

// Sharing are the members in sight whose backup directories count as part of this member's store.
func (f Facts) Sharing() []Peer {
	return slices.DeleteFunc(slices.Clone(f.Peers), func(p Peer) bool {
		return !f.Self.Shares || p.Agent == nil || !p.Agent.Shares || p.Agent.Disk == Unavailable || p.Agent.Disk == Foreign
	})
}

// MemberHosts are the machines that may read this member's backup directory.
func (r Report) MemberHosts() (hosts []string) {
	for _, slot := range r.Slots {
		hosts = append(hosts, etcd.HostOf(slot.PeerURL))
	}
	for _, m := range r.Record.Members {
		hosts = append(hosts, etcd.HostOf(m.PeerURL))
	}
	return hosts
}

// OnVolumes is the store of a cluster that has none. Such snapshots are a source for a recovery, and say nothing about founding.
func (s Store) OnVolumes() Store {
	if s.Trace == Yes {
		s.Trace, s.Detail = No, ""
	}
	return s
}

// NeedsStore reports whether a founding or a recovery is in question. Only then does the agent wait for the store.
func NeedsStore(f Facts) bool {
	self := f.Self
	switch {
	case f.Request.Command == record.Recover, self.Record.Proposal.Exists():
		return true
	case len(f.Quorums) > 0, f.External, self.Disk == Unavailable:
		return false
	case self.Disk != Intact, self.Record.Superseded:
		return true
	}
	_, gone := Assess(f, nil).goneForGood(f)
	return gone
}
