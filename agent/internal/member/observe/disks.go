package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/hostfs"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/member/deps"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

func (r Reading) rootDisk() (d decide.RootDisk) {
	d.MachineID, d.MachineIDErr = datadir.MachineID(r.Root)
	d.Machine, d.MachineErr = r.Dir.Machine()
	d.Place, d.PlaceErr = r.Dir.Place()
	if d.Hostname, _ = os.Hostname(); !r.Root.IsHost() {
		if data, err := os.ReadFile(r.Root.Path("/etc/hostname")); err == nil {
			d.Hostname = strings.TrimSpace(string(data))
		}
	}
	return d
}

// places looks at the recorded and the configured place.
func (r Reading) places(ctx context.Context) decide.Whereabouts {
	recorded := r.View.Recorded
	old := deps.InPlace(r.Configured, recorded)
	w := decide.Whereabouts{
		AtRecorded: r.sight(ctx, old), AtConfigured: r.sight(ctx, r.Configured), ManifestExists: !r.absent(old.Etcd.Manifest),
		RuntimeGone: old.Etcd.Runtime == config.RuntimeSystemd && r.absent("/run/systemd/system"),
	}
	if point := recorded.Device.MountPoint; point != "" {
		above, _ := volume.FstabAbove(r.Root, point)
		w.InFstab = slices.Contains(above, point)
	}
	if rec := w.AtRecorded.Record; rec != nil && (rec.Left || rec.Invalidated.Reason != "") {
		runtime := r.NewRuntime(old)
		state, err := runtime.State(ctx)
		w.Stopped = errors.Join(err, runtime.Close()) == nil && !state.Active
	}
	return w
}

func (r Reading) sight(ctx context.Context, c config.Cluster) decide.Sight {
	state := volume.State{Mounted: true}
	if c.Volume != nil {
		var err error
		if state, err = volume.Inspect(ctx, r.Root, *c.Volume); err != nil {
			return decide.Sight{}
		}
	}
	if !state.Mounted {
		return decide.Sight{Usable: true, Closed: true, UUID: state.UUID}
	}
	dir := datadir.Of(r.Root, c)
	rec, recordErr := dir.Record()
	wal, walErr := dir.ReadWAL(decide.Head, state.Identity)
	return decide.Sight{Usable: recordErr == nil && walErr == nil, Record: rec, Fingerprint: dir.Fingerprint(state.Identity), WAL: wal.Identity}
}

func (r Reading) mounts() (m decide.Mounts, err error) {
	m.Fstab, err = volume.FstabAbove(r.Root, r.Cluster.DataDir)
	m.Mounted = map[string]bool{}
	for _, point := range append(slices.Clone(m.Fstab), cmp.Or(r.View.Recorded.Mount, "/")) {
		if err == nil {
			m.Mounted[point], err = volume.IsMounted(r.Root, point)
		}
	}
	return m, err
}

func (r Reading) records() (all decide.Records, err error) {
	identity := r.View.Volume.Identity
	if all.Record, err = r.Dir.Record(); err != nil {
		return all, fmt.Errorf("%w; restore it, or move it away so that the agent reads etcd's own files instead", err)
	}
	if all.Staged, err = r.Dir.ReadStaged(identity); err != nil {
		return all, err
	}
	all.Fingerprint = r.Dir.Fingerprint(identity)
	all.Request, all.RequestErr = r.Dir.Request()
	all.Maintenance, all.MaintenanceErr = r.Dir.Maintenance()
	all.Space, _ = r.Dir.Space()
	all.Mount, _ = volume.MountPointOf(r.Root, r.Cluster.DataDir)
	info, err := r.Dir.StatDatabase()
	if all.DatabaseKnown = err == nil || errors.Is(err, fs.ErrNotExist); err == nil {
		all.Database = info.Sys().(*syscall.Stat_t).Ino
	}
	return all, nil
}

// wal believes in damage only when it reads the same twice, because etcd may be in the middle of a write.
func (r Reading) wal(depth decide.Depth) (decide.WAL, error) {
	w, err := r.Dir.ReadWAL(depth, r.View.Volume.Identity)
	if err != nil || w.Damage == "" {
		return w, err
	}
	again, err := r.Dir.ReadWAL(depth, r.View.Volume.Identity)
	if err == nil && again.Damage != "" && (again.Damage != w.Damage || again.Index != w.Index) {
		err = errors.New("it changes while it is read")
	}
	return again, err
}

func (r Reading) clutter() (c decide.Clutter) {
	c.Leftovers, c.LeftoverSize = r.Dir.Leftovers()
	all, _ := r.Dir.Quarantined()
	for _, aside := range all {
		c.Quarantined += aside.Size
	}
	return c
}

// dataDirArgument is how kubeadm writes the flag. Its paths are the same in the pod as on the host.
var dataDirArgument = regexp.MustCompile(`(?m)^\s*- ["']?--data-dir=([^\s"']+)`)

// strayDataDir is where another tool's manifest keeps etcd's data, if that is not the configured place.
func strayDataDir(root hostfs.Root, c config.Cluster) (string, error) {
	if c.Membership != config.MembershipExternal {
		return "", nil
	}
	manifest, err := os.ReadFile(root.Path(c.Etcd.Manifest))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if found := dataDirArgument.FindSubmatch(manifest); found != nil && root.Path(string(found[1])) != root.Path(c.DataDir) {
		return path.Clean(string(found[1])), nil
	}
	return "", nil
}

// HasRun reports whether the disks, as they are mounted now, show that a cluster's etcd
// has run on this machine. After an error that is unknown.
func HasRun(root hostfs.Root, c config.Cluster) (bool, error) {
	dir := datadir.Of(root, c)
	machine, err := dir.Machine()
	if err != nil {
		return false, err
	}
	if machine != nil && machine.Volume.Launched() {
		if id, err := datadir.MachineID(root); !machine.Owner.Differs(record.MachineID{Machine: id}) {
			return err == nil, err
		}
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
	w, err := dir.ReadWAL(decide.Head, record.Fingerprint{})
	return w.Identity.MemberID != 0 || w.Damage != "", err
}
