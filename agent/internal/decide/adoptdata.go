package decide

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// AdoptedData is a data directory before the agent gets it.
type AdoptedData struct {
	Dir string
	// Links are the symbolic links among etcd's files.
	Links []string
	// Entries are the directory's, but for etcd's own.
	Entries []string
	// Open is true if all users may enter it, and Closes if the runtime will shut them out.
	Open, Closes bool
	// Records are the paths of what an earlier agent left, and Evidence is read only if there are any.
	Records  []string
	Evidence Evidence
	// Index is how far the log goes, or 0 if that is unknown.
	Index uint64
}

// CheckAdoptedData fails if the agent would not start etcd on the data, or would take others' files from them.
func CheckAdoptedData(d AdoptedData) error {
	others := slices.DeleteFunc(slices.Clone(d.Entries), func(name string) bool {
		return name == "lost+found" || strings.HasPrefix(name, "etcdboot")
	})
	switch {
	case len(d.Links) > 0:
		return fmt.Errorf("%s is a symbolic link, and the agent follows none in a data directory; "+
			"stop etcd, put what it points to in its place, and start etcd again", d.Links[0])
	case d.Closes && len(others) > 0 && d.Open:
		return fmt.Errorf("%s would be closed to all users but root and etcd, and also holds %s; "+
			"give etcd a directory of its own, or if nobody else needs what is there, run 'chmod o= %[1]s'", d.Dir, path.Join(d.Dir, others[0]))
	case len(d.Records) == 0:
		return nil
	}
	reason, machine := "", d.Evidence.Machine
	switch disk := Classify(d.Evidence); {
	case disk.State != Intact:
		reason = disk.Damage.Reason
	case disk.Record.Superseded:
		reason = "a recovery has replaced this data's cluster"
	case disk.Record.Left:
		reason = "the member has left its cluster"
	case machine != nil && sameMember(machine.Volume.Launch, d.Evidence.WAL) && d.Index != 0 && d.Index < machine.Index:
		reason = fmt.Sprintf("its log ends at %d, and had reached %d", d.Index, machine.Index)
	default:
		return nil
	}
	var moves []string
	for _, file := range d.Records {
		moves = append(moves, fmt.Sprintf("mv -T --backup=numbered %s %[1]s.old", file))
	}
	return fmt.Errorf("an earlier agent left records by which it would not start this data: %s; "+
		"if this is the data that you want, as after a restore, run '%s'", reason, strings.Join(moves, "; "))
}
