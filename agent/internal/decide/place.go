package decide

import (
	"fmt"
	"strings"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Sight is what a place shows to someone who mounts nothing. The zero value is unknown.
type Sight struct {
	// Usable is true if the place could be read, or is a volume that could be mounted.
	Usable bool
	// Closed is true for a volume that is not mounted, and UUID then names its filesystem, if it has one.
	Closed bool
	UUID   string
	// Record, Fingerprint and WAL are as in Evidence.
	Record      *record.Volume
	Fingerprint record.Fingerprint
	WAL         record.Launch
}

// holds reports whether these are the very files that the root disk remembers, and not a copy.
func (s Sight) holds(former record.Volume) bool {
	own := s.Record != nil && s.Record.Disk == former.Disk
	switch {
	case own && sameMember(s.WAL, s.Record.Launch):
		return !s.Record.Launch.Fingerprint.Differs(s.WAL.Fingerprint)
	case sameMember(s.WAL, former.Launch):
		return !former.Launch.Fingerprint.Differs(s.WAL.Fingerprint)
	}
	return own && !s.Record.Fingerprint.Differs(s.Fingerprint)
}

// givenUp reports whether the data is neither a member nor the source of a recovery.
func (s Sight) givenUp() bool {
	return s.Record != nil && (s.Record.Left || s.Record.Invalidated.Reason != "" && !s.Record.Invalidated.Readable)
}

// Whereabouts is what is known of a member whose place is not the configured one.
type Whereabouts struct {
	// Former is the root disk's copy of the volume record, and File the path of Recorded.
	Former                   record.Volume
	File                     string
	Recorded, Configured     record.Place
	AtRecorded, AtConfigured Sight
	// InFstab is true if the host itself mounts something at the recorded volume's mount point.
	InFstab bool
	// Stopped is true if the recorded runtime is known to run no etcd, and RuntimeGone if the host no longer has that runtime.
	Stopped, RuntimeGone bool
	// ManifestExists is about the recorded manifest.
	ManifestExists bool
	// Last is the look before this one.
	Last Facts
}

// Placement is where a member is looked for, and run.
type Placement struct {
	Place record.Place
	// Warning says which settings are set aside.
	Warning string
	// Missing is as in Evidence. With Shut, not even the volume is mounted.
	Missing string
	Shut    bool
}

// SameStorage reports whether two places name the same directory on the same volume.
func SameStorage(a, b record.Place) bool {
	a.Device.MountOptions = b.Device.MountOptions
	return a.DataDir == b.DataDir && a.Device == b.Device
}

// SameRunner reports whether one supervisor runs the etcd of both.
func SameRunner(a, b record.Runner) bool {
	return a.External == b.External && a.Manifest == b.Manifest && (a.External || a.Runtime == b.Runtime)
}

// Locate keeps a member where it has worked, until its data is found in the configured place or has been given up.
func Locate(w Whereabouts) Placement {
	old, p := w.Recorded, Placement{Place: w.Configured}
	free := w.AtRecorded.holds(w.Former) && w.AtRecorded.givenUp() && w.Stopped
	var kept []string
	if w.keepsRunner() && !free {
		p.Place.Runner = old.Runner
		kept = append(kept, fmt.Sprintf("etcd is run by %s, not by %s", runnerText(old.Runner), runnerText(w.Configured.Runner)))
	}
	if !SameStorage(old, w.Configured) {
		stays, found := w.keepsStorage(free)
		if stays {
			p.Place.DataDir, p.Place.Device = old.DataDir, old.Device
			kept = append(kept, fmt.Sprintf("its data is in %s, not in %s", storageText(old), storageText(w.Configured)))
		}
		// Another tool may begin afresh where it likes, and the agent makes no member for it.
		if moves := free && !stays || !found && w.replaceable(); !moves && !p.Place.Runner.External {
			p.Missing = fmt.Sprintf("the data of %s was in %s, and is found neither there nor in the configured %s; correct the configuration or bring the data back. "+
				"If it is gone for good, the member is replaced once a quorum has missed it for 'replaceAfter'; with no quorum, remove %s",
				w.Former.Member, storageText(old), storageText(w.Configured), w.File)
			// Another volume would take the mount point from the right one.
			p.Shut = !found && w.AtConfigured.Closed && (old.UUID != "" || w.AtConfigured.UUID == "")
		}
	}
	if len(kept) > 0 {
		p.Warning = fmt.Sprintf("member %s stays as it is, against the configuration: %s; put the configuration right, or move one member at a time with 'etcdboot reclone' or as docs/reference/volumes.md shows",
			w.Former.Member, strings.Join(kept, ", and "))
	}
	return p
}

// keepsStorage reports whether the recorded place is used, and whether the data is known to be in either.
func (w Whereabouts) keepsStorage(free bool) (stays, found bool) {
	old, now := w.Recorded, w.Configured
	onVolume := func(s Sight) bool { return s.Closed && old.UUID != "" && s.UUID == old.UUID }
	switch {
	case w.AtConfigured.holds(w.Former):
		// Nothing would mount it after a reboot.
		return old.Device.Exists() && !now.Device.Exists() && w.AtRecorded.holds(w.Former) && !w.InFstab, true
	case w.AtRecorded.holds(w.Former):
		return !free || !w.AtConfigured.Usable, true
	case onVolume(w.AtConfigured) && old.DataDir == now.DataDir && old.Device.MountPoint == now.Device.MountPoint:
		return false, true
	case onVolume(w.AtRecorded):
		return true, true
	}
	return false, onVolume(w.AtConfigured)
}

// keepsRunner is true unless the same supervisor goes on, or the old one is out of the way.
// No trial shows that another runtime will start etcd, and the working one would have to stop first.
func (w Whereabouts) keepsRunner() bool {
	old, now := w.Recorded.Runner, w.Configured.Runner
	switch {
	case old.Runtime == "" || SameRunner(old, now) || old.External && now.External:
		return false
	case old.Manifest != "" && old.Manifest == now.Manifest:
		return false
	case old.External:
		return w.ManifestExists
	}
	return !w.RuntimeGone
}

// replaceable reports whether a cluster lives on without the member, so that giving up its data loses nothing.
func (w Whereabouts) replaceable() bool {
	f, launch := w.Last, w.Former.Launch
	q, ok := f.onlyLiveQuorum()
	if !ok || q.ClusterID != launch.ClusterID {
		return ok && f.superseded(launch.ClusterID)
	}
	return !q.lists(launch.MemberID) || f.seenDead(q, launch.MemberID)
}

func storageText(p record.Place) string {
	d := p.Device
	if !d.Exists() {
		return p.DataDir
	}
	return fmt.Sprintf("%s on the volume %s", p.DataDir, d.Path+d.Serial+d.Label+d.WWN)
}

func runnerText(r record.Runner) string {
	switch {
	case r.External:
		return "another tool (membership: external)"
	case r.Manifest != "":
		return "the kubelet from " + r.Manifest
	}
	return "the " + r.Runtime + " runtime"
}

// Renumbered keeps the disk that now has a volume's device name from being taken for its replacement,
// while the volume itself is attached at foundAt, or a disk is unread. The kernel's names may swap on any boot.
func Renumbered(p Placement, recorded record.Place, at Sight, foundAt string, unread error) Placement {
	switch {
	case !at.Closed || at.UUID == recorded.UUID:
	case foundAt != "":
		p.Shut, p.Missing = true, fmt.Sprintf("%s is now another disk, and the member's volume is attached as %s; select it by serial or wwn, or detach it to have it replaced",
			recorded.Device.Path, foundAt)
	case unread != nil:
		p.Shut, p.Missing = true, fmt.Sprintf("%s is now another disk, and the member's volume may be one that cannot be read (%v); mend or detach that one",
			recorded.Device.Path, unread)
	}
	return p
}

// Mounts is what is known of the host's own mounts, for a data directory that has no `volume`.
type Mounts struct {
	DataDir string
	// Recorded is the place that the root disk remembers, and File its path.
	Recorded record.Place
	File     string
	// Fstab are the mount points above DataDir that the host mounts at boot.
	Fstab []string
	// Mounted says of each of those, and of Recorded.Mount, whether anything is mounted there.
	Mounted map[string]bool
}

// Unmounted says why an empty data directory proves nothing, or "".
func Unmounted(m Mounts) string {
	for _, point := range m.Fstab {
		if !m.Mounted[point] {
			return fmt.Sprintf("%s lies under %s, which is in /etc/fstab and is not mounted; mount it, or take it out of /etc/fstab", m.DataDir, point)
		}
	}
	if old := m.Recorded; old.DataDir == m.DataDir && old.Mount != "" && !m.Mounted[old.Mount] {
		return fmt.Sprintf("the data in %s was on a filesystem at %s, which is not mounted; mount it, or a new disk in its place. If there is to be none, remove %s",
			m.DataDir, old.Mount, m.File)
	}
	return ""
}

// SlotFacts is what the configuration says of the name and the address that an intact disk records.
type SlotFacts struct {
	Member, Address string
	// StillHere says whether Address leads to this machine.
	StillHere Answer
	// Listed is the configured address of Member, if it has one, and ListedHere whether that leads here.
	Listed     string
	ListedHere Answer
	// Occupant is the member that is configured at Address, if any is.
	Occupant string
}

// KeepsSlot says why a member goes on under its recorded name and address against 'members', or "".
func KeepsSlot(s SlotFacts) string {
	var fault string
	switch {
	case s.StillHere != Yes || s.Listed == s.Address:
		return ""
	case s.Occupant != "":
		fault = "gives that address to " + s.Occupant
	case s.Listed != "" && s.ListedHere != Yes:
		fault = "puts it at " + s.Listed + ", which does not lead to this machine"
	default:
		return ""
	}
	return fmt.Sprintf("this machine stays member %s at %s, although 'members' %s; correct 'members'", s.Member, s.Address, fault)
}
