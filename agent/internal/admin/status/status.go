// Package status turns one look at a cluster into what an operator is shown.
// Its types are the JSON of `etcdboot status`: fields may be added, and none may change.
package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/admin"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/member"
	"github.com/etcdboot/etcdboot/agent/internal/node"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// askTimeout bounds each question that the member's own look did not ask.
const askTimeout = 3 * time.Second

// Report is the JSON of `status`.
type Report struct {
	Healthy  bool      `json:"healthy"`
	Clusters []Cluster `json:"clusters"`
	// Reason says why no cluster is listed.
	Reason string `json:"reason,omitempty"`
}

// Cluster is one cluster as this node sees it.
type Cluster struct {
	Name    string    `json:"name"`
	ID      record.ID `json:"id,omitempty"`
	Healthy bool      `json:"healthy"`
	Quorum  bool      `json:"quorum"`
	// Unseen is true if this command had no certificate to ask with, so that nothing is known of the cluster.
	Unseen bool `json:"unseen,omitempty"`
	// Self is this node's member, or empty on a machine that is none.
	Self         string    `json:"self,omitempty"`
	Revision     int64     `json:"revision,omitempty"`
	Backups      bool      `json:"backups"`
	LastSnapshot time.Time `json:"lastSnapshot,omitzero"`
	Members      []Member  `json:"members"`
	// Restorable are the windows of the running generation, latest first.
	Restorable []decide.Window `json:"restorable,omitempty"`
	// Stream is zero unless the leader's agent answers, and ships changes.
	Stream decide.Stream `json:"stream,omitzero"`
	// Drill is the last that an agent in sight knows of.
	Drill record.Drill `json:"drill,omitzero"`
	// Hashes is nil until some agent has compared the members' data.
	Hashes *Hashes `json:"hashes,omitempty"`
	// Problems are why the cluster is not healthy.
	Problems []Problem `json:"problems"`
	// Warnings need an operator, though the cluster may be healthy.
	Warnings []string `json:"warnings,omitempty"`
	// AgentRuns says whether an agent holds this node's lock.
	AgentRuns decide.Answer `json:"-"`
}

// Problem is what was found, and what to do about it. The zero value is none.
type Problem struct {
	Reason string `json:"reason"`
	Next   string `json:"next"`
}

// Role is a member's place in the cluster.
type Role string

// The roles.
const (
	Leader  Role = "leader"
	Voter   Role = "voter"
	Learner Role = "learner"
	// Absent is configured and not listed; Left is that on purpose.
	Absent Role = "absent"
	Left   Role = "left"
	// Unknown is every member while there is no quorum to ask.
	Unknown Role = "unknown"
)

// Member is a listed or configured member.
type Member struct {
	Name    string    `json:"name"`
	ID      record.ID `json:"id,omitempty"`
	PeerURL string    `json:"peerURL"`
	Role    Role      `json:"role"`
	// Healthy is a voter that has just answered a linearizable read, has no alarm, and does not differ from a majority.
	Healthy bool `json:"healthy"`
	// Reachable is true if its etcd answered at all. Version, Size and SizeInUse need that.
	Reachable bool   `json:"reachable"`
	Version   string `json:"version,omitempty"`
	Size      int64  `json:"size,omitempty"`
	SizeInUse int64  `json:"sizeInUse,omitempty"`
	// Lag is how many entries it has yet to apply, of those that any member knows to be committed.
	Lag          *uint64   `json:"lag,omitempty"`
	Alarms       []string  `json:"alarms,omitempty"`
	CertExpiry   time.Time `json:"certExpiry,omitzero"`
	LastSnapshot time.Time `json:"lastSnapshot,omitzero"`
	// Agent is nil if none answered, and Silence then says why.
	Agent   *Agent `json:"agent,omitempty"`
	Silence string `json:"silence,omitempty"`
}

// Agent is what a member's agent says of itself.
type Agent struct {
	Phase    record.Phase  `json:"phase"`
	Since    time.Time     `json:"since,omitzero"`
	Action   decide.Action `json:"action"`
	Rule     decide.Rule   `json:"rule"`
	Reason   string        `json:"reason"`
	Next     string        `json:"next,omitempty"`
	Failure  string        `json:"failure,omitempty"`
	Warnings []string      `json:"warnings,omitempty"`
	// Change is how the running etcd differs from the configuration.
	Change      decide.Change      `json:"change,omitzero"`
	Vitals      decide.Vitals      `json:"vitals,omitzero"`
	Maintenance decide.Maintenance `json:"maintenance,omitzero"`
}

// Look is a view, with what only `status` wants to know.
type Look struct {
	member.View
	// Outsider is true on a machine that is not meant to be a member.
	Outsider bool
	// AgentRuns says whether an agent holds this node's lock, even one that does not answer.
	AgentRuns decide.Answer
	// NoCertificate is why this command cannot ask etcd, or nil.
	NoCertificate error
	// Left are the names with a tombstone.
	Left []string
	// Holder is who holds the lock, if anyone does.
	Holder decide.Pause
	// LockOut is the warning if etcd's authentication has just turned this node's certificate down.
	LockOut string
	// CertExpiry and LastSnapshot stand in for the word of agents that do not answer.
	CertExpiry, LastSnapshot time.Time
	// Stored is what the backup store holds of the cluster. It is zero if that is unknown.
	Stored decide.StoredCluster
}

