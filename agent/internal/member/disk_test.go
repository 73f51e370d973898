package member

import (
	"testing"

	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func TestMembersRememberedOnTheRootDiskCountOnlyOnTheMachineThatWroteThem(t *testing.T) {
	disk := diskView{Disk: decide.Disk{State: decide.Unavailable}, machine: &record.Machine{
		Owner:  record.MachineID{Machine: "builder"},
		Volume: record.Volume{Members: []record.Member{{ID: 1, Name: "a", PeerURL: "https://192.0.2.1:2380"}}},
	}}
	for machine, want := range map[string]int{"builder": 1, "clone": 0} {
		var m Member
		m.machine = machine
		if got := m.lastRecord(disk).Members; len(got) != want {
			t.Errorf("the %s would ask %v", machine, got)
		}
	}
}
