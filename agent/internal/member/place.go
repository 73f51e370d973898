package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// whereabouts is what the loop knows of where its member lies.
type whereabouts struct {
	// configured is the cluster as the configuration has it. tools has it as it is run.
	configured config.Cluster
	// recorded is the root disk's record, or zero. If it is unreadable, err says why.
	recorded  record.Place
	err       error
	placement decide.Placement
	// options are those that this agent has mounted the volume with, or nil.
	options *string
	// identified is the disk whose filesystem was last asked for its UUID.
	identified record.DiskID
}

func placeOf(c config.Cluster) record.Place {
	e := c.Etcd
	p := record.Place{DataDir: c.DataDir, Runner: record.Runner{
		External: c.Membership == config.MembershipExternal, Runtime: string(e.Runtime), Binary: e.Binary, Image: e.Image, MetricsPort: c.Ports.Metrics,
	}}
	if p.Runner.External || e.Runtime == config.RuntimeStaticPod {
		p.Runner.Manifest = e.Manifest
	}
	if v := c.Volume; v != nil {
		p.Device = record.Device{Path: v.Device, Serial: v.Serial, Label: v.Label, WWN: v.WWN, MountPoint: v.MountPoint, MountOptions: strings.Join(v.MountOptions, ",")}
	}
	return p
}

// inPlace returns the cluster as it would be configured for another place.
func inPlace(c config.Cluster, p record.Place) config.Cluster {
	own := placeOf(c)
	if d := p.Device; !decide.SameStorage(own, p) {
		c.DataDir, c.Volume = p.DataDir, nil
		if d.Exists() {
			c.Volume = &config.Volume{Device: d.Path, Serial: d.Serial, Label: d.Label, WWN: d.WWN, MountPoint: d.MountPoint, MountOptions: []string{d.MountOptions}}
		}
	}
	if r := p.Runner; r.Runtime != "" && !decide.SameRunner(own.Runner, r) {
		c.Membership, c.Ports.Metrics = config.MembershipManaged, r.MetricsPort
		if r.External {
			c.Membership = config.MembershipExternal
		}
		c.Etcd.Runtime, c.Etcd.Manifest, c.Etcd.Binary, c.Etcd.Image = config.Runtime(r.Runtime), cmp.Or(r.Manifest, c.Etcd.Manifest), r.Binary, r.Image
	}
	return c
}

// settle reads the root disk's records, and points the member's tools at the place where it is to be looked for.
func (m *Member) settle(ctx context.Context) (*record.Machine, error) {
	w, last := &m.where, m.View().Facts
	machine, machineErr := m.Dir.Machine()
	stored, err := m.Dir.Place()
	// Removing the record is no way to pull the place from under a member that this agent runs.
	if w.err = err; stored != nil {
		w.recorded = *stored
	} else if last.Self.Disk != decide.Intact {
		w.recorded = record.Place{}
	}
	if machine != nil && w.recorded.Platform != "" && w.recorded.Platform != string(m.Platform) {
		// Each source of metadata has its own name for one machine.
		machine.Owner.Instance = ""
	}
	if machine != nil && machine.Owner.Differs(m.machineID(machine)) || machine == nil && last.Self.Disk != decide.Intact {
		w.recorded = record.Place{}
	}

	former, configured := last.Self.Record, placeOf(w.configured)
	if machine != nil {
		former = machine.Volume
	}
	warned := w.placement.Warning
	w.placement = decide.Placement{Place: configured}
	same := decide.SameStorage(w.recorded, configured) && (w.recorded.Runner.Runtime == "" || decide.SameRunner(w.recorded.Runner, configured.Runner))
	if w.recorded.DataDir != "" && former.Launched() && !same {
		w.placement = decide.Locate(m.survey(ctx, former, last))
	}
	if old := w.recorded; old.Device.Path != "" && old.UUID != "" && former.Launched() && decide.SameStorage(old, configured) && !m.View().disk.mounted {
		if at := m.sight(ctx, w.configured); at.Closed && at.UUID != old.UUID {
			foundAt, err := volume.FindUUID(ctx, m.root, old.UUID)
			w.placement = decide.Renumbered(w.placement, old, at, foundAt, err)
		}
	}
	if warning := w.placement.Warning; !m.daemon() && warning != "" && warning != warned {
		m.log.Warn(warning)
	}
	m.warn("moved", w.placement.Warning)
	m.occupy(ctx, inPlace(w.configured, w.placement.Place), last.Self.Running)
	return machine, cmp.Or(machineErr, w.err)
}

// survey looks at the recorded and the configured place, and changes neither.
func (m *Member) survey(ctx context.Context, former record.Volume, last decide.Facts) decide.Whereabouts {
	configured, recorded := m.where.configured, m.where.recorded
	old := inPlace(configured, recorded)
	w := decide.Whereabouts{
		Former: former, File: datadir.PlacePath(configured.Name), Last: last, Recorded: recorded, Configured: placeOf(configured),
		AtRecorded: m.sight(ctx, old), AtConfigured: m.sight(ctx, configured),
	}
	if point := recorded.Device.MountPoint; point != "" {
		above, _ := volume.FstabAbove(m.root, point)
		w.InFstab = slices.Contains(above, point)
	}
	absent := func(hostPath string) bool {
		_, err := os.Stat(m.root.Path(hostPath))
		return errors.Is(err, fs.ErrNotExist)
	}
	w.ManifestExists = !absent(old.Etcd.Manifest)
	w.RuntimeGone = old.Etcd.Runtime == config.RuntimeSystemd && absent("/run/systemd/system")
	if rec := w.AtRecorded.Record; rec != nil && (rec.Left || rec.Condemned.Reason != "") {
		r := m.NewRuntime(old)
		state, err := r.State(ctx)
		w.Stopped = errors.Join(err, r.Close()) == nil && !state.Active
	}
	return w
}

