package member

import (
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// HasRun reports whether the disks, as they are mounted now, show that a cluster's etcd
// has run on this machine. What cannot be read counts as yes.
func HasRun(root hostfs.Root, c config.Cluster) bool {
	dir := datadir.Of(root, c)
	machine, err := dir.Machine()
	if err != nil || machine != nil && machine.Volume.Launched() && !machine.Owner.Differs(record.MachineID{Machine: datadir.MachineID(root)}) {
		return true
	}
	if rec, err := dir.Record(); err != nil || rec != nil && rec.Launched() {
		return true
	}
	w, err := dir.ReadWAL(datadir.Head, "")
	return err != nil || w.Identity.MemberID != 0 || w.Damage != ""
}
