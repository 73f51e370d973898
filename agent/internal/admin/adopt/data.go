package adopt

import (
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// checkData fails unless the agent would start etcd on the data as it lies.
func (a adoptee) checkData() error {
	d := decide.AdoptedData{Dir: a.DataDir, Closes: a.cluster.Etcd.Runtime == config.RuntimeSystemd}
	err := fs.WalkDir(os.DirFS(a.root.Path(a.DataDir)), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case name == ".":
			info, err := entry.Info()
			if err == nil {
				d.Open = info.Mode()&0o001 != 0
			}
			return err
		case path.Dir(name) == "." && name != "member":
			if d.Entries = append(d.Entries, name); entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type() == fs.ModeSymlink:
			d.Links = append(d.Links, path.Join(a.DataDir, name))
		}
		return nil
	})
	if err == nil {
		err = a.readRecords(&d)
	}
	if err != nil {
		return err
	}
	return decide.CheckAdoptedData(d)
}

// readRecords finds what an earlier agent left, and the data that it would compare that with.
func (a adoptee) readRecords(d *decide.AdoptedData) error {
	dir := datadir.Of(a.root, a.cluster)
	volume, volumeErr := dir.Record()
	machine, machineErr := dir.Machine()
	if volume != nil {
		d.Records = append(d.Records, a.cluster.StateDir())
	}
	if machine != nil {
		d.Records = append(d.Records, datadir.MachinePath(a.Cluster))
	}
	if err := errors.Join(volumeErr, machineErr); err != nil || len(d.Records) == 0 {
		return err
	}
	id, err := datadir.MachineID(a.root)
	if err != nil {
		return err
	}
	var identity record.Fingerprint
	if v := a.cluster.Volume; v != nil {
		identity.Serial = v.Serial
	}
	head, err := dir.ReadWAL(decide.Head, identity)
	d.Evidence = decide.Evidence{
		Record: volume, Machine: machine, Here: record.MachineID{Machine: id}, OwnVolume: a.cluster.Volume != nil,
		Fingerprint: dir.Fingerprint(identity), WAL: head.Identity, Damage: record.Damage{Reason: head.Damage}, Blank: record.Volume{Cluster: a.Cluster},
	}
	// The end of a log that etcd is writing may look torn.
	if tail, err := dir.ReadWAL(decide.Tail, identity); err == nil && tail.Damage == "" {
		d.Index = tail.Index
	}
	return err
}
