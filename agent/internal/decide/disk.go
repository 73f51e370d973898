package decide

import (
	"fmt"
	"slices"

	"github.com/etcdboot/etcdboot/agent/internal/record"
)

// Evidence is what was read from a mounted data volume and from the root disk.
type Evidence struct {
	// Record and Machine are nil where there is none.
	Record  *record.Volume
	Machine *record.Machine
	// Here is this machine, and OwnVolume whether the data has a volume of its own.
	Here      record.MachineID
	OwnVolume bool
	// Fingerprint is where the record is now.
	Fingerprint record.Fingerprint
	// WAL and Staged are the identities in etcd's WAL and in a staged one, or zero.
	WAL, Staged record.Launch
	// Damage is what is wrong with etcd's files. With it, WAL may be zero although files exist.
	Damage record.Damage
	// Missing is why the data may exist elsewhere, if it is not here.
	Missing string
	// Blank is the record that a disk with none gets, with a fresh disk ID.
	Blank record.Volume
}

// Disk is the verdict on a disk.
type Disk struct {
	State  DiskState
	Damage record.Damage
	Record record.Volume
	// Unrecorded and Staged are as in Facts.
	Unrecorded, Staged bool
}

var copied = record.Damage{Reason: "the data is a copy, which may lack writes that this member acknowledged", Readable: true}

// Classify says whether a disk is blank, intact, lost or foreign, or that this cannot be told.
func Classify(e Evidence) Disk {
	hasFiles := e.WAL.MemberID != 0 || e.Damage.Reason != ""
	if m := e.Machine; m != nil && m.Owner.Differs(e.Here) {
		// State that came with the image says nothing about this machine.
		e.Machine = nil
		if !e.OwnVolume && e.Record != nil && e.Record.Disk == m.Volume.Disk {
			if hasFiles {
				return Disk{State: Foreign, Record: *e.Record, Damage: record.Damage{
					Reason:    fmt.Sprintf("the data of member %s was written by another machine; it probably came with the image", e.Record.Member),
					FromImage: true,
				}}
			}
			e.Record = nil
		}
	}
	if e.Missing != "" && !e.found(hasFiles) {
		return Disk{State: Unavailable, Damage: record.Damage{Reason: e.Missing}}
	}
	if e.Record != nil && e.Record.Cluster != e.Blank.Cluster {
		return Disk{State: Foreign, Record: e.Blank, Damage: record.Damage{
			Reason: fmt.Sprintf("the disk holds cluster %q, not %q", e.Record.Cluster, e.Blank.Cluster),
		}}
	}

	d := e.identify()
	if m := e.Machine; m != nil && !d.Record.Superseded && slices.Contains(m.Volume.Lineage.Ancestors, d.Record.Launch.ClusterID) {
		// Data from before a recovery has been put back, and the root disk remembers better.
		d.Record.Superseded, d.Unrecorded = true, true
	}
	rec := d.Record
	switch {
	case rec.Launched() && sameMember(e.Staged, rec.Launch) && !rec.Launch.Fingerprint.Differs(e.Staged.Fingerprint):
		d.State, d.Staged = Intact, true
		return d
	case sameMember(e.Staged, rec.Launch):
		d.Damage, d.Staged = copied, true
	case !rec.Launched() && !hasFiles:
		d.State = Blank
		return d
	case rec.Invalidated.Reason != "":
		d.Damage = rec.Invalidated
		d.Damage.Readable = d.Damage.Readable && sameMember(e.WAL, rec.Launch) && e.Damage.Reason == ""
	case e.Damage.Reason != "":
		d.Damage = e.Damage
	case !hasFiles:
		d.Damage.Reason = fmt.Sprintf("member %s ran here, and its WAL is gone", rec.Launch.MemberID)
	case !sameMember(e.WAL, rec.Launch):
		d.State = Foreign
		d.Damage.Reason = fmt.Sprintf("the record names member %s of cluster %s, but the WAL holds member %s of cluster %s",
			rec.Launch.MemberID, rec.Launch.ClusterID, e.WAL.MemberID, e.WAL.ClusterID)
		return d
	case rec.Launch.Fingerprint.Differs(e.WAL.Fingerprint):
		d.Damage = copied
	default:
		d.State = Intact
		return d
	}
	d.State = Lost
	return d
}

// found reports whether the data is here. What lies beneath a mount point may be an old copy, or another member.
func (e Evidence) found(hasFiles bool) bool {
	if e.Machine == nil || !e.Machine.Volume.Launched() {
		return hasFiles || e.Staged.MemberID != 0
	}
	return Sight{Record: e.Record, Fingerprint: e.Fingerprint, WAL: e.WAL}.holds(e.Machine.Volume)
}

// identify returns the disk's record, or draws one up.
func (e Evidence) identify() Disk {
	var former record.Volume
	if e.Machine != nil {
		former = e.Machine.Volume
	}
	if e.Record != nil {
		// An unlaunched record that is a copy, or older than the root disk's, could launch a founder twice.
		outdated := e.Record.Fingerprint.Differs(e.Fingerprint) || former.Launched()
		if e.Record.Launched() || (!outdated && e.WAL.MemberID == 0) {
			return Disk{Record: *e.Record}
		}
	}

	rec := e.Blank
	rec.Fingerprint = e.Fingerprint
	if e.WAL.MemberID == 0 || sameMember(e.WAL, former.Launch) {
		// What the root disk remembers still holds; promises made by another disk do not bind this one.
		rec.Launch, rec.Lineage, rec.Members, rec.Left = former.Launch, former.Lineage, former.Members, former.Left
		if e.WAL.MemberID != 0 {
			rec.Proposal, rec.Superseded, rec.SplitBrain, rec.Invalidated = former.Proposal, former.Superseded, former.SplitBrain, former.Invalidated
		}
	} else {
		// Data with no record is adopted as what etcd's own files say it is.
		rec.Launch = e.WAL
	}
	return Disk{Record: rec, Unrecorded: true}
}

func sameMember(a, b record.Launch) bool {
	return a.MemberID != 0 && a.MemberID == b.MemberID && a.ClusterID == b.ClusterID
}
