package decide

import (
	"cmp"
	"errors"
	"time"

	"github.com/etcdboot/etcdboot/agent/internal/etcd"
	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// placeMemory is what the loop knows of where its member lies.
type placeMemory struct {
	// machine is the host's ID as first read: one that changes under a running member is no clone.
	machine string
	// recorded is the root disk's record, and occupied the place that the runtime was made for.
	recorded, occupied record.Place
	// mounted and running are as they were last known.
	mounted, running bool
	// mountErr and linkErr are why the last step has not mounted the volume, or linked its data directory.
	mountErr, linkErr error
	// options are those that this agent has mounted the volume with, or nil.
	options *string
	// uuid is that of the filesystem that held the disk identified.
	uuid       string
	identified record.DiskID
	tended     time.Time
	// firstBoot and swept are true once those steps have been taken.
	firstBoot, swept bool
}

// diskView is the verdict on the disk, with what later stages need of the evidence.
type diskView struct {
	Disk
	placement Placement
	// machine is the root disk's record, rootErr why that or its place is unknown, and here this machine.
	machine *record.Machine
	rootErr error
	here    record.MachineID
	wal     WAL
	depth   Depth
	denied  bool
}

// remembered is the root disk's copy of the record, unless that came with the image.
func (d diskView) remembered() record.Volume {
	if d.machine == nil || d.machine.Owner.Differs(d.here) {
		return record.Volume{}
	}
	return d.machine.Volume
}

// hasRun reports whether this machine is known to have been a member.
func (d diskView) hasRun() bool {
	return d.State == Intact || d.State == Lost || d.remembered().Launched()
}

// lastRecord falls back on the root disk's copy while the volume cannot be read.
func (d diskView) lastRecord() record.Volume {
	if d.State == Unavailable {
		return d.remembered()
	}
	return d.Record
}

// readRoot reads the root disk's records, and which machine this is.
func (in *interpreter) readRoot() {
	err := in.read(ReadRootDisk)
	root, d, p := in.seen.Root, &in.disk, &in.m.place
	d.rootErr, p.machine = cmp.Or(err, root.MachineErr, root.PlaceErr), cmp.Or(p.machine, root.MachineID)
	// Removing the record is no way to pull the place from under a member that this agent runs.
	wasIntact := in.m.last.Self.Disk == Intact
	if root.Place != nil {
		p.recorded = *root.Place
	} else if !wasIntact {
		p.recorded = record.Place{}
	}
	d.here = record.MachineID{Machine: p.machine, Instance: in.seen.Identity.Instance}
	if root.Machine != nil {
		if d.machine = new(*root.Machine); p.recorded.Platform != "" && p.recorded.Platform != in.seen.Identity.Platform {
			// Each source of metadata has its own name for one machine.
			d.machine.Owner.Instance = ""
		}
		if d.here.Instance == "" && !d.machine.Owner.Differs(d.here) {
			// Metadata is down.
			d.here.Instance = d.machine.Owner.Instance
		}
		if owner := d.machine.Owner; root.MachineIDErr != nil && d.here.Machine == "" && owner.Machine != "" && !owner.Differs(d.here) {
			// The record may have come with the image, so it proves nothing, and stays its owner's.
			d.rootErr, d.here.Machine = cmp.Or(d.rootErr, root.MachineIDErr), owner.Machine
		}
	}
	if d.machine != nil && d.machine.Owner.Differs(d.here) || d.machine == nil && !wasIntact {
		p.recorded = record.Place{}
	}
	in.Recorded = p.recorded
}

// findPlace says where the member is looked for, which is not where it is configured while its data lies elsewhere.
func (in *interpreter) findPlace() {
	in.readRoot()
	former, old, configured := in.m.last.Self.Record, in.Recorded, in.Config.Configured
	if in.disk.machine != nil {
		former = in.disk.machine.Volume
	}
	p := Placement{Place: configured}
	same := SameStorage(old, configured) && (old.Runner.Runtime == "" || SameRunner(old.Runner, configured.Runner))
	if old.DataDir != "" && former.Launched() && !same {
		// A look that fails shows neither place, which Locate takes for unknown.
		w := Whereabouts{ManifestExists: true}
		if in.read(ReadPlaces) == nil {
			w = in.seen.Places
		}
		w.Former, w.File, w.Last, w.Recorded, w.Configured = former, in.Config.stateFile("place.json"), in.m.last, old, configured
		p = Locate(w)
	}
	if old.Device.Path != "" && old.UUID != "" && former.Launched() && SameStorage(old, configured) && !in.m.place.mounted {
		device := Device{Sight: Sight{Closed: true}}
		if device.Unread = in.read(ReadDevice); device.Unread == nil {
			device = in.seen.Device
		}
		p = Renumbered(p, old, device.Sight, device.FoundAt, device.Unread)
	}
	in.disk.placement, in.Place, in.Warning = p, p.Place, p.Warning
	in.m.warn("moved", p.Warning)

	last, now := in.m.place.occupied.Runner, p.Place.Runner
	if in.m.place.running && !now.External && (last.Runtime != now.Runtime || now.Runtime == StaticPod && last.Manifest != now.Manifest) {
		in.Preparation = append(in.Preparation, Step{Effect: StopEtcd, Text: "stop etcd under its old runtime"})
		return
	}
	if err := in.read(ReadConfig); err != nil {
		in.disk.placement = Placement{Shut: true, Missing: err.Error()}
	}
	in.m.place.occupied, in.External, in.AutoRecover = p.Place, in.Config.External, in.Config.AutoRecover
}

func (in *interpreter) lookUp(address string) Locality {
	if _, known := in.seen.Addresses[address]; !known {
		_ = in.ask(Need{Reading: ReadAddress, Of: address})
	}
	return in.seen.Addresses[address]
}

// identify works out which member this is and what its disk holds, or the plan that says why it cannot.
func (in *interpreter) identify() {
	c, id := in.Config, in.seen.Identity
	_ = in.read(ReadAddresses)
	naming := Naming{Flag: id.Flag, Tag: id.Tag, Hostname: cmp.Or(id.Hostname, in.seen.Root.Hostname)}
	for _, member := range c.Members {
		if len(in.seen.Addresses[member.Address].Own) > 0 {
			naming.Local = append(naming.Local, member.Name)
		}
	}
	name, err := MemberName(naming, c)
	// A machine that may have another job gets nothing mounted, and only a known member gets a disk formatted.
	expected := id.Expected || id.Unsure != nil
	if in.Place.Device.Exists() && errors.Is(err, ErrNotMember) && in.disk.machine == nil && !expected {
		in.cannotName(err, false)
		return
	}
	if in.readDisk(err == nil && id.Unsure == nil); !in.Complete() {
		return
	}
	rec, shared, kept := in.disk.Record, len(naming.Local) > 1, in.keepsSlot()
	in.m.warn("seat", kept)
	if in.disk.State != Foreign && rec.Member != "" && (rec.Launched() || len(rec.Bootstraps) > 0) {
		// The disk is bound to the name in its record.
		if naming.Volume = rec.Member; kept != "" {
			naming.Local = nil
		}
		name, err = MemberName(naming, c)
	}
	switch in.Self.Name = name; {
	case id.Unsure != nil && !in.disk.hasRun():
		in.unnamed, in.Base = true, wait(RuleIdentity, "this machine's role is unknown: "+id.Unsure.Error(),
			"make the metadata readable from this machine, or set 'platform: none' in the configuration to do without it; the agent keeps trying")
	case err != nil && in.disk.State == Unavailable && expected:
		in.unnamed, in.Base = true, NoDisk(in.disk.Damage)
	case err != nil:
		in.cannotName(err, expected || in.disk.hasRun())
	default:
		in.takeSlot(kept == "", shared)
	}
}

func (in *interpreter) cannotName(err error, expected bool) {
	in.unnamed, in.Base = true, refuse(RuleIdentity, err.Error(),
		"if this machine should be a member, correct its entry in 'members', its tag or --member; 'etcdboot plan --member NAME' shows what a name would do")
	if errors.Is(err, ErrNotMember) {
		in.Base.Action, in.Idle = Wait, !expected
	}
}

// keepsSlot says why an intact member does not follow 'members', or "".
func (in *interpreter) keepsSlot() string {
	rec := in.disk.Record
	listed, _ := in.Config.member(rec.Member)
	if in.disk.State != Intact || rec.Address == "" || rec.Address == listed.Address || in.External {
		return ""
	}
	occupant, _ := find(in.Config.Members, func(m ConfiguredMember) bool { return m.Address == rec.Address })
	return KeepsSlot(SlotFacts{
		Member: rec.Member, Address: rec.Address, StillHere: in.lookUp(rec.Address).Answer,
		Listed: listed.Address, ListedHere: in.seen.Addresses[listed.Address].Answer, Occupant: occupant.Name,
	})
}

// takeSlot gives the named member its address.
func (in *interpreter) takeSlot(asConfigured, shared bool) {
	d, name := &in.disk, in.Self.Name
	member, configured := in.Config.member(name)
	if configured = configured && asConfigured; !configured {
		// Absence from the configuration removes nobody.
		if member.Address = cmp.Or(d.Record.Address, loopback); in.External {
			member.Address = in.externalAddress()
		}
	}
	here := in.lookUp(member.Address)
	in.Host = Host{member.Address, here.Own, shared, !configured && in.External}
	in.AddressIsLocal, in.FixedAddress = here.Answer, IsFixed(member.Address)
	in.Self.PeerURL, in.Self.Slots, in.Self.Shares = in.Config.peerURL(member.Address), in.Config.slots(), in.Config.InDirectory
	if d.State != Unavailable && d.State != Foreign && (d.Record.Member != name || d.Record.Address != member.Address) {
		d.Record.Member, d.Record.Address, d.Unrecorded = name, member.Address, true
	}
	in.Founders = in.Config.Founders
	in.Self.Disk, in.Self.Damage, in.Self.Record, in.Unrecorded, in.Staged = d.State, d.Damage, d.Record, d.Unrecorded, d.Staged
	in.Self.Running = in.Process.Active && !in.External
	in.m.place.running = in.Self.Running
	if w := d.wal; d.Record.Proposal.Exists() && !in.Self.Running && d.depth == Whole {
		in.Self.Position = Position{Known: true, Term: w.Term, Index: w.Index, Voters: w.Voters, Reconfiguring: w.Reconfiguring}
	}
	in.m.lookout.tell(&in.Self)
}

// externalAddress is where the cluster lists this member, so that the agents find each other
// with no 'members'. Until that is known, kubeadm's etcd is reached on loopback.
func (in *interpreter) externalAddress() string {
	rec := in.disk.lastRecord()
	for _, member := range rec.Members {
		if host := etcd.HostOf(member.PeerURL); member.ID == rec.Launch.MemberID && in.lookUp(host).Answer == Yes {
			return host
		}
	}
	return loopback
}
