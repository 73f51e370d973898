package decide

import (
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Probe is what the etcd at one address said of itself.
type Probe struct {
	Address   string    `json:"address"`
	ClusterID record.ID `json:"clusterID"`
	MemberID  record.ID `json:"memberID"`
	// Leader is 0 if the member knows of none.
	Leader  record.ID    `json:"leader"`
	Learner bool         `json:"learner"`
	Version etcd.Version `json:"version"`
	// Storage is the database's minor version, and DowngradeTo that of an enabled downgrade. etcd tells them, and Quota, from 3.6 on.
	Storage     etcd.Version `json:"storage,omitzero"`
	DowngradeTo etcd.Version `json:"downgradeTo,omitzero"`
	Quota       int64        `json:"quota,omitempty"`
	// Size is the database's; SizeInUse is what a defragmentation would leave.
	Size      int64 `json:"size"`
	SizeInUse int64 `json:"sizeInUse"`
	Revision  int64 `json:"revision"`
	// Index is the committed raft index, and Applied the applied one.
	Index   uint64 `json:"index"`
	Applied uint64 `json:"applied"`
	// Errors hold the alarms.
	Errors []string `json:"errors,omitempty"`
	// Members is a linearizable list, or nil if the member could not give one.
	// With it, the member's WAL is known to reach Index.
	Members []record.Member `json:"members,omitempty"`
}

// Answers reports whether the member does all that can be asked of it: a linearizable
// read from a voter, a status from a learner.
func (p Probe) Answers() bool { return p.Members != nil || p.Learner }

// Corrupt reports whether the member knows of a CORRUPT alarm. Unlike the list of alarms, that needs no quorum.
func (p Probe) Corrupt() bool {
	return slices.ContainsFunc(p.Errors, func(e string) bool { return strings.Contains(e, string(Corrupt)) })
}
