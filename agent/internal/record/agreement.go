package record

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Slot is a member's place in a configuration, or in a proposal to found or recover.
type Slot struct {
	Name    string `json:"name"`
	PeerURL string `json:"peerURL"`
	Disk    DiskID `json:"disk,omitempty"`
}

// BootstrapProposal is the agreement to found a cluster on exactly these disks.
type BootstrapProposal struct {
	Token Token `json:"token"`
	// Slots are in the order of their names.
	Slots []Slot `json:"seats"`
}

// Names reports whether the disk is one of the founders.
func (c BootstrapProposal) Names(disk DiskID) bool { return hasSlot(c.Slots, disk) }

// ClusterID is the ID of the cluster that the bootstrap proposal founds.
func (c BootstrapProposal) ClusterID() ID { return derive(c.Token, "") }

// MemberID is the ID of the founder with this name.
func (c BootstrapProposal) MemberID(name string) ID { return derive(c.Token, name) }

// Members is the member list that the cluster starts with.
func (c BootstrapProposal) Members() []Member {
	members := make([]Member, len(c.Slots))
	for i, slot := range c.Slots {
		members[i] = Member{ID: c.MemberID(slot.Name), Name: slot.Name, PeerURL: slot.PeerURL}
	}
	SortMembers(members)
	return members
}

// SortMembers puts a member list in the order in which it is stored.
func SortMembers(members []Member) {
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
}

func derive(token Token, name string) ID {
	sum := sha256.Sum256([]byte(string(token) + "\x00" + name))
	return ID(binary.BigEndian.Uint64(sum[:]))
}

func hasSlot(slots []Slot, disk DiskID) bool {
	return slices.ContainsFunc(slots, func(s Slot) bool { return s.Disk == disk })
}

// RecoveryProposal is the agreement to replace a cluster by one recovered from it.
type RecoveryProposal struct {
	Token Token `json:"token"`
	// Sequence, then Token, ranks rival proposals. A disk only ever moves up.
	Sequence int `json:"sequence"`
	// Lineage is that of the cluster to be built.
	Lineage Lineage `json:"lineage"`
	// Slots must all store the proposal before the seed is built.
	Slots []Slot `json:"seats"`
	// Holders are the named disks that had data, and so may have become the seed.
	Holders []DiskID `json:"holders,omitempty"`
	// Proposer builds the seed unless a survivor does.
	Proposer string `json:"proposer"`
	Source   Source `json:"source,omitzero"`
	// Fallback is used if no Source is named, and no survivor's data is as late.
	Fallback Fallback `json:"fallback,omitzero"`
	// Left are the names that had left on purpose, which older data may not know.
	Left []string `json:"left,omitempty"`
	// Revocable is set if the members may go back to their data, should the named Source fail.
	Revocable bool `json:"revocable,omitempty"`
	// AcceptLoss is set by an operator's word, or by `recovery: auto`.
	AcceptLoss bool `json:"acceptLoss,omitempty"`
}

// Fallback is a Point of the cluster's own history.
type Fallback struct {
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
}

// Withdrawal is the word of a proposal's proposer that it has not built the seed, and never will.
type Withdrawal struct {
	Token    Token  `json:"token"`
	Sequence int    `json:"sequence"`
	Reason   string `json:"reason"`
}

// Proposal has the rank of the proposal that was withdrawn.
func (w Withdrawal) Proposal() RecoveryProposal {
	return RecoveryProposal{Token: w.Token, Sequence: w.Sequence}
}

// Source says what to recover from. The zero value means the latest survivor, or else the proposal's Fallback.
type Source struct {
	// Snapshot names a Point in the store, and File is a path on the proposer.
	Snapshot string `json:"snapshot,omitempty"`
	File     string `json:"file,omitempty"`
	Empty    bool   `json:"empty,omitempty"`
	// Checksum is that of the File that was shown.
	Checksum string `json:"checksum,omitempty"`
	// Origin describes to a person what a command has made the File from.
	Origin string `json:"origin,omitempty"`
}

// Exists reports whether there is a proposal at all.
func (o RecoveryProposal) Exists() bool { return o.Token != "" }

// Names reports whether the disk takes part.
func (o RecoveryProposal) Names(disk DiskID) bool { return hasSlot(o.Slots, disk) }

// Outranks reports whether a disk that holds other must move to o.
func (o RecoveryProposal) Outranks(other RecoveryProposal) bool {
	return cmp.Or(cmp.Compare(o.Sequence, other.Sequence), cmp.Compare(o.Token, other.Token)) > 0
}
