package decide

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// tendPause lies between two checks of a volume's size and guard.
const tendPause = 2 * time.Second

// readDisk gives the verdict on the disk, or the step that mounts it.
func (in *interpreter) readDisk(mayFormat bool) {
	d := &in.disk
	var err error
	if d.Disk, err = in.classify(mayFormat); err != nil {
		d.Disk = Disk{State: Unavailable, Damage: record.Damage{Reason: err.Error()}}
	}
	if denied, ok := errors.AsType[DeniedError](err); ok {
		// Advice on mending the disk would be wrong.
		d.denied, d.Damage.Reason = true, denied.Reason
	}
	in.m.place.mounted = in.Volume.Mounted
}

func (in *interpreter) classify(mayFormat bool) (Disk, error) {
	d, seen := &in.disk, in.seen
	e := Evidence{
		Machine: d.machine, Here: d.here, OwnVolume: in.Place.Device.Exists(), Missing: in.missing(),
		Blank: record.Volume{Format: record.Format, Cluster: in.Config.Name, Disk: seen.FreshDisk},
	}
	if d.placement.Shut {
		return Disk{}, errors.New(e.Missing)
	}
	switch err := in.mount(mayFormat && e.Missing == ""); {
	case err != nil && e.Missing != "":
		return Disk{}, fmt.Errorf("%s (%w)", e.Missing, err)
	case err != nil || !in.Complete():
		return Disk{}, err
	case !in.Volume.Mounted:
		// Only a dry run gets here: what the agent would format holds nothing.
		return Classify(e), nil
	}
	if in.Config.Kops != nil {
		if err := in.followManager(); err != nil || !in.Complete() {
			return Disk{}, err
		}
	}
	if !in.External {
		if err := in.read(ReadProcess); err != nil && !in.DryRun {
			return Disk{}, fmt.Errorf("cannot tell whether etcd is running: %w", err)
		}
		in.Process = seen.Process
	}
	if err := in.read(ReadRecords); err != nil {
		return Disk{}, err
	}
	e.Fingerprint, e.Record, e.Staged, d.depth = seen.Records.Fingerprint, seen.Records.Record, seen.Records.Staged, in.depth()
	if err := in.ask(Need{Reading: ReadWAL, Depth: d.depth}); err != nil {
		return Disk{}, fmt.Errorf("cannot read etcd's WAL: %w", err)
	}
	d.wal = seen.WAL[d.depth]
	e.WAL, e.Damage.Reason = d.wal.Identity, d.wal.Damage
	disk := Classify(e)
	// The root disk's record only adds to what an intact volume says; without one it may be the only trace.
	if d.rootErr != nil && disk.State != Intact {
		return Disk{}, fmt.Errorf("%w; restore it, or move it away, unless it may be all that shows that there was a cluster", d.rootErr)
	}
	in.Space = seen.Records.Space
	return disk, nil
}

// missing says why the data may exist although it is not in the data directory, or "".
func (in *interpreter) missing() string {
	if why := in.disk.placement.Missing; why != "" || in.Place.Device.Exists() {
		return why
	}
	if err := in.read(ReadMounts); err != nil {
		return fmt.Sprintf("cannot tell whether %s is mounted: %v", in.Place.DataDir, err)
	}
	mounts := in.seen.Mounts
	mounts.DataDir, mounts.Recorded, mounts.File = in.Place.DataDir, in.Recorded, in.Config.stateFile("place.json")
	return Unmounted(mounts)
}

// mount says why the volume is not at its mount point, unless a step is about to bring it there.
func (in *interpreter) mount(mayFormat bool) error {
	device, p := in.Place.Device, &in.m.place
	if !device.Exists() {
		in.Volume.Mounted = true
		return nil
	}
	if in.since(p.tended) >= tendPause {
		p.tended = in.Now
		in.begin(Task{Kind: TendVolume, Routine: true, Wait: time.Second})
	}
	// A failure gets one whole look, so that the status and the peers hear of it. The next tries again.
	failure := p.mountErr
	p.mountErr = nil
	if err := in.read(ReadVolume); err != nil {
		return err
	}
	switch in.Volume = in.seen.Volume; {
	case in.Volume.Mounted:
		if p.options == nil || *p.options == device.MountOptions || device.MountOptions == in.Recorded.Device.MountOptions {
			in.m.warn("mount options", "")
		}
	case in.Volume.Blank && !mayFormat:
		return fmt.Errorf("%s is blank, and is not formatted until this machine is known to be a member", in.Volume.Device)
	case failure != nil:
		return failure
	case in.Volume.Blank:
		in.Preparation = append(in.Preparation, Step{Effect: FormatVolume, Text: fmt.Sprintf("format %s, which is blank, and mount it at %s", in.Volume.Device, device.MountPoint), Routine: true})
	default:
		in.Preparation = append(in.Preparation, Step{Effect: MountVolume, Text: fmt.Sprintf("check %s, and mount it at %s", in.Volume.Device, device.MountPoint), Routine: true})
		if in.DryRun {
			return fmt.Errorf("%s is not mounted at %s; 'etcdboot run' checks and mounts it, and decides then", in.Volume.Device, device.MountPoint)
		}
	}
	return nil
}

// FormerOptions are the mount options to fall back on if the kernel turns down the configured ones.
func (v *View) FormerOptions() (string, bool) {
	old := v.Recorded.Device
	return old.MountOptions, old.Exists() && old.MountOptions != v.Place.Device.MountOptions
}