func (m *Member) sight(ctx context.Context, c config.Cluster) decide.Sight {
	state := volume.State{Mounted: true}
	if c.Volume != nil {
		var err error
		if state, err = volume.Inspect(ctx, m.root, *c.Volume); err != nil {
			return decide.Sight{}
		}
	}
	if !state.Mounted {
		return decide.Sight{Usable: true, Closed: true, UUID: state.UUID}
	}
	dir := datadir.Of(m.root, c)
	rec, recordErr := dir.Record()
	wal, walErr := dir.ReadWAL(decide.Head, state.Serial)
	return decide.Sight{Usable: recordErr == nil && walErr == nil, Record: rec, Home: dir.Home(state.Serial), WAL: wal.Identity}
}

// occupy makes the tools those of a place. An etcd that another runtime was told to run is stopped first.
func (m *Member) occupy(ctx context.Context, c config.Cluster, running bool) {
	old, now := placeOf(m.Cluster), placeOf(c)
	otherRuntime := m.Cluster.Etcd.Runtime != c.Etcd.Runtime || c.Etcd.Runtime == config.RuntimeStaticPod && m.Cluster.Etcd.Manifest != c.Etcd.Manifest
	if otherRuntime && running && !now.Runner.External {
		if err := m.Runtime.Stop(ctx); err != nil {
			m.warn("moved", fmt.Sprintf("cannot stop etcd under its old runtime: %v", err))
			return
		}
	}
	// A child process is told its directory at each start, and would end with its runtime.
	if otherRuntime || c.Etcd.Runtime != config.RuntimeProcess && (old.DataDir != now.DataDir || old.Device.MountPoint != now.Device.MountPoint) {
		_ = m.Runtime.Close()
		m.Runtime = m.NewRuntime(c)
	}
	m.Cluster, m.Dir = c, datadir.Of(m.root, c)
}

// missing says why the data may exist although it is not in the data directory, or "".
func (m *Member) missing() (string, error) {
	if why := m.where.placement.Missing; why != "" || m.Cluster.Volume != nil {
		return why, nil
	}
	mounts := decide.Mounts{DataDir: m.Cluster.DataDir, Recorded: m.where.recorded, File: datadir.PlacePath(m.Cluster.Name), Mounted: map[string]bool{}}
	var err error
	if mounts.Fstab, err = volume.FstabAbove(m.root, mounts.DataDir); err != nil {
		return "", err
	}
	for _, point := range append(slices.Clone(mounts.Fstab), cmp.Or(mounts.Recorded.Mount, "/")) {
		if mounts.Mounted[point], err = volume.IsMounted(m.root, point); err != nil {
			return "", err
		}
	}
	return decide.Unmounted(mounts), nil
}

// ensureVolume falls back on the options that the volume was last mounted with.
func (m *Member) ensureVolume(ctx context.Context, v config.Volume) (volume.State, error) {
	state, err := volume.Ensure(ctx, m.root, v, m.log)
	options, old := strings.Join(v.MountOptions, ","), m.where.recorded
	warning := ""
	if errors.Is(err, volume.ErrOptions) && old.Device.Exists() && old.Device.MountOptions != options {
		warning = fmt.Sprintf("the volume is mounted with its former options, because: %v", err)
		options, v.MountOptions = old.Device.MountOptions, []string{old.Device.MountOptions}
		state, err = volume.Ensure(ctx, m.root, v, m.log)
	}
	if state.JustMounted {
		m.where.options = &options
		m.warn("mount options", warning)
	} else if placeOf(m.Cluster).Device.MountOptions == old.Device.MountOptions {
		m.warn("mount options", "")
	}
	return state, err
}

// recordPlace stores where the disk's record has just been seen. Mount options and a
// runtime are recorded only once they have worked, so that no mistake is ever held on to.
func (m *Member) recordPlace(v *View, rec record.Volume) error {
	w, p := &m.where, placeOf(m.Cluster)
	old := w.recorded
	p.Disk, p.Platform = rec.Disk, string(m.Platform)
	if works := v.Facts.Self.Serving && (v.Facts.Self.Running || v.Facts.External); !works && (old.Runner.Runtime == "" || !decide.SameRunner(old.Runner, p.Runner)) {
		p.Runner = record.Runner{}
	}
	var err error
	if p.Mount, err = volume.MountPointOf(m.root, p.DataDir); err != nil {
		return err
	}
	if c := m.Cluster; c.Volume != nil {
		if w.options != nil {
			p.Device.MountOptions = *w.options
		} else if old.Device.Exists() {
			p.Device.MountOptions = old.Device.MountOptions
		}
		if old.Disk == p.Disk && old.Mount == p.Mount {
			p.UUID = old.UUID
		}
		if p.UUID == "" && w.identified != p.Disk {
			ctx, cancel := context.WithTimeout(context.Background(), askPatience)
			defer cancel()
			w.identified = p.Disk
			p.UUID, err = volume.UUID(ctx, m.root, *c.Volume)
		}
	}
	if w.recorded = p; w.err != nil {
		// A later release may have written it.
		return fmt.Errorf("%w; restore it, or remove it to have it written again", w.err)
	}
	return errors.Join(err, m.Dir.SavePlace(p))
}

// Where returns the cluster as it is run on this machine, which is not as configured while a change of place is set aside.
func (m *Member) Where(ctx context.Context) config.Cluster {
	// Records that cannot be read leave the configured place.
	_, _ = m.settle(ctx)
	return m.Cluster
}
