package decide

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
	"github.com/etcdboot/etcdboot/agent/internal/text"
)

// DrillReport is what one drill did and found.
type DrillReport struct {
	Cluster string              `json:"cluster"`
	Outcome record.DrillOutcome `json:"outcome"`
	// Reason says why it did not pass, and what to do.
	Reason string `json:"reason,omitempty"`
	// Point is a snapshot's name, with @REVISION if changes were added. Taken is the time of its last change, or of the snapshot.
	Point    string       `json:"point,omitempty"`
	Revision int64        `json:"revision,omitempty"`
	Taken    time.Time    `json:"taken,omitzero"`
	Size     int64        `json:"size,omitempty"`
	Etcd     etcd.Version `json:"etcd,omitzero"`
	Keys     int64        `json:"keys"`
	// Compared is true if the live cluster had the same at Revision.
	Compared bool `json:"compared"`
	// RestoreSeconds is from the first byte of the snapshot until etcd served.
	RestoreSeconds float64     `json:"restoreSeconds,omitempty"`
	Steps          []DrillStep `json:"steps"`
	Notes          []string    `json:"notes,omitempty"`
}

// DrillStep is one that has been done.
type DrillStep struct {
	Text    string  `json:"text"`
	Seconds float64 `json:"seconds"`
}

// Summary is the report in one clause.
func (r DrillReport) Summary() string {
	if r.Outcome != record.DrillPassed {
		return text.Clip(r.Reason, 1000)
	}
	compared := "the same as in the live cluster"
	if !r.Compared {
		compared = "not compared with the live cluster"
	}
	return fmt.Sprintf("revision %d restored in %.1fs, its keys (%d) %s", r.Revision, r.RestoreSeconds, r.Keys, compared)
}

// DrillFailure shows the backups to be wanting. Any other error only keeps a drill from being tried.
type DrillFailure struct{ Err error }

func (e DrillFailure) Error() string { return e.Err.Error() }
func (e DrillFailure) Unwrap() error { return e.Err }

// SaveAnew mends most failures of a drill.
const SaveAnew = "take a new snapshot with 'etcdboot snapshot save', then run 'etcdboot snapshot drill'"

// DrillFailed formats a DrillFailure.
func DrillFailed(format string, args ...any) error { return DrillFailure{fmt.Errorf(format, args...)} }

// Ended completes a report with the error that ended the drill, or nil.
func (r DrillReport) Ended(err error) DrillReport {
	switch {
	case err == nil:
		r.Outcome = record.DrillPassed
	case errors.As(err, new(DrillFailure)):
		r.Outcome, r.Reason = record.DrillFailed, text.Plain(err.Error())
	default:
		r.Outcome, r.Reason = record.DrillNotTried, text.Plain(err.Error())
	}
	return r
}

// DrillPoint is what a drill restores: the latest, if nothing is missing. The agents must have spoken before the store was listed.
func DrillPoint(f Facts, said []Message) (Snapshot, error) {
	point, gap, err := LatestPoint(f)
	switch {
	case errors.Is(err, ErrNoSnapshot):
		return point, f.lacking(err.Error())
	case err != nil:
		return point, errors.New("it is unknown which of the store's snapshots are this cluster's; see 'etcdboot snapshot list', and drill on a member once it has saved one")
	case gap != "":
		return point, f.lacking("in the backup store, " + gap + "; " + SaveAnew)
	}
	for _, m := range said {
		if shipped := m.Status.Stream.Revision; shipped > point.Revision && m.Report != nil && m.Report.Record.Launch.ClusterID == f.ClusterID() {
			return point, f.lacking(fmt.Sprintf("%s has shipped the changes up to revision %d, and the store restores only revision %d; "+
				"see that all members have one backup.store and that nothing else deletes from it, %s", m.Status.Member, shipped, point.Revision, SaveAnew))
		}
	}
	return point, nil
}

// lacking is a failure, unless what is missing may lie in a directory that cannot be seen now.
func (f Facts) lacking(what string) error {
	if silent, found := find(f.Peers, func(p Peer) bool { return p.Agent == nil }); found && f.Self.Shares {
		return fmt.Errorf("%s does not answer, and its directory may hold what is missing here: %s", silent.Name, what)
	}
	return DrillFailure{errors.New(what)}
}

// EtcdForDrill picks the first of the programs at hand that may open the data.
func EtcdForDrill(data etcd.Version, programs []etcd.Program) (etcd.Program, error) {
	if i := slices.IndexFunc(programs, func(p etcd.Program) bool { return canOpen("", data, p.Version) == nil }); i >= 0 {
		return programs[i], nil
	}
	return etcd.Program{}, fmt.Errorf("the data is of etcd %s, and no etcd binary at hand may open it; run 'etcdboot snapshot drill --etcd FILE' with one of that version", data.Series())
}

// DrillWitness is the member that a drill compares with: a follower if there is one, and this member before another.
func (v *View) DrillWitness(clusterID record.ID) (Probe, bool) {
	sound := func(p Probe) bool {
		return p.ClusterID == clusterID && p.Members != nil && !includes(v.Hashes.Odd, p.MemberID)
	}
	if own, answers := v.Probe(v.MemberID()); answers && sound(own) && !v.leads() {
		return own, true
	} else if p, found := find(v.Probes, func(p Probe) bool { return sound(p) && p.MemberID != p.Leader }); found {
		return p, true
	}
	return find(v.Probes, sound)
}

// DrillDisk is the room that a drill of a database takes: etcd's log too, and what it rewrites as it compacts.
func DrillDisk(database int64) int64 { return database + database/8 + walToRun }

// DrillMemory is what must be available. The database is mapped, and its pages can be dropped; etcd's index cannot.
func DrillMemory(database int64) int64 { return 2*MemoryToGoOn + database/2 }

// MemoryToGoOn is the available memory below which a drill gives up.
const MemoryToGoOn = 96 << 20
