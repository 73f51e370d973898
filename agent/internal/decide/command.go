package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// failureTimeout lets the failure of an earlier recovery give way to a new proposal.
const failureTimeout = 3 * time.Second

// MayRequest says why a command cannot ask anything of this member's agent now, or nil.
func MayRequest(cluster string, f Facts, plan Plan) error {
	switch {
	case f.External:
		return fmt.Errorf("cluster %s has 'membership: external': its members belong to kubeadm or Cluster API", cluster)
	case f.Self.Disk == Unavailable:
		return fmt.Errorf("%s; %s", plan.Reason, plan.Next)
	case f.KeptDown:
		return errInMaintenance
	case f.Request.Command != "" && !f.Overdue:
		return fmt.Errorf("an earlier %s is still being carried out; run 'etcdboot status'", f.Request.Command)
	}
	return nil
}

// RequestStuck says why waiting for the outcome of a request of this age is in vain, or nil.
func RequestStuck(self string, plan Plan, agents map[string]Message, token record.Token, age time.Duration) error {
	for _, name := range slices.Sorted(maps.Keys(agents)) {
		switch s := agents[name].Status; {
		case s.Action == Wait && s.Rule == RuleQuorumGone && strings.Contains(s.Reason, string(token)):
			// Only the member that builds knows that no source is left.
			return fmt.Errorf("%s; %s", s.Reason, s.Next)
		case s.Action == Recover && s.Failure != "" && age > failureTimeout:
			return fmt.Errorf("%s keeps trying, but %s", name, s.Failure)
		}
	}
	if own := agents[self].Status; plan.Action == Refuse && own.Action == Refuse && own.Rule == plan.Rule {
		return fmt.Errorf("%s: %s; %s", plan.Action, plan.Reason, plan.Next)
	}
	return nil
}

// RecloneMayFound reports whether recloning every member that is like this one would found an empty cluster.
func RecloneMayFound(f Facts) bool { return f.Self.Damage.FromImage && len(f.Quorums) == 0 }

// RecloneOutcome reports whether a reclone has done all that it can, and the member's new ID if it has one.
func RecloneOutcome(before, now Facts, voting bool) (id record.ID, done bool) {
	if id = now.Self.Record.Launch.MemberID; voting && id != before.Self.Record.Launch.MemberID {
		return id, true
	}
	// State from an image is cleared even where there is no cluster to copy yet.
	return 0, before.Self.Disk == Foreign && len(now.Quorums) == 0
}

// QuarantineMayBeAll reports whether the data that was set aside may be the cluster's only copy.
func QuarantineMayBeAll(f Facts) bool { return len(f.Quorums) == 0 }

// SnapshotToVerify names the snapshot that a recovery has chosen by itself, if any. One that is
// not needed is used only if it proves later than the survivors, and its faults but damage are named then.
func (r Recovery) SnapshotToVerify(named record.Source) (name string, needed bool) {
	if named != (record.Source{}) {
		return "", false
	}
	name = cmp.Or(r.Source.Snapshot, r.Fallback.Name)
	return name, name != "" && len(r.Survivors) == 0
}

// PeerCA is how a cluster's members come by their peer certificates, and where they are.
type PeerCA struct {
	AgentsIssue, SignsClients bool
	Addresses                 []string
}

// LetsOutsiderIn reports whether a certificate for these hosts would by accident open the peer ports to a machine that is no member.
func LetsOutsiderIn(hosts []string, clusters []PeerCA) bool {
	mayBeMember := func(c PeerCA) bool {
		return !c.AgentsIssue || !c.SignsClients || len(c.Addresses) == 0 || slices.ContainsFunc(hosts, func(host string) bool {
			return slices.ContainsFunc(c.Addresses, func(address string) bool { return strings.EqualFold(strings.TrimSuffix(host, "."), address) })
		})
	}
	return len(hosts) > 0 && len(clusters) > 0 && !slices.ContainsFunc(clusters, mayBeMember)
}
