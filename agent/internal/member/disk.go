package member

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/config"
	"github.com/etcdboot/etcdboot/agent/internal/decide"
	"github.com/etcdboot/etcdboot/agent/internal/etcd/datadir"
	"github.com/etcdboot/etcdboot/agent/internal/host/crashpoint"
	"github.com/etcdboot/etcdboot/agent/internal/host/volume"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// diskView is the verdict on the disk, with what later steps need of the evidence.
type diskView struct {
	decide.Disk
	serial  string
	wal     decide.WAL
	depth   decide.Depth
	machine *record.Machine
	// baked is true if machine came with the image.
	baked bool
	// mounted is true if the volume is at its mount point, or there is none.
	mounted bool
	// denied is true if it is this user, not the disk, that is at fault.
	denied bool
}

// hasRun reports whether this machine is known to have been a member.
func (d diskView) hasRun() bool {
	return d.State == decide.Intact || d.State == decide.Lost || (d.machine != nil && !d.baked && d.machine.Volume.Launched())
}

// lastRecord falls back on the root disk's copy while the volume cannot be read, unless that came with the image.
func (m *Member) lastRecord(d diskView) record.Volume {
	if d.State == decide.Unavailable && d.machine != nil && !d.machine.Owner.Differs(m.machineID(d.machine)) {
		return d.machine.Volume
	}
	return d.Record
}

// namesMember reports whether the disk is bound to the name in its record.
func (d diskView) namesMember() bool {
	return d.State != decide.Foreign && d.Record.Member != "" && (d.Record.Launched() || len(d.Record.Charters) > 0)
}

// adoptDisk copies the verdict on the disk into the facts.
func (v *View) adoptDisk() {
	f, d := &v.Facts, v.disk
	f.Self.Disk, f.Self.Damage, f.Self.Record = d.State, d.Damage, d.Record
	f.Unrecorded, f.Staged = d.Unrecorded, d.Staged
	f.Self.Running = v.Process.Active && !f.External
	if d.Record.Order.Exists() && !f.Self.Running && d.depth == decide.Whole {
		f.Self.Position = decide.Position{Known: true, Term: d.wal.Term, Index: d.wal.Index, Voters: d.wal.Voters, Reconfiguring: d.wal.Reconfiguring}
	}
}

func (m *Member) readDisk(ctx context.Context, v *View, machine *record.Machine, machineErr error, mayFormat bool) diskView {
	d := diskView{machine: machine, baked: machine != nil && machine.Owner.Differs(m.machineID(machine))}
	unavailable := func(err error) diskView {
		d.State, d.Damage = decide.Unavailable, record.Damage{Reason: err.Error()}
		d.denied = errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0
		if cause, ok := errors.AsType[*fs.PathError](err); ok && d.denied {
			// Advice on mending the disk would be wrong.
			d.Damage.Reason = cause.Error()
		}
		return d
	}
	blank := record.Volume{Format: record.Format, Cluster: m.Cluster.Name, Disk: record.DiskID(FreshToken())}
	e := decide.Evidence{Machine: machine, Here: m.machineID(machine), OwnVolume: m.Cluster.Volume != nil, Blank: blank}

	var err error
	if e.Missing, err = m.missing(); err != nil {
		e.Missing = fmt.Sprintf("cannot tell whether %s is mounted: %v", m.Cluster.DataDir, err)
	}
	if m.where.placement.Shut {
		return unavailable(errors.New(e.Missing))
	}
	state, err := m.mount(ctx, mayFormat && e.Missing == "")
	if err != nil && e.Missing != "" {
		err = fmt.Errorf("%s (%w)", e.Missing, err)
	}
	if err != nil {
		return unavailable(err)
	}
	if d.mounted = state.Mounted; state.Blank {
		// Only a command gets here: what `run` would format holds nothing.
		d.Disk = decide.Classify(e)
		return d
	}
	if m.Cluster.Membership != config.MembershipExternal {
		if v.Process, err = m.Runtime.State(ctx); err != nil && m.daemon() {
			return unavailable(fmt.Errorf("cannot tell whether etcd is running: %w", err))
		}
	}
	d.serial, e.Home = state.Serial, m.Dir.Home(state.Serial)
	if e.Record, err = m.Dir.Record(); err != nil {
		return unavailable(fmt.Errorf("%w; restore it, or move it away so that the agent reads etcd's own files instead", err))
	}
	if e.Staged, err = m.Dir.ReadStaged(state.Serial); err != nil {
		return unavailable(err)
	}
	d.depth = m.depthFor(v, e.Record)
	if d.wal, err = m.readWAL(d.depth, state.Serial); err != nil {
		return unavailable(fmt.Errorf("cannot read etcd's WAL: %w", err))
	}
	e.WAL, e.Damage.Reason = d.wal.Identity, d.wal.Damage
	d.Disk = decide.Classify(e)
	// The root disk's record only adds to what an intact volume says; without one it may be the only trace.
	if machineErr != nil && d.State != decide.Intact {
		return unavailable(fmt.Errorf("%w; restore it, or move it away if this machine never held the only trace of a cluster", machineErr))
	}
	if m.daemon() && d.State == decide.Blank && !d.hasRun() && m.Cluster.Membership != config.MembershipExternal {
		m.noteFirstBoot()
	}
	v.Space, _ = m.Dir.Space()
	return d
}

