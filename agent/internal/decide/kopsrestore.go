package decide

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// OrderedRestore is a command that 'etcd-manager-ctl restore-backup' has left in the store.
type OrderedRestore struct {
	ID, Backup string
	// Attempt is zero until an agent has taken it up.
	Attempt record.RestoreAttempt
}

// TakeOver returns the record to store when an agent starts, and whether it is new. It goes by no clock:
// etcd-manager reads commands only when it begins to lead, so one may have been lying there for months.
func TakeOver(last record.Takeover, lastBackup string, ordered []OrderedRestore) (record.Takeover, bool) {
	if last.Format != 0 && lastBackup <= last.LastBackup {
		return last, false
	}
	next := record.Takeover{Format: record.Format, LastBackup: lastBackup}
	for _, o := range ordered {
		next.Ignored = append(next.Ignored, o.ID)
	}
	return next, true
}

// RestorePlan is what one agent does about the commands.
type RestorePlan struct {
	// Run is the command to carry out, if it has an ID. Drop are those to delete, in order.
	Run     OrderedRestore
	Drop    []string
	Warning string
}

// ObeyRestores has the first member carry out the newest command, once. The older ones would be undone by it, and go with it.
func ObeyRestores(f Facts, takeover record.Takeover, ordered []OrderedRestore) (p RestorePlan) {
	const deleteIt = "delete it with 'etcd-manager-ctl delete-command'"
	var open []string
	var last OrderedRestore
	for _, o := range ordered {
		if slices.Contains(takeover.Ignored, o.ID) {
			p.Warning = fmt.Sprintf("the command %s to restore %q is from etcd-manager's time, and is not obeyed, but etcd-manager would obey it; %s, and give it again if you mean it", o.ID, o.Backup, deleteIt)
		} else {
			open, last = append(open, o.ID), o
		}
	}
	if len(open) == 0 || len(f.Self.Slots) == 0 {
		return p
	}
	attempted, first := last.Attempt.Format != 0, f.Self.Slots[0].Name
	recovering := func(r Report) bool { return r.Record.Proposal.Exists() }
	switch what := fmt.Sprintf("the command %s to restore %q", last.ID, last.Backup); {
	case attempted && slices.ContainsFunc(f.ClustersInSight(), func(id record.ID) bool { return !slices.Contains(last.Attempt.Before, id) }):
		p.Drop = open
	case last.Backup == "" || strings.Contains(last.Backup, "/"):
		p.Warning = what + " names no backup; " + deleteIt
	case last.Attempt.Failure != "":
		// Each try stops every member.
		p.Warning = fmt.Sprintf("%s has failed, and is not tried again: %s; %s, or give another", what, last.Attempt.Failure, deleteIt)
	case first != f.Self.Name:
		p.Warning = fmt.Sprintf("%s is open, and %s carries it out; its agent says what it waits for", what, first)
	case f.Request.Command != "" || attempted && slices.ContainsFunc(f.reports(), recovering):
		p.Warning = what + " waits for the recovery or request that is under way"
	default:
		p.Run = last
	}
	return p
}

// ClustersInSight are those that the members' disks record.
func (f Facts) ClustersInSight() (all []record.ID) {
	for _, r := range f.reports() {
		if r.Record.Launched() {
			all = append(all, r.Record.Launch.ClusterID)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// MarksCreated reports whether this member's disk shows that the cluster exists.
func MarksCreated(self Report) bool { return self.Disk == Intact }
