package decide

import (
	"strings"
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestClassify(t *testing.T) {
	here, elsewhere := record.Fingerprint{Serial: "vol-1"}, record.Fingerprint{Serial: "vol-2"}
	unlaunched := blank("a", holding(bootstrap)).Record
	unlaunched.Fingerprint = here
	launched := founder("a").Record
	launched.Fingerprint, launched.Launch.Fingerprint = here, here
	invalidated := launched
	invalidated.Invalidated.Reason = "it was given up"
	events := launched
	events.Cluster = "events"
	wal := launched.Launch
	copiedWAL := wal
	copiedWAL.Fingerprint = elsewhere
	otherWAL := record.Launch{ClusterID: strangerID, MemberID: 7}
	root := &record.Machine{Owner: record.MachineID{Machine: "this"}, Volume: launched}
	image := &record.Machine{Owner: record.MachineID{Machine: "the builder"}, Volume: launched}

	for _, tc := range []struct {
		name     string
		evidence Evidence
		// want is the state, then whichever of these hold: new (a fresh disk ID), staged, readable.
		want   string
		member record.ID
	}{
		{"nothing at all", Evidence{}, "blank new", 0},
		{"a charter", Evidence{Record: &unlaunched}, "blank", 0},
		{"a staged WAL that was never recorded", Evidence{Record: &unlaunched, Staged: wal}, "blank", 0},
		{"a copy of a charter", Evidence{Record: &unlaunched, Fingerprint: elsewhere}, "blank new", 0},
		{"a record from before the launch", Evidence{Record: &unlaunched, Machine: root}, "lost new", wal.MemberID},
		{"record and WAL agree", Evidence{Record: &launched, WAL: wal}, "intact", wal.MemberID},
		{"staged beside the old data", Evidence{Record: &launched, Staged: wal, WAL: otherWAL}, "intact staged", wal.MemberID},
		{"a copy of that", Evidence{Record: &launched, Staged: copiedWAL, WAL: otherWAL}, "lost staged readable", wal.MemberID},
		{"data with no record", Evidence{WAL: otherWAL}, "intact new", 7},
		{"data whose record only the root disk has", Evidence{WAL: wal, Machine: root}, "intact new", wal.MemberID},
		{"an emptied data directory", Evidence{Record: &launched}, "lost", wal.MemberID},
		{"a blank volume on a former member", Evidence{Machine: root}, "lost new", wal.MemberID},
		{"a damaged WAL", Evidence{Record: &launched, Damage: record.Damage{Reason: "bad checksum"}}, "lost", wal.MemberID},
		{"damaged files with no record", Evidence{Damage: record.Damage{Reason: "bad checksum"}}, "lost new", 0},
		{"a copy", Evidence{Record: &launched, WAL: copiedWAL}, "lost readable", wal.MemberID},
		{"condemned data", Evidence{Record: &invalidated, WAL: wal}, "lost", wal.MemberID},
		{"another member's WAL", Evidence{Record: &launched, WAL: otherWAL}, "foreign", wal.MemberID},
		{"another cluster's volume", Evidence{Record: &events, WAL: wal}, "foreign new", 0},
		{"data baked into the image", Evidence{Record: &launched, WAL: wal, Machine: image}, "foreign", wal.MemberID},
		{"only records baked into the image", Evidence{Record: &launched, Machine: image}, "blank new", 0},
		{"a volume that moved to a new machine", Evidence{Record: &launched, WAL: wal, Machine: image, OwnVolume: true}, "intact", wal.MemberID},
	} {
		t.Run(tc.name, func(t *testing.T) {
			e := tc.evidence
			e.Here, e.Blank = root.Owner, blank("a", newDisk).Record
			if e.Fingerprint == (record.Fingerprint{}) {
				e.Fingerprint = here
			}
			d := Classify(e)
			got := []string{string(d.State)}
			for i, holds := range []bool{d.Record.Disk == e.Blank.Disk, d.Staged, d.Damage.Readable} {
				if holds {
					got = append(got, []string{"new", "staged", "readable"}[i])
				}
			}
			if strings.Join(got, " ") != tc.want || d.Record.Launch.MemberID != tc.member {
				t.Errorf("got %v with member %s, want %s with member %s", got, d.Record.Launch.MemberID, tc.want, tc.member)
			}
			if explained := d.Damage.Reason != ""; explained != (d.State == Lost || d.State == Foreign) {
				t.Errorf("a disk that is %s has the damage %q", d.State, d.Damage.Reason)
			}
			if d.State != Foreign && d.Unrecorded != (d.Record.Disk == e.Blank.Disk) {
				t.Errorf("Unrecorded is %t for disk %s", d.Unrecorded, d.Record.Disk)
			}
		})
	}
}

func TestTheRootDiskRemembersARecoveryThatTheVolumeMissed(t *testing.T) {
	old, recovered := founder("a").Record, founder("a", seed).Record
	d := Classify(Evidence{Record: &old, WAL: old.Launch, Machine: &record.Machine{Volume: recovered}, Blank: blank("a", newDisk).Record})
	if d.State != Intact || !d.Record.Superseded || !d.Unrecorded {
		t.Errorf("the old volume is %s, superseded %t, unrecorded %t", d.State, d.Record.Superseded, d.Unrecorded)
	}
}
