package decide

import "strings"

// ProgressOf says how far a member has come, for a command that waits for it. failure is what its agent keeps failing at, if anything.
func ProgressOf(f Facts, plan Plan, failure string) string {
	if failure != "" {
		return "waiting: the agent " + failure
	}
	if f.Request.Command != "" && f.Self.Disk != Unavailable {
		if _, err := planRequest(f); err != nil {
			return "waiting: " + err.Error()
		}
		return "waiting for the agent to carry out the request"
	}
	q, hasQuorum := f.QuorumOf(f.Self.Record.Launch.ClusterID)
	me, _ := q.Member(f.Self.Record.Launch.MemberID)
	name := f.Self.Name
	switch {
	case plan.Action == Wait && plan.Rule == RuleRecovering:
		// It passes in a moment, so the advice would only alarm.
		return plan.Reason
	case plan.Action == Wait, plan.Action == Refuse:
		// Without the label "next", that reads as a riddle.
		next := strings.TrimLeft(strings.TrimPrefix(plan.Next, "none needed"), ": ")
		return "waiting: " + strings.TrimSuffix(plan.Reason+"; "+next, "; ")
	case plan.has(StageSeed):
		return "building the new cluster's first member on " + name
	case plan.Action == Found, plan.Action == Recover:
		return plan.Reason
	case plan.has(RemoveMember) && plan.Action != Restart:
		return "removing the old member from the cluster"
	case plan.Action != Restart:
		return "adding " + name + " to the cluster as a learner"
	case me.Learner:
		return "waiting for " + name + " to catch up and be promoted"
	case !hasQuorum && f.Self.Serving:
		return "waiting for a quorum"
	}
	return "waiting for etcd on " + name + " to serve"
}
