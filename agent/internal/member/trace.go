package member

import (
	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// HasRun reports whether the disks, as they are mounted now, show that a cluster's etcd
// has run on this machine. After an error that is unknown.
func HasRun(root hostfs.Root, c config.Cluster) (bool, error) {
	dir := datadir.Of(root, c)
	machine, err := dir.Machine()
	if err != nil {
		return false, err
	}
	if machine != nil && machine.Volume.Launched() && !machine.Owner.Differs(record.MachineID{Machine: datadir.MachineID(root)}) {
		return true, nil
	}
	if rec, err := dir.Record(); err != nil || rec != nil && rec.Launched() {
		return err == nil, err
	}
	if ran, err := holdsLog(dir); ran || err != nil {
		return ran, err
	}
	if c.DataDir, err = strayDataDir(root, c); c.DataDir == "" {
		return false, err
	}
	return holdsLog(datadir.Of(root, c))
}

func holdsLog(dir datadir.Dir) (bool, error) {
	w, err := dir.ReadWAL(decide.Head, "")
	return w.Identity.MemberID != 0 || w.Damage != "", err
}