// Gather asks the members of every cluster that the node knows.
func Gather(ctx context.Context, o node.Options) (Report, error) {
	opened, otherRole, err := node.OpenAnyRole(ctx, o)
	out := Report{Clusters: []Cluster{}}
	switch {
	case errors.Is(err, node.ErrOtherRole):
		out.Reason = err.Error() + ", and it has no valid configuration that names a cluster; run 'etcdboot status' on a member, or pass --config"
		return out, nil
	case errors.As(err, &node.NotReady{}):
		out.Reason = "this node's clusters are not known yet: " + err.Error() + "; 'etcdboot run' keeps trying, and logs what it finds"
		return out, nil
	case err != nil:
		return out, err
	case opened.Settings.ConfigErr != nil:
		o.Log.Warn("using the last good configuration, because of a problem with the new one", "problem", opened.Settings.ConfigErr)
	}
	defer opened.Close()
	out.Healthy = len(opened.Members) > 0
	for _, v := range admin.Observe(ctx, opened.Members) {
		c := Of(complete(ctx, v, otherRole, agentRuns(o)))
		out.Clusters, out.Healthy = append(out.Clusters, c), out.Healthy && c.Healthy
	}
	return out, nil
}

// agentRuns is unknown to a user who may not open the lock.
func agentRuns(o node.Options) decide.Answer {
	if running, err := node.IsRunning(o.Root); err != nil {
		return decide.Unknown
	} else if running {
		return decide.Yes
	}
	return decide.No
}

// complete asks what the view leaves open. A question that fails leaves its answer out.
func complete(ctx context.Context, v member.View, otherRole bool, agentRuns decide.Answer) Look {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	look := Look{View: v, Outsider: otherRole || v.Idle, AgentRuns: agentRuns}
	_, err := v.PKI.ClientTLS()
	look.NoCertificate = v.ExplainCertificates(err)
	look.CertExpiry, _, _ = v.PKI.Expiry()
	clusterID := v.Self.Record.Launch.ClusterID
	if q, ok := look.quorum(); ok {
		clusterID = q.ClusterID
		look.Left, _ = v.Etcd.Voters(q.ClusterID, v.Probes).Tombstones(ctx)
		look.Holder, _ = v.Etcd.Voters(q.ClusterID, v.Probes).Holder(ctx)
	}
	look.LockOut = lockOut(ctx, v)
	for _, m := range v.Messages {
		if m.Status.LastSnapshot.After(look.LastSnapshot) {
			look.LastSnapshot = m.Status.LastSnapshot
		}
	}
	if all, err := v.Backups(v.Facts); err == nil && v.Store != nil && v.Facts.Store.Trace != decide.Unknown {
		if stored, err := all.Cluster(ctx, clusterID); err == nil {
			look.Stored = stored
		}
	}
	for _, s := range slices.Concat(look.Stored.Snapshots, v.Facts.Store.ClusterOf(v.RecordOf(clusterID)).Snapshots) {
		if s.Taken.After(look.LastSnapshot) {
			look.LastSnapshot = s.Taken
		}
	}
	return look
}

// lockOut asks for itself, so that the answer is fresh, and needs no agent.
func lockOut(ctx context.Context, v member.View) string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout/3)
	defer cancel()
	address := v.ClientAddresses()[0]
	if i := slices.IndexFunc(v.Probes, func(p decide.Probe) bool { return !p.Learner }); i >= 0 {
		address = v.Probes[i].Address
	} else if v.Self.Name == "" {
		return ""
	}
	user, _ := v.Etcd.User()
	access, _ := v.Etcd.Access(ctx, address)
	return decide.LockOutWarning(access, user)
}

// quorum is that of this member's cluster, or else any.
func (l Look) quorum() (decide.Quorum, bool) {
	if q, ok := l.Quorum(); ok || len(l.Quorums) == 0 {
		return q, ok
	}
	return l.Quorums[0], true
}

// Of judges a look. It does no I/O.
func Of(l Look) Cluster {
	q, hasQuorum := l.quorum()
	c := Cluster{
		Name: l.Cluster.Name, ID: cmp.Or(q.ClusterID, l.Self.Record.Launch.ClusterID), Quorum: hasQuorum,
		Backups: l.Cluster.Backup != nil, LastSnapshot: l.LastSnapshot, Restorable: l.Stored.Windows(),
		Unseen: l.NoCertificate != nil && len(l.Probes) == 0 && len(l.Messages) == 0, AgentRuns: l.AgentRuns,
	}
	if !l.Outsider {
		c.Self = l.Self.Name
	}
	for _, p := range l.Probes {
		if p.ClusterID == c.ID {
			c.Revision = max(c.Revision, p.Revision)
		}
	}
	c.Members, c.Stream, c.Drill = l.members(), l.StreamOf(c.ID), l.LastDrill()
	slices.SortStableFunc(c.Members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	hashes := l.comparison(c.Members)
	c.Hashes = hashesOf(hashes)
	for i, m := range c.Members {
		c.Members[i].Healthy = m.Healthy && !hashes.Outvotes(m.ID)
	}
	c.Problems = l.problems(c)
	if hashes.Differs() {
		trouble := hashes.Trouble()
		c.Problems = append(c.Problems, Problem{trouble.Reason, trouble.Next})
	}
	c.Healthy, c.Warnings = len(c.Problems) == 0, l.StoreWarnings()
	if hasQuorum {
		c.Warnings = append(c.Warnings, l.ClusterWarnings(q, l.Holder)...)
	}
	if l.LockOut != "" && !slices.Contains(l.Messages[c.Self].Status.Warnings, l.LockOut) {
		c.Warnings = append(c.Warnings, l.LockOut)
	}
	if lack := l.Stored.Lack(c.Stream); lack != "" {
		c.Warnings = append(c.Warnings, "in the backup store, "+lack+"; 'etcdboot snapshot save' backs up the current data")
	}
	return c
}
