package decide_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestWithoutTheMachineIDTheRootDisksRecordIsNobodys(t *testing.T) {
	for name, tc := range map[string]struct {
		owner string
		wiped bool
		want  decide.DiskState
	}{
		"an intact member starts":                   {"builder", false, decide.Intact},
		"a blank disk may be a clone's, or lost":    {"builder", true, decide.Unavailable},
		"a record that names no machine needs none": {"", true, decide.Lost},
	} {
		a := rebooted()
		a.Seen.Root = decide.RootDisk{MachineIDErr: errIO, Machine: &record.Machine{Owner: record.MachineID{Machine: tc.owner}, Volume: *a.Seen.Records.Record}}
		if a.Seen.Volume.Mounted = true; tc.wiped {
			a.Wipe()
		}
		if v, _ := a.look(); v.Self.Disk != tc.want || tc.want == decide.Unavailable && !strings.Contains(v.Self.Damage.Reason, errIO.Error()) {
			t.Errorf("%s: the disk is %s (%s)", name, v.Self.Disk, v.Self.Damage.Reason)
		}
		if owner := a.run(time.Minute).Seen.Root.Machine.Owner.Machine; owner != tc.owner {
			t.Errorf("%s: the record now belongs to %q", name, owner)
		}
		if started := slices.Contains(a.Taken, decide.StartEtcd); !tc.wiped && !started {
			t.Errorf("%s: it took %v", name, a.Taken)
		}
	}
}

func TestOnlyAGarbledRecordOnTheRootDiskIsWrittenOver(t *testing.T) {
	for cause, rewritten := range map[error]bool{record.ErrGarbled: true, record.ErrLater: false, errIO: false} {
		a := rebooted()
		a.Seen.Root.MachineErr = fmt.Errorf("cannot read machine.json: %w", cause)
		a.run(time.Minute)
		warned := slices.ContainsFunc(a.message.Status.Warnings, func(w string) bool { return strings.Contains(w, cause.Error()) })
		if slices.Contains(a.Done, decide.Mirror) != rewritten || warned == rewritten || !slices.Contains(a.Taken, decide.StartEtcd) {
			t.Errorf("%v: it took %v, did %v, and warns %q", cause, a.Taken, slices.Compact(a.Done), a.message.Status.Warnings)
		}
	}
}
