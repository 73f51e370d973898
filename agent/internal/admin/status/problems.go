package status

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// problems defines health: a cluster is healthy if there is none.
func (l Look) problems(c Cluster) []Problem {
	if c.Unseen {
		return l.unseenProblems()
	}
	problems := []Problem{l.quorumProblem(c)}
	var alarms []string
	for _, m := range c.Members {
		problems = append(problems, l.memberProblem(m))
		alarms = append(alarms, m.Alarms...)
	}
	slices.Sort(alarms)
	for _, alarm := range slices.Compact(alarms) {
		problems = append(problems, alarmProblem(alarm))
	}
	problems = append(problems, l.ownProblem(c))
	return slices.DeleteFunc(problems, func(p Problem) bool { return p == Problem{} })
}

// unseenProblems say nothing of the others: they were never asked.
func (l Look) unseenProblems() []Problem {
	p := Problem{"this node has no certificate to ask the members with: " + l.NoCertificate.Error(), "run 'etcdboot plan' here, and 'etcdboot status' on another member"}
	if errors.Is(l.NoCertificate, fs.ErrPermission) {
		p.Next = "run this as root"
		return []Problem{p}
	}
	if l.Outsider || l.Plan.Rule == decide.RuleObstacle || l.Plan.Next == "" {
		return []Problem{p}
	}
	return []Problem{l.stuckProblem(), p}
}

func (l Look) stuckProblem() Problem {
	return Problem{"this node is not a working member: " + l.Plan.Reason, cmp.Or(l.Plan.Next, "run 'etcdboot plan'")}
}

func (l Look) quorumProblem(c Cluster) Problem {
	switch quorums := l.Quorums; {
	case len(quorums) > 1:
		var sides []string
		for _, q := range quorums {
			var names []string
			for _, m := range q.Members {
				names = append(names, m.Label())
			}
			sides = append(sides, fmt.Sprintf("%s (%s)", q.ClusterID, strings.Join(names, ", ")))
		}
		return Problem{
			"several clusters have quorum, and clients may be writing to each: " + strings.Join(sides, " and "),
			"stop the clients, then follow \"Split brain\" in docs/operate/runbooks.md",
		}
	case len(quorums) == 1:
		return Problem{}
	case len(l.Probes) == 0 && l.LockOut != "":
		// Some releases of etcd 3.6 tell their status only to the root role.
		return Problem{"etcd runs, but its authentication turns this node down, so it is unknown whether there is quorum", "run 'etcdboot auth setup', and do not recover"}
	case len(l.Probes) == 0 && len(l.Messages) == 0:
		return Problem{
			"no etcd and no agent answers this node, so it sees no quorum",
			"start the agents with 'systemctl start etcdboot'; if they run, check this node's network",
		}
	case l.Self.Disk == decide.Unavailable && !l.Outsider:
		return Problem{"no cluster shows quorum to this node, which cannot read its own disk", "see what its agent says, below, and run 'etcdboot status' on another member"}
	case c.ID == 0:
		return Problem{"no cluster shows quorum, and this node has not been in one", "see what each agent waits for, below; a new cluster starts only with every member"}
	}
	for _, m := range c.Members {
		if m.Agent != nil && m.Agent.Rule == decide.RuleMaintenance {
			return Problem{"no quorum, and " + m.Label() + " is stopped for maintenance", "when the work is done, run 'etcdboot maintenance end' on " + m.Label()}
		}
	}
	return Problem{
		"no quorum: no member answers a linearizable read",
		"bring the silent members back; if they are gone for good, 'etcdboot recover' shows what can be saved, and asks first",
	}
}

func (l Look) memberProblem(m Member) Problem {
	q, _ := l.quorum()
	listed, _ := q.Member(m.ID)
	name := m.Label()
	next := "see what its agent says, below"
	switch {
	case m.Agent == nil && m.ID == l.Holder.Member && l.Holder.Reason.IsMaintenance():
		next = "it is " + string(l.Holder.Reason) + ", so wait for it; if it is not coming back, run 'etcdboot maintenance end " + name + "'"
	case m.Agent == nil && l.Cluster.Kops != nil:
		next = "finish the rolling update if it still runs etcd-manager; else read its pod's log, or delete its instance, whose successor takes the volume"
	case m.Agent == nil:
		next = "on its machine, run 'systemctl start etcdboot' and 'etcdboot plan'; a new machine replaces it by itself"
		if m.Name != "" {
			next += "; to do without it, run 'etcdboot leave " + name + "'"
		}
	case m.Agent.Phase == record.Voting:
		next = "its own agent finds it well, so check the network and the certificates between it and this node"
	}
	switch {
	case m.Role == Unknown, m.Role == Left:
		return Problem{}
	case m.Role == Absent:
		return Problem{name + " is configured, and the cluster does not list it", next}
	case !listed.Answers && l.Messages[m.Name].Turn.Busy.IsMaintenance():
		return Problem{fmt.Sprintf("%s is %s", name, l.Messages[m.Name].Turn.Busy), "when the work is done, run 'etcdboot maintenance end' on " + name}
	case !m.Healthy && l.Messages[m.Name].Turn.Busy != "" && !l.Messages[m.Name].Turn.Busy.IsMaintenance():
		return Problem{fmt.Sprintf("%s is %s", name, l.Messages[m.Name].Turn.Busy), "wait: its agent does this on purpose, and brings it back"}
	case !m.Reachable:
		return Problem{fmt.Sprintf("the etcd of %s does not answer", name), next}
	case m.Role == Learner:
		return Problem{name + " is a learner, and does not vote yet", "wait: it is promoted once its lag is gone"}
	case !listed.Answers:
		return Problem{fmt.Sprintf("the etcd of %s runs, and cannot serve a linearizable read", name),
			"check that it reaches the other members' peer port, and that its disk is not stalled"}
	}
	return Problem{}
}

func alarmProblem(alarm string) Problem {
	if alarm == "NOSPACE" {
		return Problem{"alarm NOSPACE: the database has reached its quota, and takes no writes", "delete keys and run 'etcdboot etcdctl compact REVISION', or raise quota-backend-bytes; the agents then defragment and clear the alarm"}
	}
	return Problem{"alarm " + alarm, "'etcdboot etcdctl alarm list' names the member; run 'etcdboot reclone' there, and the agents clear the alarm"}
}

// ownProblem is about this machine, which the member of its name may not be running on.
func (l Look) ownProblem(c Cluster) Problem {
	q, _ := l.Quorum()
	if _, listed := q.Member(l.Self.Record.Launch.MemberID); l.Outsider || listed && l.Self.Disk == decide.Intact {
		return Problem{}
	}
	stuck := l.Plan.Action == decide.Wait || l.Plan.Action == decide.Refuse
	_, agentExplains := l.Messages[c.Self]
	switch {
	case stuck && !agentExplains:
		return l.stuckProblem()
	case !c.Quorum:
		return Problem{}
	}
	return Problem{fmt.Sprintf("this node does not hold a member of cluster %s", c.ID), "run 'etcdboot plan'"}
}