// depth is no more of the WAL than the moment calls for: etcd is about to read all of it again.
func (in *interpreter) depth() Depth {
	rec, h := in.seen.Records.Record, in.m.health
	switch {
	case in.External:
		return Head
	case in.Process.Exits > h.exitsWhenWell+1, rec != nil && rec.Proposal.Exists(), h.recheck:
		return Whole
	case in.Process.Active && h.checked, !in.DryRun && in.m.certs.subject == "":
		// An agent's first look ends at its certificates.
		return Head
	}
	return Tail
}

// The root disk's index is rewritten once the log has moved by indexStep, by a member that has
// voted for indexAfter. So a short run that changes nothing writes nothing.
const (
	indexStep  = 32
	indexAfter = 30 * time.Second
)

// mirror is what the root disk's records are made from.
type mirror struct {
	// machine and place are as they are stored, and here is this machine.
	machine *record.Machine
	place   record.Place
	here    record.MachineID
	// next is the place to record, but for its disk. It is zero if that record is to be left alone.
	next record.Place
	// uuid is the filesystem's for the disk that the look has found, and index is how far that disk's member is known to be.
	uuid   string
	index  uint64
	disk   record.DiskID
	member record.ID
}

// planMirror has the root disk's records follow the volume's. Mount options and a
// runtime are recorded only once they have worked, so that no mistake is ever held on to.
func (in *interpreter) planMirror() {
	if in.Self.Disk == Unavailable || in.DryRun || in.read(ReadRootDisk) != nil {
		return
	}
	if err := in.seen.Root.MachineErr; err != nil && !errors.Is(err, record.ErrGarbled) {
		in.m.warn("machine", err.Error()+"; restore it, or remove it to have it written again")
		return
	}
	in.m.warn("machine", "")
	rec, p, old, memory := in.Self.Record, in.Config.Place, in.Recorded, &in.m.place
	p.Format, p.Platform, p.Mount = record.Format, in.seen.Identity.Platform, in.seen.Records.Mount
	if works := in.Self.Serving && (in.Self.Running || in.External); !works && (old.Runner.Runtime == "" || !SameRunner(old.Runner, p.Runner)) {
		p.Runner = record.Runner{}
	}
	m := mirror{machine: in.seen.Root.Machine, here: in.disk.here, disk: rec.Disk, member: in.MemberID()}
	if p.Device.Exists() {
		if memory.options != nil {
			p.Device.MountOptions = *memory.options
		} else if old.Device.Exists() {
			p.Device.MountOptions = old.Device.MountOptions
		}
		if old.Disk == rec.Disk && old.Mount == p.Mount && old.UUID != "" {
			memory.identified, memory.uuid = rec.Disk, old.UUID
		} else if memory.identified != rec.Disk {
			in.m.warnErr("uuid", in.read(ReadUUID))
			memory.identified, memory.uuid = rec.Disk, in.seen.UUID
		}
		m.uuid = memory.uuid
	}
	if in.votedFor(indexAfter) {
		m.index = in.m.health.acknowledged[m.member]
	}
	if stored := in.seen.Root.Place; stored != nil {
		m.place = *stored
	}
	in.m.warn("place", "")
	if err := in.seen.Root.PlaceErr; err != nil {
		// A later release may have written it.
		in.m.warn("place", err.Error()+"; restore it, or remove it to have it written again")
	} else if p.Mount != "" {
		m.next = p
	}
	in.mirror = m
	if in.Self.Disk != Foreign && !in.Unrecorded && in.Base.Rule != RuleOtherCluster && rec.Disk != "" {
		if t, due := in.mirrorTask(&in.m); due {
			in.begin(t)
		} else {
			in.m.warn(string(Mirror), "")
		}
	}
}

// mirrorTask brings the root disk's records up to the view's. A root disk that fails or hangs keeps no etcd down.
func (v *View) mirrorTask(memory *Memory) (Task, bool) {
	m, rec := &v.mirror, v.Self.Record
	last := m.machine
	if m.disk == "" || last != nil && rec.Superseded && last.Volume.Lineage.Generation > rec.Lineage.Generation {
		// Neither a root disk that went unread, nor old data that was put back, may erase what is remembered there.
		return Task{}, false
	}
	t := Task{Kind: Mirror, Routine: true, Wait: 10 * time.Second, Machine: record.Machine{Format: record.Format, Owner: m.here, Volume: rec}}
	if v.Base.Rule == RuleIntact {
		t.Wait = time.Second
	}
	if last != nil && last.Volume.Launch.MemberID == v.MemberID() {
		t.Machine.Index = last.Index
	}
	if m.member == v.MemberID() && m.index >= t.Machine.Index+indexStep {
		t.Machine.Index = m.index
	}
	if m.next.DataDir != "" {
		t.Place = m.next
		if t.Place.Disk = rec.Disk; rec.Disk == m.disk {
			t.Place.UUID = m.uuid
		}
		memory.place.recorded = t.Place
	}
	// They are compared as they are stored, where an empty list and none are one.
	stored, _ := json.Marshal(last)
	wanted, _ := json.Marshal(t.Machine)
	due := !bytes.Equal(stored, wanted) || t.Place.DataDir != "" && t.Place != m.place
	t.Key, m.machine, m.place = digest(fmt.Sprint(string(wanted), t.Place)), &t.Machine, t.Place
	return t, due
}
