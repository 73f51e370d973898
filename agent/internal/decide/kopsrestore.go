package decide

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// backupName keeps a command from naming a file, or from putting words in the advice that quotes it.
const backupName = `^[A-Za-z0-9][A-Za-z0-9:@._-]*$`

// OrderedRestore is a command that 'etcd-manager-ctl restore-backup' has left in the store.
type OrderedRestore struct {
	ID, Backup string
	// Attempt is zero until an agent has seen it.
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
	// Note is a command that has no record yet, and Run the one to carry out. Each has an ID only if it is meant, and then the record to store first.
	Note, Run OrderedRestore
	// Drop are those to delete, in order.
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
	first := f.Self.Slots[0].Name
	recovering := func(r Report) bool { return r.Record.Proposal.Exists() }
	recoveredSince := func(r Report) bool {
		return r.Record.Launched() && r.Record.Lineage.Generation > 0 && !slices.Contains(last.Attempt.Before, r.Record.Launch.ClusterID)
	}
	switch what := fmt.Sprintf("the command %s to restore %q", last.ID, last.Backup); {
	case last.Attempt.Format == 0 && !f.Self.Record.Launched() && f.Store.Trace == Unknown:
		p.Warning = what + " waits until this member knows which clusters there were"
	case last.Attempt.Format == 0:
		p.Note = last
		p.Note.Attempt.Before = f.knownClusters()
	case slices.ContainsFunc(f.reports(), recoveredSince):
		p.Drop = open
	case !regexp.MustCompile(backupName).MatchString(last.Backup):
		p.Warning = what + " names no backup; " + deleteIt
	case last.Attempt.Failure != "":
		// Each try stops every member.
		p.Warning = fmt.Sprintf("%s has failed, and is not tried again: %s; %s, or give another", what, last.Attempt.Failure, deleteIt)
	case !f.hasAgent(first):
		p.Warning = fmt.Sprintf("%s waits for the agent of %s; if that is gone for good, run 'etcdboot recover --lost %[2]s --snapshot %s', which ends the command", what, first, last.Backup)
	case first != f.Self.Name:
		p.Warning = fmt.Sprintf("%s is open, and %s carries it out; its agent says what it waits for", what, first)
	case f.Request.Command != "" || last.Attempt.Begun && slices.ContainsFunc(f.reports(), recovering):
		p.Warning = what + " waits for the recovery or request that is under way"
	default:
		p.Run = last
		p.Run.Attempt.Begun = true
	}
	return p
}

// knownClusters are all that the members' disks and the store tell of.
func (f Facts) knownClusters() (all []record.ID) {
	for _, r := range f.reports() {
		if all = append(all, r.Record.Lineage.Ancestors...); r.Record.Launched() {
			all = append(all, r.Record.Launch.ClusterID)
		}
	}
	for _, c := range f.Store.Clusters {
		all = append(all, c.ClusterID)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// MarksCreated reports whether this member's disk shows that the cluster exists.
func MarksCreated(self Report) bool { return self.Disk == Intact }