// depthFor reads no more of the WAL than the moment calls for: etcd is about to read all of it again.
func (m *Member) depthFor(v *View, rec *record.Volume) decide.Depth {
	switch {
	case m.Cluster.Membership == config.MembershipExternal:
		return decide.Head
	case v.Process.Exits > m.health.exitsWhenWell+1, rec != nil && rec.Order.Exists():
		return decide.Whole
	case m.health.recheck:
		return decide.Whole
	case v.Process.Active && m.health.checked:
		return decide.Head
	}
	return decide.Tail
}

// readWAL believes in damage only when it reads the same twice, because etcd may be in the middle of a write.
func (m *Member) readWAL(depth decide.Depth, serial string) (decide.WAL, error) {
	w, err := m.Dir.ReadWAL(depth, serial)
	if err != nil || w.Damage == "" {
		return w, err
	}
	again, err := m.Dir.ReadWAL(depth, serial)
	if err == nil && again.Damage != "" && (again.Damage != w.Damage || again.Index != w.Index) {
		err = errors.New("it changes while it is read")
	}
	return again, err
}

// mount brings the volume to its mount point, or only looks if this member may change nothing.
func (m *Member) mount(ctx context.Context, mayFormat bool) (volume.State, error) {
	v := m.Cluster.Volume
	if v == nil {
		return volume.State{Mounted: true}, nil
	}
	m.guardMountPoint()
	if m.daemon() && mayFormat {
		return m.ensureVolume(ctx, *v)
	}
	state, err := volume.Inspect(ctx, m.root, *v)
	switch {
	case err != nil:
		return state, err
	case state.Blank && !mayFormat:
		return state, fmt.Errorf("%s is blank, and is not formatted until this machine is known to be a member", state.Device)
	case m.daemon():
		return m.ensureVolume(ctx, *v)
	case !state.Mounted && !state.Blank:
		return state, fmt.Errorf("%s is not mounted at %s; 'etcdboot run' checks and mounts it, and decides then", state.Device, v.MountPoint)
	}
	return state, nil
}

// machineID keeps the instance ID of the last record while metadata is down.
func (m *Member) machineID(last *record.Machine) record.MachineID {
	if m.machine == "" {
		m.machine = datadir.MachineID(m.root)
	}
	id := record.MachineID{Machine: m.machine, Instance: m.Identity.InstanceID}
	if id.Instance == "" && last != nil && !last.Owner.Differs(id) {
		id.Instance = last.Owner.Instance
	}
	return id
}

// The root disk's mark is rewritten once the log has moved by markStep, by a member that has
// voted for markAfter. So a short run that changes nothing writes nothing.
const (
	markStep  = 32
	markAfter = 30 * time.Second
)

// mirror copies the volume record to the root disk. A failure is no reason to keep etcd down.
func (m *Member) mirror(v *View, rec record.Volume) {
	last := v.disk.machine
	if last != nil && rec.Superseded && last.Volume.Lineage.Generation > rec.Lineage.Generation {
		// Old data that was put back must not erase the memory of its successor.
		return
	}
	next := record.Machine{Owner: m.machineID(last), Volume: rec}
	if last != nil && last.Volume.Launch.MemberID == rec.Launch.MemberID {
		next.Index = last.Index
	}
	if mark := m.health.marks[rec.Launch.MemberID]; mark >= next.Index+markStep && m.health.votedFor(markAfter) {
		next.Index = mark
	}
	changed, err := m.Dir.SaveMachine(next)
	m.warnErr("mirror", errors.Join(err, m.recordPlace(v, rec)))
	v.disk.machine = &next
	if changed {
		crashpoint.Pass("recording on the root disk")
	}
}
